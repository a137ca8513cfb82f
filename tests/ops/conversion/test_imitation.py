"""The instructions that give Pillow's numbers, against Pillow. These need no framework."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from support.images import scenery

import batchfeed as bf
from batchfeed.ops.conversion import Form
from batchfeed.ops.conversion.imitation import ChannelsFirst, imitated
from batchfeed.ops.conversion.recolouring import Recolour

PHOTO = Image.fromarray(scenery(45, 67) // 2 + 30)


def distance(op, image, expected):
    ours = bf.apply(imitated(op, Form()), np.atleast_3d(image))
    return np.abs(ours - np.atleast_3d(expected).astype(int)).mean()


@pytest.mark.parametrize("size", [(67, 45), (1, 200), (600, 500)])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_warps(name, mode, size):
    image = PHOTO.convert(mode).resize(size)
    expected = image.rotate(33, Image.Resampling[name.upper()], fillcolor="white")
    assert distance(bf.ops.RandomRotation((33, 33), name, fill=255), image, expected) < 0.1


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (Recolour("linear", (1.37, 0, True)), ImageEnhance.Brightness(PHOTO).enhance(1.37)),
        (Recolour("contrast", (1.37, False, True)), ImageEnhance.Contrast(PHOTO).enhance(1.37)),
        (Recolour("saturation", (0.63,)), ImageEnhance.Color(PHOTO).enhance(0.63)),
        (Recolour("sharpness", (1.37,)), ImageEnhance.Sharpness(PHOTO).enhance(1.37)),
        (Recolour("autocontrast"), ImageOps.autocontrast(PHOTO)),
    ],
)
def test_bytes_are_rounded_down(op, expected):
    assert distance(op, PHOTO, expected) < 0.25  # rounding to the nearest would give 0.5


@pytest.mark.parametrize("channels", [1, 3])
def test_bytes_with_their_channels_first(channels):
    images = [scenery(9, 37)[..., :channels], scenery(5, 70)[..., :channels]]
    ops = [bf.ops.Resize(5, "nearest")]
    with (
        bf.Loader(images, [*ops, ChannelsFirst()], batch_size=2) as planar,
        bf.Loader(images, ops, batch_size=2) as plain,
    ):
        assert planar.peek()["image"].dtype == np.uint8
        assert (planar.peek()["image"] == plain.peek()["image"].transpose(0, 3, 1, 2)).all()
