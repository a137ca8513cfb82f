import pickle

import numpy as np
import pytest
from PIL import Image, ImageFilter
from support.images import encode, scenery
from support.streams import frozen

import batchfeed as bf
from batchfeed.sources import Pairs

PHOTO = scenery(24, 32)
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
        save(root / name, PHOTO)
    for i, name in enumerate(masks):
        save(root / name, np.full((24, 32), i + 1, np.uint8))


def pairing(source, root):
    return {s["key"].removeprefix(f"{root}/"): int(np.asarray(s["mask"])[0, 0]) for s in source}


def only_mask(root, name, picture, binary, **options):
    save(root / "images/a.jpg", PHOTO)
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
        (["i/B.JPG", "i/a.jpg"], ["m/b.png", "m/a.png"], ("i", "m"), {}),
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
    with pytest.raises(bf.FormatError, match=r"without a mask: 1 .*a\.jpg.*missing='skip'"):
        Pairs(tmp_path / "i", tmp_path / "m")
    with pytest.warns(bf.LoaderWarning, match=r"without a mask: 1 .*a\.jpg.*image: 1 .*c\.png"):
        source = Pairs(tmp_path / "i", tmp_path / "m", missing="skip")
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


BLACK_AND_WHITE = {
    name: TWO_CLASSES[name]
    for name in (
        "grey.png",
        "ones.png",
        "bits.png",
        "colour.png",
        "grey.gif",
        "grey.tif",
        "grey.jpg",
    )
} | {
    "deep.png": DISC.astype(np.uint16) * 65535,
    "rgb.png": np.dstack([DISC * 255] * 3),
    "ramp.png": paletted(DISC * 255, np.arange(256).repeat(3)),
    "reversed.png": TWO_CLASSES["reversed.png"],
    "resized.png": np.asarray(Image.fromarray(DISC * 255).filter(ImageFilter.GaussianBlur(0.6))),
}


@pytest.mark.parametrize("name", BLACK_AND_WHITE)
def test_black_and_white_masks_have_two_classes(tmp_path, name):
    assert np.array_equal(only_mask(tmp_path, "a" + name[-4:], BLACK_AND_WHITE[name], None), DISC)


def test_binary_false_keeps_white(tmp_path):
    assert np.array_equal(only_mask(tmp_path, "a.png", DISC * 255, False), DISC * 255)


@pytest.mark.parametrize("levels", [[0, 1], [0, 128, 255]])
def test_jpegs_of_other_levels_need_a_choice(tmp_path, levels):
    with pytest.raises(bf.FormatError, match=r"masks.*JPEGs.*binary=True"):
        only_mask(
            tmp_path, "a.jpg", np.uint8(levels)[COLUMNS * len(levels) // 32], None, quality=100
        )


def masked(root, masks, extension="png"):
    for number, mask in enumerate(masks):
        save(root / f"images/{number:04}.bmp", np.zeros((24, 32), np.uint8))
        save(root / f"masks/{number:04}.{extension}", mask)
    return root / "images", root / "masks"


def masks_of(source):
    return bf.Loader(source, batch_size=len(source), keys=("mask",)).peek()[0]


def test_an_all_white_gif_is_all_foreground(tmp_path):
    masks = [DISC, np.ones_like(DISC), np.zeros_like(DISC)]
    assert np.array_equal(
        masks_of(Pairs(*masked(tmp_path, [m * 255 for m in masks], "gif"))), masks
    )


def test_one_mask_with_classes_decides_for_all_splits(tmp_path):
    masked(tmp_path / "train", [DISC * 255] * 37 + [DISC * 3] + [DISC * 255] * 9)
    val = masked(tmp_path / "val", [DISC * 255] * 2)
    assert np.array_equal(masks_of(Pairs(*val))[0], DISC * 255)
    assert np.array_equal(masks_of(bf.open(tmp_path, split="train"))[0], DISC * 255)


@pytest.mark.parametrize("extension", ["png", "gif", "jpg"])
def test_a_mask_that_contradicts_the_set_is_an_error(tmp_path, extension):
    source = Pairs(*masked(tmp_path, [DISC * 255] * 2, extension))
    save(tmp_path / f"masks/0001.{extension}", DISC * 100)
    with pytest.raises(bf.SampleError, match=rf"0001\.{extension}.*two classes.*binary=False"):
        masks_of(source)


COLOURS = {"cat": (50, 110, 30), "traffic light": (0, 0, 0), "2 dogs": (170, 110, 30)}
LEGENDS = {
    "labelmap.txt": ("# label:color_rgb:parts:actions\n", "{}:{},{},{}::\n"),
    "class_dict.csv": ("\ufeffname;r;g;b\r\n", '"{}"; {}; {}; {}\r\n'),
    "label_colors.txt": ("", "{1} {2} {3}\t\t{0}\n"),
}


@pytest.mark.parametrize("form", ["rgb", "palette", "labels"])
@pytest.mark.parametrize("legend", [*LEGENDS, None])
def test_colours_become_classes(tmp_path, legend, form):
    classes, colours = np.uint8(COLUMNS % 3), np.uint8(list(COLOURS.values()))
    forms = {"rgb": colours[classes], "palette": paletted(2 - classes, colours[::-1])}
    folders = masked(tmp_path, [forms.get(form, classes)])
    if legend:
        header, line = LEGENDS[legend]
        lines = [line.format(name, *colour) for name, colour in COLOURS.items()]
        (tmp_path / legend).write_bytes((header + "".join(lines)).encode())
    source = Pairs(*folders, palette=None if legend else COLOURS)
    assert source.classes == list(COLOURS)
    assert np.array_equal(masks_of(source)[0], classes)


def test_a_colour_outside_the_palette_is_placed(tmp_path):
    mask = np.zeros((24, 32, 3), np.uint8)
    mask[5, 7] = 9, 8, 7
    source = Pairs(*masked(tmp_path, [mask]), palette=list(COLOURS.values()))
    with pytest.raises(bf.SampleError, match=r"0000\.png.*\(9, 8, 7\) at row 5, column 7"):
        masks_of(source)


def test_remap_renumbers_some_classes(tmp_path):
    source = Pairs(*masked(tmp_path, [np.uint8(COLUMNS % 3)]), remap={0: 255, 2: 0})
    assert masks_of(source)[0, 0, :3].tolist() == [255, 1, 0]


def test_concat_renumbers_masks(tmp_path):
    folders = masked(tmp_path, [np.uint8([0, 1, 2, 255])[COLUMNS % 4]])
    orders = (list(COLOURS), ["2 dogs", "owl", "cat"])
    parts = [Pairs(*folders, palette=dict(zip(o, COLOURS.values(), strict=True))) for o in orders]
    arrays = bf.sources.Arrays(mask=masks_of(parts[0]))
    arrays.classes = orders[1]
    masks = masks_of(bf.sources.Concat([*parts, arrays]))
    assert masks[:, 0, :4].tolist() == [[0, 1, 2, 255], [2, 3, 0, 255], [2, 3, 0, 255]]


@pytest.mark.parametrize("drawn_upright", [True, False])
def test_a_mask_decides_whether_its_photo_is_turned(tmp_path, drawn_upright):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "i/a.png", PHOTO, exif=exif)
    save(tmp_path / "m/a.png", DISC.T.copy() if drawn_upright else DISC)
    source = Pairs(tmp_path / "i", tmp_path / "m")
    expected = np.rot90(PHOTO, -1) if drawn_upright else PHOTO
    for keys in (("image",), ("image", "mask")):
        assert np.array_equal(bf.Loader(source, keys=keys).peek()[0][0], expected)
    assert tuple(source.sizes[0]) == expected.shape[:2]


