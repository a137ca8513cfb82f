"""Every annotation agrees with the pixels, through any chain of geometry."""

import cv2
import numpy as np
import pytest
from support.images import distance, noise, scenery

import batchfeed as bf
from batchfeed import ops


def random_op(rng):
    size = rng.integers(90, 130, 2).tolist()
    options = [
        ops.Resize(size),
        ops.RandomResizedCrop(size, scale=(0.6, 1)),
        ops.RandomCrop(size, pad_if_needed=True),
        ops.Pad(rng.integers(0, 9, 4)),
        ops.Letterbox(size),
        ops.RandomShortestSize(range(90, 120), 140),
        ops.RandomHorizontalFlip(),
        ops.RandomVerticalFlip(),
        ops.RandomQuarterTurn(),
        ops.RandomAffine(180, (0.2, 0.2), (0.8, 1.2), (-10, 10, -10, 10), "bilinear"),
        ops.RandomRotation(180, "bicubic", expand=bool(rng.integers(2))),
        ops.RandomPerspective(0.3, p=1),
    ]
    return options[rng.integers(len(options))]


def painted(rng):
    """A rectangle as box, mask and instance, with a keypoint in a spot of the target."""
    x, y = rng.integers(10, 50, 2)
    box = [x, y, x + rng.integers(30, 50), y + rng.integers(30, 50)]
    mask = np.zeros((110, 120), np.uint8)
    mask[box[1] : box[3], box[0] : box[2]] = 1
    point = rng.uniform(35, 75, 2)
    rows, columns = np.indices(mask.shape) + 0.5
    spot = np.exp(-((columns - point[0]) ** 2 + (rows - point[1]) ** 2) / 8).astype(np.float32)
    return {"image": mask[..., None] * 255, "mask": mask, "masks": mask[None], "target": spot} | {
        "boxes": [box],
        "keypoints": [[[*point, 2]]],
    }


def test_boxes_and_keypoints_agree_with_the_pixels_after_random_chains():
    rng, box_errors, point_errors = np.random.default_rng(0), [], []
    for seed in range(400):
        result = bf.apply([random_op(rng) for _ in range(rng.integers(1, 5))], painted(rng), seed)
        inside = result["mask"] == 1
        assert set(np.unique(result["mask"])) <= {0, 1, 255}
        assert (inside != (result["image"][..., 0] > 127)).sum() <= 0.1 * inside.sum() + 20
        if inside.sum() < 50:
            continue
        assert np.array_equal(result["masks"][0], inside)
        ys, xs = np.nonzero(inside)
        box_errors.append(
            distance(result["boxes"][0], [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
        )
        spot, (x, y, visible) = result["target"], result["keypoints"][0, 0]
        assert (
            visible == 2 * (0 <= x <= spot.shape[1] and 0 <= y <= spot.shape[0])
            or spot.max() < 0.95
        )
        if visible and 8 < x < spot.shape[1] - 8 and 8 < y < spot.shape[0] - 8:
            rows, columns = np.indices(spot.shape) + 0.5
            point_errors.append(
                distance(
                    [x, y], np.array([(columns * spot).sum(), (rows * spot).sum()]) / spot.sum()
                )
            )
    assert len(box_errors) > 350 and len(point_errors) > 300
    # Sharp corners fall between pixel centres, and each nearest pass adds up to half a pixel.
    assert np.quantile(box_errors, 0.9) < 1 and max(box_errors) < 2
    assert max(point_errors) < 0.2


def test_two_turns_that_cancel_leave_the_box_as_it_was():
    sample = {"image": noise(100, 100), "boxes": [[40, 30, 60, 70]]}
    result = bf.apply([ops.RandomRotation((45, 45)), ops.RandomRotation((-45, -45))], sample)
    assert distance(result["boxes"], sample["boxes"]) < 1e-4


@pytest.mark.parametrize("turns", range(-1, 5))
def test_quarter_turns_are_rot90(turns):
    pixels = noise(5, 8)
    assert np.array_equal(bf.apply([ops.QuarterTurn(turns)], pixels), np.rot90(pixels, turns))
    chain = [ops.Resize((9, 7)), ops.QuarterTurn(turns), ops.Resize((4, 6))]
    expected = bf.apply(chain[2:], np.rot90(bf.apply(chain[:1], pixels), turns))
    assert np.array_equal(bf.apply(chain, pixels), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(
    ("interpolation", "flag"), [("bilinear", cv2.INTER_LINEAR), ("bicubic", cv2.INTER_CUBIC)]
)
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_borders_and_interpolations_match_opencv(dtype, interpolation, flag, mode):
    pixels = (scenery(50, 70) // 2 + 60).astype(dtype)
    op = ops.RandomAffine(
        (20, 20), scale=(0.4, 0.4), interpolation=interpolation, padding_mode=mode
    )
    padded = np.pad(pixels, [(100, 100), (100, 100), (0, 0)], mode)
    matrix = cv2.getRotationMatrix2D((134.5, 124.5), -20, 0.4)
    expected = cv2.warpAffine(padded, matrix, (270, 250), flags=flag)[100:-100, 100:-100]
    assert distance(bf.apply([op], pixels), expected) <= 4  # OpenCV 4 places pixels to 1/32


def test_letterbox():
    sample = {
        "image": noise(20, 40),
        "mask": np.ones((20, 40), np.uint8),
        "boxes": [[0, 0, 40, 20]],
    }
    result = bf.apply([ops.Letterbox(80, fill=114)], sample)
    assert result["boxes"].tolist() == [[0, 20, 80, 60]]
    assert (result["image"][:20] == 114).all() and (result["mask"][60:] == 255).all()
    corner = bf.apply([ops.Letterbox((30, 80), center=False, enlarge=False)], sample)
    assert np.array_equal(corner["image"], np.pad(sample["image"], [(0, 10), (0, 40), (0, 0)]))


def test_random_shortest_size():
    loader = bf.Loader(
        [noise(10, 30)] * 200,
        [ops.RandomShortestSize(range(4, 8), 19)],
        batch_size=200,
        keys=("image_size",),
    )
    assert np.unique(loader.peek()[0], axis=0).tolist() == [[4, 12], [5, 15], [6, 18], [6, 19]]


def test_flow_vectors_turn_mirror_and_scale():
    sample = {"flow": np.full((2, 4, 6, 2), (3, 1), np.float32)}
    for op, vector in [
        (ops.RandomHorizontalFlip(1), [-3, 1]),
        (ops.Resize((8, 2)), [1, 2]),
        (ops.QuarterTurn(), [1, -3]),
        (ops.CenterCrop(2), [3, 1]),
    ]:
        assert np.allclose(bf.apply([op], sample)["flow"], vector)
