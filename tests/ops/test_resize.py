import cv2
import numpy as np
import pytest
from PIL import Image
from support.images import distance, noise

import batchfeed as bf
from batchfeed.ops import Resize

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def random_sizes(seed, count=60, largest=150):
    rng = np.random.default_rng(seed)
    edges = [(1, 1, 5, 7), (9, 9, 1, 1), (1, 40, 3, 9), (500, 3, 4, 3), (20, 30, 20, 17)]
    return edges + [tuple(row) for row in rng.integers(1, largest, (count, 4)).tolist()]


def pillow_resize(pixels, height, width, method):
    """Band by band, so that alpha is a band like any other."""
    bands = [Image.fromarray(pixels[..., c]) for c in range(pixels.shape[2])]
    return np.dstack([band.resize((width, height), method) for band in bands])


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
def test_antialiased_resize_is_within_two_levels_of_pillow(interpolation, channels):
    if interpolation == "bicubic":
        pytest.importorskip("PIL", "13", reason="older versions order the two passes differently")
    for seed, (height, width, *size) in enumerate(random_sizes(channels)):
        pixels = noise(height, width, channels, seed)
        if seed % 2:  # black and white makes bicubic overshoot
            pixels = np.where(pixels > 127, 255, 0).astype(np.uint8)
        expected = pillow_resize(pixels, *size, FILTERS[interpolation])
        result = bf.apply([Resize(size, interpolation)], pixels)
        assert result.dtype == np.uint8
        assert distance(result, expected) <= 2


@pytest.mark.parametrize("interpolation", FILTERS)
def test_floats_match_pillow(interpolation):
    for seed, (height, width, *size) in enumerate(random_sizes(1, 20)):
        pixels = noise(height, width, 2, seed, np.float32) * 100 - 50
        result = bf.apply([Resize(size, interpolation)], pixels)
        assert result.dtype == np.float32
        assert distance(result, pillow_resize(pixels, *size, FILTERS[interpolation])) < 1e-3


@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.int32, np.float16, np.float64])
def test_other_dtypes_are_kept(dtype):
    pixels = (noise(31, 47, 3).astype(np.float32) * 4).astype(dtype)
    result = bf.apply([Resize((20, 61))], pixels)
    expected = pillow_resize(pixels.astype(np.float32), 20, 61, FILTERS["bilinear"])
    assert result.dtype == dtype
    assert distance(result, expected) <= 0.501


@pytest.mark.parametrize(
    ("interpolation", "method"), [("bilinear", cv2.INTER_LINEAR), ("bicubic", cv2.INTER_CUBIC)]
)
def test_without_antialiasing_it_matches_opencv(interpolation, method):
    for seed, (height, width, *size) in enumerate(random_sizes(2)):
        pixels = noise(height, width, 3, seed) // 2 + 64  # no overshoot to clip between passes
        expected = cv2.resize(pixels.astype(np.float32), size[::-1], interpolation=method)
        assert (
            distance(bf.apply([Resize(size, interpolation, antialias=False)], pixels), expected)
            < 1.3
        )


def test_area_is_the_mean_weighted_by_overlap():
    for seed, (height, width, *size) in enumerate(random_sizes(3, 30, largest=30)):
        pixels = noise(height, width, 3, seed)
        fine = pixels.repeat(size[0], axis=0).repeat(size[1], axis=1)
        expected = fine.reshape(size[0], height, size[1], width, 3).mean(axis=(1, 3))
        assert distance(bf.apply([Resize(size, "area")], pixels), expected) <= 1.01


def test_nearest_takes_the_pixel_under_each_centre():
    for seed, (height, width, *size) in enumerate(random_sizes(4)):
        pixels = noise(height, width, 3, seed, np.int64)
        # The middle of each block of a picture enlarged to a common multiple.
        ys = np.arange(height).repeat(2 * size[0])[height :: 2 * height]
        xs = np.arange(width).repeat(2 * size[1])[width :: 2 * width]
        assert np.array_equal(bf.apply([Resize(size, "nearest")], pixels), pixels[ys][:, xs])


def test_a_checkerboard_shrinks_to_grey():
    board = (np.indices((500, 500)).sum(axis=0) % 2 * 255).astype(np.uint8)[..., None]
    result = bf.apply([Resize(224)], board)
    assert distance(result, pillow_resize(board, 224, 224, FILTERS["bilinear"])) <= 1
    assert np.abs(result - 127.5).max() < 6


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "area"])
@pytest.mark.parametrize("size", [(3, 2), (50, 700), (1, 1)])
def test_flat_colour_stays_exactly_flat(interpolation, size):
    pixels = np.full((900, 2000, 3), (255, 1, 128), np.uint8)
    assert (bf.apply([Resize(size, interpolation)], pixels) == (255, 1, 128)).all()


@pytest.mark.parametrize(
    ("shape", "arguments", "expected"),
    [
        ((375, 500), (256,), (256, 341)),
        ((500, 333), (256,), (384, 256)),
        ((100, 100), ([30],), (30, 30)),
        ((100, 400), (50, "bilinear", 120), (30, 120)),
        ((100, 150), (50, "bilinear", 120), (50, 75)),
        ((2, 900), (10, "bilinear", 20), (1, 20)),
    ],
)
def test_short_side(shape, arguments, expected):
    assert bf.apply([Resize(*arguments)], noise(*shape)).shape == (*expected, 3)


def test_a_nan_spreads_no_further_than_the_filter():
    depth = np.ones((40, 40, 1), np.float32)
    depth[21, 21] = np.nan
    assert np.isnan(bf.apply([Resize(20)], depth)).sum() == 4
