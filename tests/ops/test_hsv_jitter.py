"""HSVJitter beside Python's colorsys."""

import colorsys

import numpy as np
import pytest

import batchfeed as bf
from batchfeed import ops

NOISE = np.random.default_rng(0).integers(0, 256, (9, 150, 3), np.uint8)
NOISE[0, :8] = np.indices((2, 2, 2)).reshape(3, 8).T * 255
NOISE[1, :, :] = NOISE[1, :, :1]
NOISE[2] //= 64


def exactly(hue, saturation, value):
    return ops.HSVJitter((hue, hue), (saturation, saturation), (value, value))


def expected(image, hue, saturation, value):
    def change(rgb):
        h, s, v = colorsys.rgb_to_hsv(*rgb)
        return colorsys.hsv_to_rgb((h + hue) % 1, min(s * saturation, 1), min(v * value, 1))

    return np.reshape([change(rgb) for rgb in image.reshape(-1, 3).tolist()], image.shape)


@pytest.mark.parametrize(
    "gains",
    [(0.015, 1.7, 1.4), (-0.015, 0.3, 0.6), (0.5, 1, 1), (-0.3, 0, 2), (0.2, 2, 0), (0.1, 5, 5)],
)
def test_bytes_and_floats_change_as_in_hsv(gains):
    wanted = expected(NOISE / 255, *gains)
    assert np.abs(bf.apply(exactly(*gains), NOISE) - 255 * wanted).max() < 0.75
    floats = bf.apply(exactly(*gains), (NOISE / 255).astype(np.float32))
    np.testing.assert_allclose(floats, wanted, atol=1e-5)


def test_gains_of_one_change_nothing_and_grey_images_take_the_value():
    assert (bf.apply(exactly(0, 1, 1), NOISE) == NOISE).all()
    grey = NOISE[..., :1]
    assert (bf.apply(exactly(0.2, 0.5, 2), grey) == np.minimum(2 * grey.astype(int), 255)).all()


@pytest.mark.parametrize(
    "after",
    [
        ops.Normalize(0.5, 0.2),
        ops.Normalize(layout="HWC", dtype="float16"),
        bf.recipes.yolo_eval(dtype="uint8")[-1],
        ops.RandomHorizontalFlip(1),
        ops.QuarterTurn(),
        ops.Pad(2, 100),
        ops.Resize((7, 40)),
        exactly(0.1, 0.5, 1.2),
    ],
)
def test_fusing_it_with_the_next_op_changes_no_value(after):
    jitter = exactly(0.01, 1.3, 0.8)
    assert (bf.apply([jitter, after], NOISE) == bf.apply(after, bf.apply(jitter, NOISE))).all()


def test_the_default_ranges_are_yolos():
    colour = np.array(colorsys.hsv_to_rgb(0.4, 0.5, 0.6), np.float32).reshape(1, 1, 1, 3)
    source = bf.sources.Arrays(image=colour.repeat(2000, axis=0))
    (batch,) = bf.Loader(source, [ops.HSVJitter()], batch_size=2000)
    h, s, v = np.array([colorsys.rgb_to_hsv(*rgb) for rgb in batch["image"][:, 0, 0].tolist()]).T
    for units in ((h - 0.4) / 0.015, (s / 0.5 - 1) / 0.7, (v / 0.6 - 1) / 0.4):
        np.testing.assert_allclose(np.sort(units), np.linspace(-1, 1, 2000), atol=0.08)
