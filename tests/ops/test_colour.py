import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance
from support.images import distance, noise, scenery

import batchfeed as bf
from batchfeed import ops


def many(chain, sample, count=400):
    return bf.Loader([sample] * count, chain, batch_size=count, workers=0).peek()["image"]


def test_hue_is_circular():
    red = np.array([[[255, 0, 0]]], np.uint8)
    assert bf.apply([ops.HueSaturationValue((-18, -18))], red).tolist() == [[[255, 0, 153]]]
    assert bf.apply([ops.ColorJitter(hue=(-0.1, -0.1))], red).tolist() == [[[255, 0, 153]]]
    assert np.array_equal(
        bf.apply([ops.HueSaturationValue((180, 180))], noise(50, 50)), noise(50, 50)
    )


@pytest.mark.parametrize("shifts", [(50, 5, -15), (-33, -40, 60), (0, 90, 0)])
def test_hsv_shifts_match_opencv_in_floats(shifts):
    pixels = noise(40, 50)
    hue, saturation, value = cv2.split(cv2.cvtColor(pixels / np.float32(255), cv2.COLOR_RGB2HSV))
    shifted = [
        (hue + 2 * shifts[0]) % 360,
        (saturation + shifts[1] / 255).clip(0, 1),
        (value + shifts[2] / 255).clip(0, 1),
    ]
    expected = cv2.cvtColor(cv2.merge(shifted), cv2.COLOR_HSV2RGB)
    op = ops.HueSaturationValue(*((shift, shift) for shift in shifts))
    assert distance(bf.apply([op], pixels), expected * 255) < 0.51
    assert distance(bf.apply([op], pixels.astype(np.uint16) * 257), expected * 65535) < 2


@pytest.mark.parametrize(
    ("name", "enhancer"),
    [("brightness", "Brightness"), ("contrast", "Contrast"), ("saturation", "Color")],
)
@pytest.mark.parametrize("factor", [0, 0.6, 1.5])
def test_jitter_matches_pillow(name, enhancer, factor):
    pixels = scenery(30, 40)
    expected = getattr(ImageEnhance, enhancer)(Image.fromarray(pixels)).enhance(factor)
    assert distance(bf.apply([ops.ColorJitter(**{name: (factor, factor)})], pixels), expected) <= 2


def test_jitter_takes_either_order():
    ramp = np.uint8([[[40], [200]]])
    results = many([ops.ColorJitter((2, 2), (0, 0))], ramp)[:, 0, 0, 0]
    assert np.unique(results).tolist() == [168, 240]  # the mean of 80 and 255; twice 120
    assert (results == 240).mean() == pytest.approx(0.5, abs=0.08)


def test_colour_needs_three_channels_or_one():
    with pytest.raises(bf.SampleError, match="4 channels, but colour has 3"):
        bf.apply([ops.ColorJitter(hue=0.1)], noise(2, 2, 4))
    assert np.array_equal(
        bf.apply([ops.ColorJitter(hue=0.3, saturation=0.5)], noise(4, 4, 1)), noise(4, 4, 1)
    )


@pytest.mark.parametrize("shape", [(30, 40, 3), (3, 2, 1), (20, 20, 5)])
def test_blur_matches_opencv(shape):
    pixels = noise(*shape)
    expected = cv2.GaussianBlur(pixels.astype(np.float32), (9, 5), 1.5).reshape(shape)
    assert distance(bf.apply([ops.GaussianBlur((9, 5), 1.5)], pixels), expected) <= 1.01


def test_noise_is_normal_and_independent():
    clips = bf.Loader(
        [{"video": np.full((2, 100, 100, 3), 0.5, np.float32)}] * 2,
        [ops.GaussianNoise(0.1, 0.2, clip=False)],
        batch_size=2,
    )
    values = (clips.peek()["video"].reshape(4, -1) - 0.6) / 0.2
    assert np.quantile(values, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]) == pytest.approx(
        [-2, -1, 0, 1, 2], abs=0.03
    )
    assert distance(np.corrcoef([*values[:, 1:], values[0, :-1]]), np.eye(5)) < 0.03
    bytes_ = bf.apply([ops.GaussianNoise(sigma=0.1)], np.full((100, 100, 3), 250, np.uint8))
    assert bytes_.min() > 130 and (bytes_ == 255).mean() == pytest.approx(0.43, abs=0.02)


def test_solarize_and_grey_have_their_probability():
    colour = np.uint8([[[200, 100, 99]]])
    solarized = many([ops.RandomSolarize(100, p=0.25)], colour)[:, 0, 0]
    assert np.unique(solarized, axis=0).tolist() == [[55, 155, 99], [200, 100, 99]]
    assert (solarized[:, 0] == 55).mean() == pytest.approx(0.25, abs=0.07)
    grey = many([ops.RandomGrayscale(0.7)], colour)[:, 0, 0]
    assert (grey == 130).all(axis=1).mean() == pytest.approx(0.7, abs=0.07)


@pytest.mark.parametrize("between", [[], [dict.copy]])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_erasing_after_normalize_paints_one_rectangle_with_that_very_value(between, dtype):
    pixels, normalize = noise(40, 50), ops.Normalize(-1, 0.3, dtype=dtype)
    plain = bf.apply([normalize], pixels)
    images = many([normalize, *between, ops.RandomErasing(0.75, scale=(0.1, 0.2))], pixels)
    assert images.dtype == dtype
    erased = (images == 0).all(axis=1)
    assert np.array_equal(images, np.where(erased[:, None], 0, plain))
    areas = erased.sum(axis=(1, 2))
    assert np.array_equal(areas, erased.any(axis=1).sum(axis=1) * erased.any(axis=2).sum(axis=1))
    assert (areas > 0).mean() == pytest.approx(0.75, abs=0.07)
    assert areas[areas > 0].min() / 2000 > 0.09 and areas.max() / 2000 < 0.22


def test_erasing_with_a_colour_or_noise():
    black = np.zeros((60, 60, 3), np.uint8)
    painted = bf.apply([ops.RandomErasing(1, value=(1, 2, 3))], black)
    assert np.unique(painted.reshape(-1, 3), axis=0).tolist() == [[0, 0, 0], [1, 2, 3]]
    noisy = many([ops.Normalize(), ops.RandomErasing(1, value="random")], black, 20)
    assert noisy[noisy != 0].std() == pytest.approx(1, abs=0.03)
    assert len(np.unique(many([ops.RandomErasing(1, value="random")], black, 20))) == 256


def test_box_overlay_brightens_the_union_once():
    pixels = noise(20, 30)
    expected = pixels.astype(int)
    covered = np.zeros((20, 30), bool)
    covered[2:10, 4:12] = covered[5:20, 10:14] = True
    expected[covered] += 150
    samples = [
        {"image": pixels, "boxes": boxes} for boxes in ([[4, 2, 12, 10], [9.6, 5.2, 13.9, 99]], [])
    ]
    (images,) = bf.Loader(samples, [ops.BoxOverlay()], batch_size=2, keys=("image",)).peek()
    assert np.array_equal(images, [expected.clip(0, 255), pixels])
