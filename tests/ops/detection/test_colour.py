import numpy as np
import pytest
from support.detection import batch_of

from batchfeed.ops import SSDColorJitter

NONE = {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}


def colours(colour, **options):
    samples = [{"image": np.full((1, 1, 3), colour, np.uint8)}] * 200
    images = batch_of(samples, [SSDColorJitter(**(NONE | options))])["image"]
    return [tuple(image[0, 0].tolist()) for image in images]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"brightness": (0.2, 0.2)}, (255, 151, 71)),
        ({"contrast": (0.5, 0.5)}, (110, 50, 10)),
        ({"saturation": (0, 0)}, (127, 127, 127)),
        ({"hue": (1 / 3, 1 / 3)}, (20, 220, 100)),
    ],
)
def test_each_change_comes_half_of_the_time(options, expected):
    changed = [colour for colour in colours((220, 100, 20), **options) if colour != (220, 100, 20)]
    assert 75 < len(changed) < 125
    np.testing.assert_allclose(changed, [expected] * len(changed), atol=1)


def test_contrast_comes_before_or_after_saturation():
    # Doubling clips red: the luma of (255, 0, 0) is 76, but twice that of (200, 0, 0) is 120.
    greys = {red for red, _, _ in colours((200, 0, 0), contrast=(2, 2), saturation=(0, 0), p=1)}
    assert sorted(greys) == pytest.approx([76, 120], abs=2)
