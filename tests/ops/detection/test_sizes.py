import numpy as np
import pytest
from support.detection import batch_of, painted

import batchfeed as bf
from batchfeed.ops import RandomBatchResize, ResizeWithin


def test_a_range_of_short_sides_includes_both_ends():
    batch = batch_of([painted((10, 20), [])] * 60, [ResizeWithin((12, 15), 28)], ["image_size"])
    assert set(map(tuple, batch["image_size"])) == {(12, 24), (13, 26), (14, 28)}
    batch = batch_of([painted((10, 20), [])] * 60, [ResizeWithin((12, 15), 99)], ["image_size"])
    assert set(batch["image_size"][:, 0]) == {12, 13, 14, 15}


def test_a_sliver_keeps_a_pixel():
    assert bf.apply([ResizeWithin(8, 10)], np.zeros((1, 90, 3), np.uint8)).shape == (1, 10, 3)


def test_all_ranks_and_splits_draw_one_size_for_each_step():
    samples = [painted((10 + i, 30), [[0, 0, 15, 10 + i]]) for i in range(8)]
    ops = [RandomBatchResize([16, (8, 24), 32])]
    options = {"epochs": 10, "keys": ("image", "boxes"), "workers": 0}
    whole = list(bf.Loader(samples, ops, batch_size=4, **options))
    shapes = [images.shape[1:3] for images, _ in whole]
    assert set(shapes) == {(16, 16), (8, 24), (32, 32)}
    for (height, width), (_, boxes) in zip(shapes, whole, strict=True):
        np.testing.assert_allclose(boxes, [[[0, 0, width / 2, height]]] * 4, rtol=1e-6)
    rank = bf.Loader(samples, ops, batch_size=2, splits=2, shard=(1, 2), **options)
    assert [[images.shape[1:3] for images, _ in step] for step in rank] == [[s, s] for s in shapes]


def test_each_image_draws_its_filter():
    image = np.random.default_rng(0).integers(256, size=(7, 9, 3), dtype=np.uint8)
    methods = ("nearest", "bicubic")
    batch = batch_of([{"image": image}] * 20, [RandomBatchResize([16], methods)])
    expected = {bf.apply([bf.ops.Resize((16, 16), method)], image).tobytes() for method in methods}
    assert {row.tobytes() for row in batch["image"]} == expected


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"short must be \(low, high\)"):
        ResizeWithin((800, 600))
    with pytest.raises(ValueError, match="max_size must be at least 800"):
        ResizeWithin((600, 800), 700)
    with pytest.raises(ValueError, match="interpolation must be one of"):
        RandomBatchResize([32], ("bilinear", "lanczos"))
