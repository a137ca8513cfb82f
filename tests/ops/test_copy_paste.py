"""Each object is painted in a level of its own, and must be found where its mask says."""

import numpy as np
import pytest
from support.detection import batch_of
from support.painted import painted_set, pixels_of

import batchfeed as bf
from batchfeed import ops

ALL = ops.CopyPaste(1, share=(1, 1))


def sample(rectangles, first=1, size=(20, 24), **more):
    """Objects that do not overlap. A label is its object's level; each lacks a corner pixel."""
    masks = np.zeros((len(rectangles), *size), bool)
    for mask, (left, top, right, bottom) in zip(masks, rectangles, strict=True):
        mask[top:bottom, left:right], mask[top, left] = True, False
    labels = first + np.arange(len(masks))
    levels = (masks * labels[:, None, None]).sum(axis=0).astype(np.uint8)
    boxes = np.array(rectangles, np.float32).reshape(-1, 4)
    return dict(image=np.dstack([levels] * 3), boxes=boxes, labels=labels, masks=masks, **more)


def scattered(count):
    rng = np.random.default_rng(0)
    cells = np.array([(0, 0), (12, 0), (0, 10), (12, 10)])
    for row in range(count):
        corners = cells + rng.integers(0, 4, (4, 2))
        rectangles = np.hstack([corners, corners + rng.integers(2, 8, (4, 2))])
        yield sample(rectangles[: row % 5].tolist(), 4 * row + 1, (20, 24 - row % 3))


def rows_of(samples, steps, **options):
    (rows,) = bf.Loader(samples, steps, batch_size=len(samples), collate=list, **options)
    return rows


def hull(mask):
    y, x = mask.nonzero()
    return [x.min(), y.min(), x.max() + 1, y.max() + 1]


def test_masks_boxes_and_labels_describe_the_pixels():
    samples = list(scattered(48))
    changed = 0
    for before, after in zip(samples, rows_of(samples, [ops.CopyPaste()]), strict=True):
        levels = after["image"][..., 0]
        assert sorted(after["labels"]) == sorted({*levels.ravel()} - {0})
        for label, mask, box in zip(after["labels"], after["masks"], after["boxes"], strict=True):
            assert (mask == (levels == label)).all()
            assert box.tolist() == hull(mask)
        changed += (before["image"] != after["image"]).any()
    assert 10 < changed < 30


def test_what_is_covered_shrinks_or_goes_with_all_that_belongs_to_it():
    points = np.array([[[3, 3, 2], [9, 3, 2]], [[3, 9, 2], [3, 9, 0]], [[20, 15, 2], [0, 0, 0]]])
    own = sample(
        [(1, 1, 11, 5), (2, 8, 5, 11), (18, 12, 22, 18)],
        keypoints=points,
        relations=np.array([[0, 7, 1], [0, 8, 2]]),
        mask=np.full((20, 24), 3, np.uint8),
        target=np.full((20, 24), 2.5, np.float32),
    )
    other = sample(
        [(0, 0, 6, 12)],
        9,
        keypoints=points[:1],
        relations=np.array([[0, 5, 0]]),
        mask=np.full((20, 24), 4, np.uint8),
        target=np.zeros((20, 24), np.float32),
    )
    result = rows_of([own, other], [ALL])[0]
    assert result["labels"].tolist() == [1, 3, 9]
    assert result["boxes"].tolist() == [[6, 1, 11, 5], [18, 12, 22, 18], [0, 0, 6, 12]]
    assert result["keypoints"][..., 2].tolist() == [[1, 2], [2, 0], [2, 2]]
    assert result["relations"].tolist() == [[0, 8, 1], [2, 5, 2]]
    assert (result["mask"] == np.where(other["masks"][0], 4, 3)).all()
    assert (result["target"] == np.where(other["masks"][0], 0, 2.5)).all()
    strict = rows_of([own, other], [ALL, ops.FilterBoxes(min_visibility=0.6)])[0]
    assert strict["labels"].tolist() == [3, 9]


def test_any_number_of_objects_is_as_likely_and_no_crowd_is_pasted():
    rectangles = [(4 * n, 0, 4 * n + 3, 3) for n in range(5)]
    full = sample(rectangles, crowd=np.arange(5) == 2)
    samples = [sample([], crowd=np.zeros(0, bool))] * 400 + [full] * 400
    labels = batch_of(samples, [ops.CopyPaste(1)], ("labels",))["labels"][:400]
    np.testing.assert_allclose(np.bincount((labels > 0).sum(axis=1)), [0, *[100] * 4], atol=30)
    np.testing.assert_allclose(np.bincount(labels[labels > 0])[[1, 2, 4, 5]], 250, atol=35)
    assert 3 not in labels


def test_it_is_the_same_on_any_number_of_ranks():
    samples, steps = list(scattered(6)), [ops.CopyPaste(0.8)]
    whole = rows_of(samples, steps)
    for rank in range(2):
        (part,) = bf.Loader(samples, steps, batch_size=3, collate=list, shard=(rank, 2))
        for one, other in zip(part, whole[rank::2], strict=True):
            assert all(np.array_equal(one[name], other[name]) for name in other)


def test_masks_of_polygons_follow_a_later_turn(tmp_path):
    source = bf.open(painted_set(tmp_path, "segment", sizes=((96, 128),)), split="train")
    steps = [ops.RandomRotation(180), ALL, ops.RandomRotation(45), ops.FilterBoxes(min_area=30)]
    batch = batch_of(source, steps, ("image", "labels", "boxes", "masks"))
    for image, labels, boxes, masks in zip(*batch.values(), strict=True):
        assert (masks.sum(axis=0) > 1).sum() < 0.03 * masks.sum()
        for label, box, mask in zip(labels[labels >= 0], boxes, masks > 0, strict=False):
            assert (mask & ~pixels_of(image, label)).sum() < 0.5 * (box[2:] - box[:2]).sum() + 9
            assert (np.subtract(hull(mask), box) * [1, 1, -1, -1] > -0.51).all()


def test_samples_without_masks_are_refused_unless_that_is_allowed():
    samples = [{n: v for n, v in one.items() if n != "masks"} for one in scattered(3)]
    with pytest.raises(ValueError, match=r"CopyPaste: .*masks=True"):
        rows_of(samples, [ALL])
    for before, after in zip(
        samples, rows_of(samples, [ops.CopyPaste(1, if_masks=True)]), strict=True
    ):
        assert (before["image"] == after["image"]).all()


def test_keys_do_not_make_it_paste_by_masks_that_nobody_asked_for(tmp_path):
    source = bf.open(painted_set(tmp_path, "segment", count=4), split="train")
    recipe = bf.recipes.lsj_train(32, copy_paste=1)
    plain = batch_of(source, recipe)["image"]
    assert (batch_of(source, recipe, ("image",))["image"] == plain).all()
    assert (batch_of(source, recipe, ("image", "masks"))["image"] != plain).any()