@pytest.mark.parametrize("ops", [[], [bf.ops.Resize((8, 8))]])
def test_a_mask_of_another_size_names_both_files(tmp_path, ops):
    write(tmp_path, ["i/a.jpg", "i/b.jpg"], ["m/a.png"])
    save(tmp_path / "m/b.png", DISC[1:])
    source = Pairs(tmp_path / "i", tmp_path / "m")
    with pytest.raises(bf.SampleError, match=r"i/b\.jpg.*32x24.*m/b\.png is 32x23"):
        list(bf.Loader(source, ops))
    (batch,) = bf.Loader(source, ops, batch_size=2, on_error="replace")
    assert batch["valid"].tolist() == [True, False]


@pytest.mark.parametrize("content", [encode(DISC, "PNG")[:-30], encode(PHOTO, "PNG"), b""])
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
        (["a.jpg", "face_mask.jpg", "b.jpg", "c.jpg"], "Images"),
    ],
)
def test_open_leaves_plain_images_alone(tmp_path, names, kind):
    write(tmp_path, names, [])
    assert type(bf.open(tmp_path)).__name__ == kind


def test_open_does_not_mix_splits(tmp_path):
    images = ["images/train/a.jpg", "images/val/b.jpg"]
    write(tmp_path, images, ["masks/train/a.png", "masks/val/b.png"])
    with pytest.raises(bf.FormatError, match="splits train, val; choose one"):
        bf.open(tmp_path)


def test_carvana(data):
    for binary in (None, True):
        counts = [np.asarray(s["mask"]).sum() for s in bf.open(data / "carvana", binary=binary)]
        assert counts == [393630, 614303, 352828, 431074, 435474]


def test_tgs_salt(data):
    (batch,) = bf.Loader(bf.open(data / "tgs_salt/train"), batch_size=12)
    counts = dict(zip(batch["key"], batch["mask"].sum(axis=(1, 2)).tolist(), strict=True))
    assert counts[str(data / "tgs_salt/train/images/a266a2a9df.png")] == 5151
    assert list(counts.values()).count(0) == 4


def test_a_palette_file_is_read_by_its_header_and_loses_no_class(tmp_path):
    folders = masked(tmp_path, [np.full((24, 32, 3), (1, 2, 3), np.uint8)])
    text = "Our colours\nb,id,name,g,r\n0,1,void,0,0\n3.0,2,owl,2,1\n3,3,Total,2,1\n"
    (tmp_path / "class_dict.csv").write_text(text)
    assert (Pairs(*folders).classes, masks_of(Pairs(*folders)).min()) == (["void", "owl"], 1)
    (tmp_path / "class_dict.csv").write_text(text.replace("void,0", "void,n/a"))
    with pytest.raises(bf.FormatError, match=r"class_dict\.csv, line 3: 'void' needs a colour"):
        Pairs(*folders)


def test_a_remark_after_a_colours_name_is_no_part_of_it(tmp_path):
    folders = masked(tmp_path, [np.full((24, 32, 3), (1, 2, 3), np.uint8)])
    (tmp_path / "label_colors.txt").write_text("0 0 0\tvoid\n1 2 3\tbarn owl\tchecked\n")
    assert Pairs(*folders).classes == ["void", "barn owl"]
