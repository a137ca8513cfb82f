import pickle

import numpy as np
import pytest
from PIL import Image
from support.images import encode, scenery
from support.streams import frozen

import batchfeed as bf
from batchfeed.sources import Pairs

ROWS, COLUMNS = np.mgrid[:24, :32]
DISC = ((ROWS - 11) ** 2 + (COLUMNS - 14) ** 2 < 70).astype(np.uint8)


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(
        path, **options
    )


def paletted(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


def write(root, images, masks):
    """Mask i is all i + 1."""
    for name in images:
        save(root / name, scenery(24, 32))
    for i, name in enumerate(masks):
        save(root / name, np.full((24, 32), i + 1, np.uint8))


def pairing(source, root):
    return {s["key"].removeprefix(f"{root}/"): int(np.asarray(s["mask"])[0, 0]) for s in source}


def only_mask(root, name, picture, binary, **options):
    save(root / "images/a.jpg", scenery(24, 32))
    save(root / "masks" / name, picture, **options)
    source = Pairs(root / "images", root / "masks", binary=binary)
    (batch,) = bf.Loader(source)
    assert batch["mask"].dtype == np.int64
    assert np.array_equal(batch["mask"][0], source[0]["mask"])
    return batch["mask"][0]


@pytest.mark.parametrize(
    ("images", "masks", "where", "options"),
    [
        (["i/a.jpg", "i/b.jpg"], ["m/a.png", "m/b.png"], ("i", "m"), {}),
        (["i/a.jpg", "i/a_1.jpg"], ["m/a_mask.png", "m/a_1_mask.png"], ("i", "m"), {}),
        (["i/a.1.jpg", "i/a.2.jpg"], ["m/a.1-GT.png", "m/a.2.png"], ("i", "m"), {}),
        (["i/a.jpg", "i/b.jpg"], ["m/a_L.png", "m/b_L.png"], ("i", "m"), {}),
        (["i/x/a.jpg", "i/y/a.jpg"], ["m/x/a.png", "m/y/a.png"], ("i", "m"), {}),
        (["i/x/a.jpg", "i/y/b.jpg"], ["m/a.png", "m/b.png"], ("i", "m"), {}),
        (["d/a.jpg", "d/b.jpg"], ["d/a_mask.png", "d/b_mask.png"], ("d", "d"), {}),
        (["d/a.jpg", "d/b.jpg"], ["d/a.png", "d/b.png"], ("d/*.jpg", "d/*.png"), {}),
        (["d/a.jpg", "d/b.jpg"], ["d/m/a.png", "d/m/b.png"], ("d", "d/m"), {}),
        (["d/a.png", "d/b.png"], ["d/aX.png", "d/bX.png"], ("d", "d"), {"suffix": "X"}),
        (["d/1_sat.jpg"], ["d/1_mask.png"], ("d", "d"), {"image_suffix": "_sat"}),
        (
            ["p/images/a.jpg", "q/images/a.jpg"],
            ["p/masks/a.png", "q/masks/a.png"],
            ("*/images/*", "*/masks/*"),
            {},
        ),
    ],
)
def test_files_are_matched_by_stem(tmp_path, images, masks, where, options):
    write(tmp_path, images, masks)
    source = Pairs(tmp_path / where[0], tmp_path / where[1], **options)
    assert pairing(source, tmp_path) == {name: i + 1 for i, name in enumerate(images)}
    assert source.sizes.tolist() == [[24, 32]] * len(images)


def test_several_kinds_of_masks_need_a_suffix(tmp_path):
    write(tmp_path, ["i/a_left.png"], ["m/a_fine_color.png", "m/a_fine_ids.png"])
    with pytest.raises(FileNotFoundError, match=r"a_fine_color.*a_left.*image_suffix"):
        Pairs(tmp_path / "i", tmp_path / "m")
    with pytest.raises(bf.FormatError, match="suffix='_fine_color'"):
        Pairs(tmp_path / "i", tmp_path / "m", image_suffix="_left")
    source = Pairs(tmp_path / "i", tmp_path / "m", image_suffix="_left", suffix="_fine_ids")
    assert pairing(source, tmp_path) == {"i/a_left.png": 2}


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        (["i/a.jpg"], ["m/a.png", "m/a_mask.png"], r"two masks.*a\.png.*a_mask\.png"),
        (["i/a.jpg", "i/a.png"], ["m/a.png"], r"fits both.*a\.jpg.*a\.png"),
    ],
)
def test_a_match_must_be_unique(tmp_path, images, masks, message):
    write(tmp_path, images, masks)
    with pytest.raises(bf.FormatError, match=message):
        Pairs(tmp_path / "i", tmp_path / "m")


