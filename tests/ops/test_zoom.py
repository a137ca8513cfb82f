"""RandomAffine with a size of its own, alone and on a mosaic whose pixels are never made."""

import numpy as np
import pytest
from support.detection import batch_of

import batchfeed as bf
from batchfeed import ops


def ramps(height, width):
    """Each pixel holds the x and the y of its centre."""
    return np.stack(np.mgrid[:height, :width][::-1] + 0.5, axis=-1).astype(np.float32)


def sources_of(transform, height, width):
    """Where each output pixel's centre comes from."""
    points = np.dstack([ramps(height, width), np.ones((height, width))])
    points = points @ np.linalg.inv(transform.astype(float)).T
    return points[..., :2] / points[..., 2:]


@pytest.mark.parametrize("more", [{}, {"degrees": 30, "shear": 5}, {"perspective": 0.002}])
def test_the_middle_goes_to_the_middle_and_pixels_follow_the_transform(more):
    zoom = ops.RandomAffine(
        **more, translate=(0.1, 0.2), scale=(0.5, 1.5), interpolation="bilinear", size=(40, 60)
    )
    batch = batch_of([{"image": ramps(90, 120)}] * 64, [zoom], ("image", "transform"))
    middles = batch["transform"] @ [60, 45, 1]
    shifts = middles[:, :2] / middles[:, 2:] - (30, 20)
    assert (np.abs(shifts) <= (6.51, 8.51)).all()
    assert (np.ptp(shifts, axis=0) > (9, 13)).all()
    assert batch["transform"][:, 2, :2].any() == ("perspective" in more)
    for image, transform in zip(*batch.values(), strict=True):
        wanted = sources_of(transform, 40, 60)
        inside = ((wanted > 1) & (wanted < (119, 89))).all(axis=-1)
        np.testing.assert_allclose(image[inside], wanted[inside], atol=0.01)
        assert not image[((wanted < -1) | (wanted > (121, 91))).any(axis=-1)].any()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("border", ["constant", "reflect"])
def test_bytes_are_warped_as_floats_are(channels, border):
    image = np.random.default_rng(0).integers(0, 256, (200, 230, channels), np.uint8)
    warp = ops.RandomAffine(
        180, (0.5, 0.5), (0.3, 2), None, "bilinear", 99, size=(70, 150), padding_mode=border
    )
    results = [batch_of([{"image": i}] * 8, [warp])["image"] for i in (image, np.float32(image))]
    assert np.abs(results[0] - results[1]).max() <= 0.501


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    "after",
    [
        ops.RandomAffine(0, (0.3, 0.3), (0.3, 2), None, "bilinear", 7, size=50),
        ops.RandomAffine(40, (0.3, 0.3), (0.3, 2), None, "bilinear", 7, size=50),
        ops.Resize((20, 100)),
        [ops.QuarterTurn(), ops.Resize(60, "bicubic")],
        [ops.RandomCrop(60), ops.RandomHorizontalFlip(), ops.HSVJitter()],
    ],
)
def test_a_mosaic_that_is_read_in_place_equals_one_that_is_made(after, dtype):
    rng = np.random.default_rng(0)
    samples = [
        {"image": rng.integers(0, 256, (30 + 9 * n, 80 - 7 * n, 3)).astype(dtype)} for n in range(8)
    ]
    mosaic = ops.RandomApply(ops.Mosaic(100, (0, 1), (1, 2, 3)), 0.8)
    steps = [mosaic, ops.CenterCrop(100, fill=(1, 2, 3))]
    made = batch_of(samples, [*steps, lambda sample: sample, after])["image"]
    assert (batch_of(samples, [*steps, after])["image"] == made).all()


def test_a_perspective_cannot_be_negative():
    with pytest.raises(ValueError, match="perspective"):
        bf.ops.RandomAffine(perspective=-1)
