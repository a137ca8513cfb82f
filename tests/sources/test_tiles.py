import itertools
import pickle

import numpy as np
import pytest
import tifffile
from support.annotations import coco_content, write
from support.images import encode, noise
from support.streams import frozen

import batchfeed as bf
from batchfeed.sources import Tiles

SIDE = 40_000


def write_huge(path, tiles, dtype="u1", bands=()):
    """Black, but for `tiles`, which maps a row and a column to 512 x 512 pixels."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tiles = {(0, 0): np.zeros((512, 512, *bands), dtype)} | tiles
    each = (tiles.get(place) for place in itertools.product(range(79), repeat=2))
    shape = {"shape": (SIDE, SIDE, *bands), "dtype": dtype, "tile": (512, 512)}
    tifffile.imwrite(path, each, **shape, compression="zlib")


def index_at(tiles, left, top):
    return int(np.flatnonzero((tiles.windows()[1][:, :2] == (left, top)).all(axis=1))[0])


def test_windows_cover_each_image_and_end_at_its_edges():
    images = [noise(10, 17), noise(4, 8), noise(3, 9)]
    masks = [image[..., 0] > 99 for image in images]
    source = bf.sources.Arrays(image=images, mask=masks, label=[5, 6, 7])
    tiles = Tiles(source, (4, 8), (1, 2))
    first = [[x, y, x + 8, y + 4] for y in (0, 3, 6) for x in (0, 6, 9)]
    assert tiles.windows()[1].tolist() == [*first, [0, 0, 8, 4], [0, 0, 8, 3], [1, 0, 9, 3]]
    assert tiles.labels.tolist() == [5] * 9 + [6, 7, 7] and tiles.blocks.tolist() == [0, 9, 10, 12]
    for index, sample in enumerate(tiles):
        (left, top, right, bottom), scene = sample["window"], sample["scene"]
        assert (sample["image"][: bottom - top] == images[scene][top:bottom, left:right]).all()
        assert (sample["mask"][: bottom - top] == masks[scene][top:bottom, left:right]).all()
        assert sample["key"] == tiles.key(index) == f"{scene}#{left},{top}"
    assert (tiles[-1]["mask"][3] == 255).all() and not tiles[-1]["image"][3].any()


def test_objects_are_clipped_and_leave_with_all_their_fields():
    boxes = np.float32([[2, 2, 8, 8], [8, 1, 18, 5], [12, 5, 20, 10], [3, 3, 10.5, 4]])
    masks = np.zeros((4, 10, 20), np.uint8)
    masks[1, 1:5, 8:18] = 1
    fields = {"boxes": boxes, "labels": np.arange(4), "masks": masks}
    fields |= {"keypoints": np.float32([[[9, 2, 2], [15, 3, 2]]] * 4), "relations": [[1, 7, 2]]}
    source = bf.sources.Arrays(image=[noise(10, 20)], **{n: [v] for n, v in fields.items()})
    left, right = Tiles(source, 10)
    assert left["boxes"].tolist() == [[2, 2, 8, 8], [8, 1, 10, 5], [3, 3, 10, 4]]
    assert right["boxes"].tolist() == [[0, 1, 8, 5], [2, 5, 10, 10]]
    assert right["keypoints"][0].tolist() == [[-1, 2, 0], [5, 3, 2]]
    assert (right["masks"] == masks[1:3, :, 10:]).all()
    assert right["relations"].tolist() == [[0, 7, 1]] and not len(left["relations"])
    loader = bf.Loader(Tiles(source, 10, min_visibility=0.5), batch_size=2, keys=["labels"])
    assert next(iter(loader))[0].tolist() == [[0, 3], [1, 2]]


def test_a_huge_image_with_a_black_and_white_mask(tmp_path):
    photo, mask = noise(512, 512), np.zeros((512, 512), np.uint8)
    mask[100:300, 200:] = 255
    write_huge(tmp_path / "images/a.tif", {(70, 60): photo}, bands=(3,))
    write_huge(tmp_path / "masks/a.tif", {(70, 60): mask})
    source = bf.open(tmp_path)
    tiles = Tiles(source, 512, 256)
    sample = tiles[index_at(tiles, 60 * 512 + 256, 70 * 512)]
    assert (sample["image"][:, :256] == photo[:, 256:]).all() and not sample["image"][:, 256:].any()
    assert (sample["mask"][:, :256] == mask[:, 256:] // 255).all()
    with pytest.raises(bf.SampleError, match="max_pixels"):
        next(iter(bf.Loader(source)))


def test_a_png_mask_over_the_limit_is_understood_as_a_small_one(tmp_path):
    image = noise(100, 100)
    write(tmp_path / "images/a.png", encode(image, "PNG"))
    write(tmp_path / "masks/a.png", encode((image[..., 0] > 99) * np.uint8(255), "PNG"))
    sample = Tiles(bf.open(tmp_path, max_pixels=5000), 50)[3]
    assert (sample["mask"] == (image[50:, 50:, 0] > 99)).all()


def test_a_huge_image_s_depth_is_that_of_all_its_windows(tmp_path):
    dark, bright = np.full((512, 512), 1023, "u2"), noise(512, 512, 1, dtype="u2")[..., 0] >> 4
    write_huge(tmp_path / "a.tif", {(0, 0): dark, (50, 50): bright}, "u2")
    assert (Tiles(bf.sources.Images(tmp_path), 64)[0]["image"] == 1023 * 255 // 4095).all()


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_polygons_in_a_huge_image_are_drawn_only_in_the_window(tmp_path, format):
    write_huge(tmp_path / "images/train/1.tif", {}, bands=(3,))
    triangle = np.add([[100, 0], [700, 0], [100, 300]], (30_000, 20_000))
    if format == "coco":
        shape = {"bbox": [30_100, 20_000, 600, 300], "segmentation": [triangle.ravel().tolist()]}
        content = coco_content(shape | {"area": 90_000}, height=SIDE, width=SIDE)
        content["images"][0]["file_name"] = "1.tif"
        path = write(tmp_path / "labels.json", content)
        source = bf.sources.COCO(path, tmp_path / "images/train", masks=True)
    else:
        line = " ".join(map(str, [0, *(triangle / SIDE).ravel()]))
        write(tmp_path / "labels/train/1.txt", line)
        path = write(tmp_path / "data.yaml", "train: images/train\nnames: [cat]")
        source = bf.open(path, split="train", masks=True)
    tiles = Tiles(source, 500)
    chosen = bf.sources.Subset(tiles, [index_at(tiles, 30_500, 20_000), 0])
    batch = next(iter(bf.Loader(chosen, batch_size=2)))
    ys, xs = np.mgrid[:500, :500] + 0.5
    assert batch["masks"].shape == (2, 1, 500, 500) and batch["labels"][1] == -1
    assert (batch["masks"][0, 0] != (xs + 2 * ys < 200)).sum() < 110
    bottom = 100 if format == "yolo" else 300  # COCO's boxes are their own
    np.testing.assert_allclose(batch["boxes"][0, 0], [0, 0, 200, bottom], atol=0.01)


def test_rotated_boxes_move_into_the_window():
    turned = np.float32([[150, 40, 30, 10, 30], [20, 20, 10, 6, -15]])
    source = bf.sources.Arrays(image=[noise(100, 200)], rotated_boxes=[turned], labels=[[0, 1]])
    left, right = Tiles(source, 100)
    np.testing.assert_allclose(left["rotated_boxes"], turned[1:], atol=1e-3)
    np.testing.assert_allclose(right["rotated_boxes"], [[50, 40, 30, 10, 30]], atol=1e-3)


@pytest.fixture
def pairs(tmp_path):
    colours = np.uint8([[0, 0, 0], [9, 200, 9], [200, 9, 9]])
    for name, height in (("a", 90), ("b", 70)):
        image = noise(height, 100, seed=height)
        write(tmp_path / f"images/{name}.png", encode(image, "PNG"))
        for folder, values in (("masks", colours[image[..., 0] % 3]), ("depth", image[..., 1] / 4)):
            (tmp_path / folder).mkdir(exist_ok=True)
            tifffile.imwrite(tmp_path / f"{folder}/{name}.tif", values, tile=(32, 32))
    folders = {name: tmp_path / name for name in ("images", "masks", "depth")}
    return bf.sources.Pairs(**folders, palette=colours.tolist())


def test_further_maps_through_combined_sources(pairs):
    source = bf.sources.Concat([bf.sources.Subset(pairs, [1]), pairs])
    for batch in bf.Loader(Tiles(source, 48, 8), batch_size=5, shuffle=True):
        assert (batch["mask"] == batch["image"][..., 0] % 3).all()
        assert (batch["depth"][..., 0] == batch["image"][..., 1] / 4).all()


def test_workers_change_no_byte(pairs):
    tiles, ops = Tiles(pairs, 48, 8), [bf.ops.RandomHorizontalFlip(), bf.ops.Resize(20)]
    inline, *others = (
        frozen(bf.Loader(source, ops, batch_size=3, shuffle=True, workers=workers))
        for source, workers in ((tiles, 0), (tiles, 4), (pickle.loads(pickle.dumps(tiles)), 2))
    )
    assert others == [inline] * 2


def test_a_data_set_of_one_s_own():
    image = noise(20, 30)
    samples = [{"image": bf.Encoded(encode(image, "PNG")), "label": image[..., 0] // 9}]
    last = Tiles(samples, 16)[-1]
    assert (last["image"] == image[4:, 14:]).all() and (
        last["label"] == image[4:, 14:, 0] // 9
    ).all()


def test_a_field_of_unknown_kind_is_refused():
    tiles = Tiles(bf.sources.Arrays(image=[noise(8, 16)], cells=[[[[9.0, 1, 2]]]]), 8)
    with pytest.raises(ValueError, match="does not know whether 'cells' lies in the image"):
        next(iter(bf.Loader(tiles)))
    batch = next(iter(bf.Loader(tiles, batch_size=2, kinds={"cells": "keypoints"})))
    assert batch["cells"].reshape(2, 3).tolist() == [[9, 1, 0], [1, 1, 2]]


def test_a_missing_file_is_named(pairs, tmp_path):
    tiles = Tiles(pairs, 48)
    (tmp_path / "masks/b.tif").unlink()
    with pytest.raises(bf.SampleError, match=r"b\.png#0,0.*masks/b\.tif"):
        list(bf.Loader(tiles, batch_size=4))
    loader = bf.Loader(tiles, batch_size=4, on_error="replace", keys=["scene", "valid", "mask"])
    assert [int(s) for scene, valid, _ in loader for s in scene[valid]] == [0] * 6


def test_bad_arguments():
    source = bf.sources.Arrays(image=[noise(8, 8)])
    with pytest.raises(ValueError, match="overlap must be less than size"):
        Tiles(source, 4, 4)
    with pytest.raises(TypeError, match="overlap"):
        Tiles(source, 4, 0.2)
    with pytest.raises(ValueError, match="needs samples with an 'image'"):
        Tiles(bf.sources.Arrays(label=[1]), 4)