def test_unmatched_files_are_reported(tmp_path):
    write(tmp_path, ["i/a.jpg", "i/b.jpg"], ["m/b.png", "m/c.png", "m/.b.png"])
    with pytest.warns(bf.LoaderWarning, match=r"without a mask: 1 .*a\.jpg.*image: 1 .*c\.png"):
        source = Pairs(tmp_path / "i", tmp_path / "m")
    assert pairing(source, tmp_path) == {"i/b.jpg": 1}
    assert source.unmatched == [str(tmp_path / "i/a.jpg"), str(tmp_path / "m/c.png")]


def test_stored_values_are_kept(tmp_path):
    classes = np.array([0, 1, 15, 255], np.uint8)[COLUMNS % 4]
    colours = np.random.default_rng(0).integers(256, size=(256, 3))
    deep = classes.astype(np.uint16) * 200
    cases = {"p.png": paletted(classes, colours), "p.gif": paletted(classes, colours)}
    for kind, picture in (cases | {"grey.png": classes, "deep.png": deep}).items():
        options = {"optimize": False} if kind.endswith("gif") else {}
        mask = only_mask(tmp_path / kind, "a" + kind[-4:], picture, None, **options)
        assert np.array_equal(mask, deep if kind == "deep.png" else classes)


BLACK, WHITE, RED = (0, 0, 0), (255, 255, 255), (128, 0, 0)
TWO_CLASSES = {
    "grey.png": DISC * 255,
    "ones.png": DISC,
    "deep.png": DISC.astype(np.uint16) * 256,
    "bits.png": DISC > 0,
    "colour.png": DISC[..., None] * np.uint8([0, 0, 9]),
    "grey.gif": DISC * 255,
    "grey.tif": DISC * 255,
    "palette.png": paletted(DISC * 2, [BLACK, WHITE, RED]),
    "reversed.png": paletted(1 - DISC, [WHITE, BLACK]),
    "reversed.gif": paletted(1 - DISC, [RED, BLACK]),
    "on_white.gif": paletted(DISC, [WHITE, RED]),
    "grey.jpg": DISC * 255,
    "dim.jpg": DISC[..., None] * np.uint8([200, 90, 0]),
}


@pytest.mark.parametrize("name", TWO_CLASSES)
def test_binary_finds_the_foreground(tmp_path, name):
    assert np.array_equal(only_mask(tmp_path, "a" + name[-4:], TWO_CLASSES[name], True), DISC)


@pytest.mark.parametrize("name", ["a.gif", "a.jpg"])
@pytest.mark.parametrize("level", [0, 255])
def test_binary_masks_of_one_class(tmp_path, name, level):
    mask = only_mask(tmp_path, name, np.full_like(DISC, level), True)
    assert (mask == (level > 0)).all()


def test_a_jpeg_of_zeros_and_ones_is_refused(tmp_path):
    with pytest.raises(bf.SampleError, match="compression noise"):
        only_mask(tmp_path, "a.jpg", DISC, True, quality=100)


@pytest.mark.parametrize(
    ("name", "picture", "message"),
    [
        ("a.png", DISC * 255, "only 0 and 255"),
        ("a.png", DISC.astype(np.uint16) * 65535, "only 0 and 65535"),
        ("a.jpg", DISC * 255, "JPEGs"),
    ],
)
def test_black_and_white_masks_warn_unless_binary_is_given(tmp_path, name, picture, message):
    with pytest.warns(bf.LoaderWarning, match=f"{message}.*binary=True"):
        only_mask(tmp_path, name, picture, None)
    assert only_mask(tmp_path, name, picture, False).max() == picture.max()


