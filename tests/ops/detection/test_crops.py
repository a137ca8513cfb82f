import numpy as np
import pytest
from support.detection import batch_of, painted, plain_iou

import batchfeed as bf
from batchfeed.ops import RandomIoUCrop, RandomZoomOut

BOXES = [[10, 10, 40, 50], [50, 20, 78, 44]]
SAMPLE = painted((60, 80), BOXES)
KEYS = ("image", "boxes", "labels", "transform")


def outcomes(ops, sample=SAMPLE, count=200):
    """The image, boxes and labels of many draws, and each one's window in the original."""
    batch = batch_of([sample] * count, ops, KEYS, append=KEYS)
    for image, boxes, labels, transform in zip(*batch.values(), strict=True):
        left, top = -transform[:2, 2]
        yield image, boxes, labels, [left, top, left + image.shape[1], top + image.shape[0]]


def test_zooming_out_puts_the_image_anywhere_on_a_canvas():
    growth, places = [], []
    for image, boxes, _, (left, top, *_) in outcomes([RandomZoomOut((1, 2, 3), (1, 3), p=0.75)]):
        y, x = -int(top), -int(left)
        expected = np.full_like(image, (1, 2, 3))
        expected[y : y + 60, x : x + 80] = SAMPLE["image"]
        np.testing.assert_array_equal(image, expected)
        np.testing.assert_array_equal(boxes, np.add(BOXES, [x, y, x, y]))
        assert image.shape[0] / 60 == pytest.approx(image.shape[1] / 80, abs=1 / 60)
        growth.append(image.shape[0] / 60)
        places += [x / (image.shape[1] - 80)] if growth[-1] > 1.5 else []
    assert 35 < growth.count(1) < 70 and 2.9 < max(growth) < 3
    assert min(places) < 0.1 and max(places) > 0.9


def test_a_crop_keeps_the_boxes_whose_centre_it_holds():
    kept = set()
    for image, boxes, labels, window in outcomes([RandomIoUCrop()]):
        left, top, right, bottom = map(int, window)
        np.testing.assert_array_equal(image, SAMPLE["image"][top:bottom, left:right])
        centres = [(25, 30), (64, 32)]
        inside = [i for i, (x, y) in enumerate(centres) if left <= x < right and top <= y < bottom]
        assert labels.tolist() == inside
        clipped = np.clip(np.array(BOXES)[inside], window[:2] * 2, window[2:] * 2)
        np.testing.assert_array_equal(boxes, clipped - window[:2] * 2)
        assert 0.28**2 < (right - left) * (bottom - top) / (60 * 80) <= 1
        assert 0.47 < (right - left) / (bottom - top) / (80 / 60) < 2.1
        kept.add(tuple(inside))
    assert kept == {(0,), (1,), (0, 1)}


def test_the_overlap_binds_one_box_or_every_box():
    def overlaps(**options):
        crop = RandomIoUCrop(sampler_options=[0.15], trials=200, **options)
        return np.array([[plain_iou(w, box) for box in BOXES] for *_, w in outcomes([crop])])

    assert overlaps(every_box=True).min() >= 0.15
    assert overlaps().max(axis=1).min() >= 0.15 > overlaps().min()


def test_the_whole_image_is_one_of_the_offers_and_the_last_resort():
    def whole(options):
        crop = RandomIoUCrop(max_scale=0.9, sampler_options=options, every_box=True)
        return np.mean([window == [0, 0, 80, 60] for *_, window in outcomes([crop])])

    assert whole([0.99]) == 1 and whole([0]) == 0
    assert whole([0, 0.99, 1]) == pytest.approx(0.5, abs=0.1)


def test_images_without_objects_and_single_pixels_are_cropped_too():
    shapes = {image.shape for image, *_ in outcomes([RandomIoUCrop()], painted((60, 80), []), 20)}
    assert len(shapes) > 10
    assert bf.apply([RandomIoUCrop(0.3, 0.4, sampler_options=[0])], SAMPLE["image"]).shape[0] < 40
    assert bf.apply([RandomIoUCrop()], painted((1, 1), []))["image"].shape == (1, 1, 3)


def test_a_box_that_has_already_left_does_not_bind():
    crop = RandomIoUCrop(max_scale=0.9, sampler_options=[0.3], every_box=True)
    ops = [bf.ops.CenterCrop((60, 20)), crop]
    sample = painted((60, 80), [[0, 0, 9, 9], [32, 10, 48, 50]])
    assert all(len(image) < 60 or image.shape[1] < 20 for image, *_ in outcomes(ops, sample, 20))


def test_other_rows_do_not_change_a_rows_crop():
    samples = [SAMPLE, painted((30, 30), []), painted((50, 40), [[1, 1, 30, 30]])] * 3
    ops = [RandomZoomOut(), RandomIoUCrop()]
    together = batch_of(samples, ops, ["image"], append=["image"])["image"]
    for (alone,), image in zip(bf.Loader(samples, ops, keys=["image"]), together, strict=True):
        np.testing.assert_array_equal(alone[0], image)


def test_bad_arguments():
    with pytest.raises(ValueError, match="side_range must be at least 1"):
        RandomZoomOut(side_range=(0.5, 2))
    with pytest.raises(ValueError, match=r"min_scale must be at most 0\.2"):
        RandomIoUCrop(max_scale=0.2)
