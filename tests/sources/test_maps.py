"""`Pairs` with further maps, colour masks on the native path, and ready-made ids."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.images import scenery
from support.streams import frozen

import batchfeed as bf
from batchfeed import ops
from batchfeed.codecs import foreign
from batchfeed.sources import Pairs

COLOURS = np.uint8([[0, 0, 0], [255, 255, 255], [85, 85, 85], [128, 64, 128], [128, 64, 129]])


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, picture, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(name, **options)


def depth_of(number):
    return np.arange(24 * 32, dtype=np.uint16).reshape(24, 32) + 1000 * number


@pytest.mark.parametrize(
    ("files", "folders"),
    [
        (("images/{}.jpg", "masks/{}.png", "depth/{}.png"), ("images", "masks", "depth/")),
        (("all/{}.jpg", "all/{}_mask.png", "all/{}_depth.png"), ("all", "all", "all")),
        (("all/{}.jpg", "all/{}_mask.png", "all/{}_z.tif"), ("all", "all", "all/*_z.tif")),
        (
            ("{}/images/0.jpg", "{}/masks/0.png", "{}/depth/0.png"),
            ("*/images/*", "*/masks/*", "*/depth/*"),
        ),
    ],
)
def test_a_further_map_keeps_its_values_and_moves_with_its_image(files, folders):
    for number in (1, 2):
        pictures = scenery(24, 32), np.full((24, 32), number + 1, np.uint8), depth_of(number)
        for name, pixels in zip(files, pictures, strict=True):
            save(name.format(f"case{number}"), pixels)
    source = Pairs(*folders[:2], depth=folders[2])
    assert (source.kinds, source.unmatched) == ({"depth": "target"}, [])
    batch = bf.Loader(source, [ops.RandomHorizontalFlip(1), ops.Pad(2)], batch_size=2).peek()
    assert batch["mask"][:, 5, 5].tolist() == [2, 3] and batch["depth"].dtype == np.uint16
    expected = [np.pad(depth_of(number)[:, ::-1], 2) for number in (1, 2)]
    assert np.array_equal(batch["depth"][..., 0], expected)


def test_maps_need_no_masks_and_ids_are_not_blended():
    save("images/a.jpg", scenery(24, 32))
    save("instances/a.png", (depth_of(0) % 2 * 26000).astype(np.uint16))
    batch = bf.Loader(Pairs("images", instances="instances"), [ops.Resize((50, 50))]).peek()
    assert [*batch] == ["image", "key", "instances"]
    assert np.unique(batch["instances"]).tolist() == [0, 26000]


def test_a_missing_or_misfit_map_is_named():
    for name in "ab":
        save(f"images/{name}.jpg", scenery(24, 32))
        save(f"masks/{name}.png", np.full((24, 32), 3, np.uint8))
    save("depth/b.png", depth_of(1)[:12])
    with pytest.raises(bf.FormatError, match=r"without a depth map: 1 .*a\.jpg.*missing='skip'"):
        Pairs("images", "masks", depth="depth")
    with pytest.warns(bf.LoaderWarning):
        source = Pairs("images", "masks", depth="depth", missing="skip")
    with pytest.raises(bf.SampleError, match=r"its depth .*b\.png is 32x12"):
        source[0]
    with pytest.raises(TypeError, match="no option 'pallete'"):
        Pairs("images", "masks", pallete=[(0, 0, 0)])


def painted(classes, form):
    if form == "P":
        image = Image.fromarray(4 - classes)
        image.putpalette(COLOURS[::-1].ravel().tolist())
        return image
    return Image.fromarray(COLOURS[classes]).convert(form)


@pytest.mark.parametrize(("form", "count"), [("RGB", 5), ("RGBA", 5), ("P", 5), ("L", 3), ("1", 2)])
def test_colours_become_classes_without_pillow(form, count, monkeypatch):
    rng = np.random.default_rng(0)
    runs = rng.choice([1, 2, 3, 7, 21, 22, 64, 65, 400], 900)
    classes = rng.integers(0, count, 900).repeat(runs)[: 40 * 333].reshape(40, 333).astype("u1")
    save("images/a.jpg", scenery(40, 333))
    save("masks/a.png", painted(classes, form))
    source = Pairs("images", "masks", palette=COLOURS.tolist(), remap={1: 9})
    monkeypatch.delattr(foreign, "decode")
    assert np.array_equal(source[0]["mask"], np.where(classes == 1, 9, classes))


def test_a_stray_colour_is_named_with_its_file_and_place_outside_the_crop_too():
    pixels = COLOURS[np.full((24, 32), 3)]
    pixels[22, 31] = 1, 2, 3
    save("images/a.jpg", scenery(24, 32))
    save("masks/a.png", pixels)
    loader = bf.Loader(Pairs("images", "masks", palette=COLOURS), [ops.CenterCrop(4)])
    with pytest.raises(bf.SampleError, match=r"a\.png.*\(1, 2, 3\) at row 22, column 31"):
        loader.peek()


def test_the_pixel_cache_tells_palettes_apart():
    save("images/a.jpg", scenery(24, 32))
    save("masks/a.png", COLOURS[np.full((24, 32), 3)])
    cache = bf.Cache("8MB")
    sources = [Pairs("images", "masks", palette=COLOURS[::step]) for step in (1, -1, 1)]
    assert [bf.Loader(s, cache=cache).peek()["mask"].max() for s in sources] == [3, 1, 3]


def test_ready_made_ids():
    save("images/a.jpg", scenery(1, 34))
    save("masks/a.png", np.arange(34, dtype=np.uint8)[None])
    cityscapes = Pairs("images", "masks", remap="cityscapes")
    # The column trainId of cityscapesScripts' table of labels, with 255 as -1.
    train_ids = [-1] * 7 + [0, 1, -1, -1, 2, 3, 4, -1, -1, -1, 5, -1, *range(6, 16), -1, -1]
    assert np.asarray(cityscapes[0]["mask"]).view("i1").tolist() == [[*train_ids, 16, 17, 18]]
    assert (len(cityscapes.classes), cityscapes.classes[13]) == (19, "car")
    shifted = Pairs("images", "masks", remap="ade20k")[0]["mask"]
    assert np.asarray(shifted).tolist() == [[255, *range(33)]]
    save("masks/a.png", np.full((1, 34), 255, np.uint8))
    with pytest.raises(bf.SampleError, match=r"holds 255 .*training ids need no `remap`"):
        bf.Loader(cityscapes).peek()


def test_a_remap_that_names_white_means_the_stored_value():
    save("images/a.jpg", scenery(1, 2))
    save("masks/a.png", np.uint8([[0, 255]]))
    assert np.asarray(Pairs("images", "masks", remap={128: 1, 255: 2})[0]["mask"]).tolist() == [
        [0, 2]
    ]


@pytest.mark.parametrize("format", ["tfrecord", "tar"])
def test_copies_caches_and_shards_give_the_same_batch_and_a_state_knows_the_maps(format):
    save("images/a.jpg", scenery(24, 32))
    save("masks/a.png", COLOURS[depth_of(0) // 200])
    save("depth/a.png", depth_of(1))
    source = Pairs("images", "masks", palette=COLOURS, depth="depth")

    def loader(source, **options):
        return bf.Loader(source, [ops.Resize((9, 11))], keys=("image", "mask", "depth"), **options)

    bf.writers.write_shards(source, "shards", format)
    cached = loader(pickle.loads(pickle.dumps(source)), cache=bf.Cache("8MB"))
    for other in (cached, cached, loader(bf.open("shards"))):
        assert frozen(other.peek()) == frozen(loader(source).peek())
    state = loader(source).state_dict()
    save("depth/a.png", depth_of(2))
    with pytest.raises(bf.StateError, match="depth"):
        loader(source).load_state_dict(state)
