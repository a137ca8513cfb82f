"""A `target` is never blended between a hole and a measurement."""

import numpy as np
import pytest
from support.images import noise

import batchfeed as bf
from batchfeed import ops

MOVES = [
    ops.Resize((23, 31)),
    ops.Resize((90, 77), interpolation="bicubic"),
    ops.RandomRotation((20, 20), interpolation="bilinear"),
]


def moved(op, target, image=None):
    image = noise(40, 50) if image is None else image
    return bf.apply([op], {"image": image, "target": target})


@pytest.mark.parametrize("op", MOVES)
@pytest.mark.parametrize(
    ("dtype", "hole"), [("u1", 0), ("u2", 0), ("f4", 0), ("f4", np.nan), ("f4", 150)]
)
def test_no_value_lies_between_a_hole_and_a_depth(op, dtype, hole):
    """The last map has no holes, but a rotation shows the zeros beyond its edges."""
    depth = (140 + noise(40, 50, 1)[..., 0] // 16).astype(dtype)
    depth[10:20, 10:30] = depth[::7, ::9] = hole
    result = moved(op, depth)["target"]
    measured = (result != 0) & ~np.isnan(result)
    assert result[measured].min() > 130 and measured.mean() > 0.6
    assert hole == 150 or measured.mean() < 0.92


@pytest.mark.parametrize("op", MOVES)
def test_a_colour_photo_is_blended_like_the_image(op):
    photo = noise(40, 50)
    photo[:9] = 0
    sample = moved(op, photo, photo)
    assert np.array_equal(sample["target"], sample["image"])


def test_a_grey_photo_is_blended_away_from_its_black_pixels():
    photo = noise(40, 50, 1) | 1
    photo[0, 0] = 0
    sample = moved(MOVES[0], photo, photo)
    assert np.array_equal(sample["target"][2:], sample["image"][2:])


@pytest.mark.parametrize("hole", [0, np.nan])
@pytest.mark.parametrize(
    "steps",
    [
        ops.Letterbox(64),
        [ops.Pad(9, fill=114), ops.Resize((31, 31))],
        ops.RandomAffine(20, (0.2, 0.2), (0.5, 1.5), interpolation="bicubic", fill=50),
        ops.RandomPerspective(p=1),
        ops.RandAugment(4, 20),
        ops.MixUp(),
        ops.Mosaic(64, fill=114),
        [ops.CopyPaste(1), ops.Resize((33, 33))],
        bf.recipes.yolo_train(64),
        bf.recipes.lsj_train(64),
    ],
)
def test_ops_that_pad_and_mix_invent_no_depth(steps, hole):
    depth = np.float32(1000) + noise(40, 50, 1)[..., 0] // 16
    depth[10:20, 10:30] = depth[::7, ::9] = hole
    objects = {"boxes": [[5, 5, 40, 30]], "labels": [1], "masks": np.tri(40, 50, dtype="u1")[None]}
    samples = [{"image": noise(40, 50), "depth": depth[::step], **objects} for step in (1, -1) * 2]
    result = bf.Loader(samples, steps, batch_size=4, kinds={"depth": "target"}).peek()["depth"]
    measured = result[(result != 0) & ~np.isnan(result)]
    assert measured.size and 990 < measured.min() <= measured.max() < 1025


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_padding_is_a_hole_in_every_mode(mode):
    depth = np.full((40, 50), 1500, np.uint16)
    assert np.array_equal(moved(ops.Pad(3, padding_mode=mode), depth)["target"], np.pad(depth, 3))