@pytest.mark.parametrize("ops", [[], [bf.ops.Resize((8, 8))]])
def test_a_mask_of_another_size_names_both_files(tmp_path, ops):
    write(tmp_path, ["i/a.jpg", "i/b.jpg"], ["m/a.png"])
    save(tmp_path / "m/b.png", DISC[1:])
    source = Pairs(tmp_path / "i", tmp_path / "m")
    with pytest.raises(bf.SampleError, match=r"i/b\.jpg.*32x24.*m/b\.png is 32x23"):
        list(bf.Loader(source, ops))
    (batch,) = bf.Loader(source, ops, batch_size=2, on_error="replace")
    assert batch["valid"].tolist() == [True, False]


@pytest.mark.parametrize(
    "content", [encode(DISC, "PNG")[:-30], encode(scenery(24, 32), "PNG"), b""]
)
def test_a_mask_that_cannot_be_decoded_is_named(tmp_path, content):
    write(tmp_path, ["i/a.jpg"], ["m/a.png"])
    (tmp_path / "m/a.png").write_bytes(content)
    with pytest.raises(bf.SampleError, match=r"i/a\.jpg.*its mask .*m/a\.png"):
        list(bf.Loader(Pairs(tmp_path / "i", tmp_path / "m")))


def test_the_stream_survives_pickling_and_threads(tmp_path):
    write(tmp_path, [f"i/{i}.jpg" for i in range(6)], [f"m/{i}.png" for i in range(6)])
    source, ops = Pairs(tmp_path / "i", tmp_path / "m"), [bf.ops.RandomCrop(9)]
    copy = pickle.loads(pickle.dumps(source))
    streams = [bf.Loader(s, ops, batch_size=2, workers=n) for s, n in ((source, 0), (copy, 3))]
    assert frozen(streams[0]) == frozen(streams[1])


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["images/a.jpg"], ["masks/a.png"]),
        (["train/a.jpg", "test/b.jpg"], ["train_masks/a_mask.png"]),
        (["train_images/a.jpg"], ["train_labels/a.png"]),
        (["a.jpg"], ["a_mask.png"]),
    ],
)
def test_open_recognises_pairs(tmp_path, images, masks):
    write(tmp_path, images, masks)
    assert pairing(bf.open(tmp_path, binary=True), tmp_path) == {images[0]: 1}


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (["mask/1.jpg", "no_mask/1.jpg"], "ImageFolder"),
        (["face/1.jpg", "face_mask/1.jpg"], "ImageFolder"),
        (["a.jpg", "a_mask.jpg", "b.jpg", "c.jpg"], "Images"),
    ],
)
def test_open_leaves_plain_images_alone(tmp_path, names, kind):
    write(tmp_path, names, [])
    assert type(bf.open(tmp_path)).__name__ == kind


def test_open_does_not_mix_splits(tmp_path):
    images = ["images/train/a.jpg", "images/val/b.jpg"]
    write(tmp_path, images, ["masks/train/a.png", "masks/val/b.png"])
    with pytest.raises(bf.FormatError, match=r"Pairs\(.*images/train.*masks/train"):
        bf.open(tmp_path)


def test_carvana(data):
    for binary in (None, True):
        counts = [np.asarray(s["mask"]).sum() for s in bf.open(data / "carvana", binary=binary)]
        assert counts == [393630, 614303, 352828, 431074, 435474]


def test_tgs_salt(data):
    with pytest.warns(bf.LoaderWarning, match="65535"):
        bf.open(data / "tgs_salt/train")
    (batch,) = bf.Loader(bf.open(data / "tgs_salt/train", binary=True), batch_size=12)
    counts = dict(zip(batch["key"], batch["mask"].sum(axis=(1, 2)).tolist(), strict=True))
    assert counts[str(data / "tgs_salt/train/images/a266a2a9df.png")] == 5151
    assert list(counts.values()).count(0) == 4
