import numpy as np
import pytest
from support.detection import random_boxes, recorded

from batchfeed.detection import Anchors, box_iou, decode_boxes, rpn_targets

SOUND = [
    "typical",
    "portrait",
    "crowded",
    "integer",
    "tiny",
    "tiny_and_large",
    "ties",
    "border",
    "equals_anchor",
    "duplicate_gt",
    "no_overlap",
    "padding_only",
    "other_settings",
]
MODELS = pytest.mark.parametrize("model", ["c4", "fpn"])


def case_of(model, name):
    case = recorded("rpn_targets", f"{model}_{name}")
    return case, getattr(Anchors, model)()(case.image_hw)


@MODELS
@pytest.mark.parametrize("name", SOUND)
def test_targets_equal_gluoncvs(model, name):
    case, anchors = case_of(model, name)
    positive, negative = case.thresholds
    options = {"positive_iou": positive, "negative_iou": negative, "stds": case.stds}
    arguments = (case.gt_boxes, anchors, case.image_hw)
    cls, box, mask = rpn_targets(*arguments, samples=None, keep_best=False, **options)
    assert cls.dtype == box.dtype == mask.dtype == np.float32
    np.testing.assert_array_equal(cls, case.cls_targets)
    np.testing.assert_array_equal(mask, case.box_masks)
    np.testing.assert_allclose(box, case.box_targets, atol=1e-5, rtol=1e-6)

    cls, box, mask = rpn_targets(*arguments, keep_best=False, rng=0, **options)
    assert [(cls == 1).sum(), (cls == 0).sum()] == case.counts_256.tolist()
    np.testing.assert_array_equal(cls[cls >= 0], case.cls_targets[cls >= 0])
    np.testing.assert_array_equal(mask, np.tile(cls[:, None] == 1, 4))
    np.testing.assert_allclose(box, case.box_targets * mask, atol=1e-5, rtol=1e-6)


@MODELS
def test_a_tiny_box_keeps_its_best_anchors(model):
    case, anchors = case_of(model, "tiny")
    assert not (case.cls_targets == 1).any()
    cls, box, _ = rpn_targets(case.gt_boxes, anchors, case.image_hw, samples=None)
    regressed = decode_boxes(box[cls == 1], anchors[cls == 1])
    assert (box_iou(case.gt_boxes, regressed).max(axis=1) > 0.99).all()
    np.testing.assert_array_equal(cls[cls != 1], case.cls_targets[cls != 1])


@MODELS
@pytest.mark.parametrize("keep_best", [True, False])
@pytest.mark.parametrize("name", ["quirk_no_overlap_plus_normal", "quirk_padding_plus_normal"])
def test_a_box_that_meets_no_anchor_changes_nothing(model, name, keep_best):
    case, anchors = case_of(model, name)
    alone = recorded("rpn_targets", f"{model}_duplicate_gt")  # the same first box, twice
    for boxes in (case.gt_boxes, case.gt_boxes[::-1]):
        cls, box, _ = rpn_targets(boxes, anchors, case.image_hw, samples=None, keep_best=keep_best)
        np.testing.assert_array_equal(cls, alone.cls_targets)
        np.testing.assert_allclose(box, alone.box_targets, atol=1e-5)


@MODELS
def test_all_is_ignored_if_no_anchor_fits_the_image(model):
    case, anchors = case_of(model, "quirk_no_inside_anchor")
    cls, box, mask = rpn_targets(case.gt_boxes, anchors, case.image_hw)
    assert (cls == -1).all() and not box.any() and not mask.any()


@pytest.mark.parametrize("nothing", [[], np.zeros((0, 4))])
def test_an_image_without_boxes_has_only_negatives(nothing):
    cls, _, mask = rpn_targets(nothing, Anchors.c4(), (300, 400))
    assert np.unique(cls, return_counts=True)[1].tolist() == [len(cls) - 256, 256]
    assert cls.max() == 0 and not mask.any()


@pytest.mark.parametrize("seed", range(8))
def test_any_list_of_anchors_follows_the_rules(seed):
    rng, size = np.random.default_rng(seed), (120, 150)
    anchors = Anchors.fpn()(size) if seed % 2 else random_boxes(rng, 999, (130, 160))
    boxes = np.rint(random_boxes(rng, 3 * seed + 1, size))
    inside = (anchors[:, :2] >= 0).all(axis=1) & (anchors[:, 2:] < size[::-1]).all(axis=1)
    ious = box_iou(anchors, boxes) * inside[:, None]
    best = ((ious + np.float32(2**-23) > ious.max(axis=0)) & (ious > 0)).any(axis=1)
    most = ious.max(axis=1)
    expected = np.select([best | (most >= 0.7), inside & (most < 0.3)], [1, 0], -1)
    np.testing.assert_array_equal(rpn_targets(boxes, anchors, size, samples=None).cls, expected)


def test_sampling_is_even_and_follows_the_generator():
    anchors = np.array([[0, 0, 10, 10]] * 10 + [[20, 20, 30, 30]] * 20)

    def sampled(rng):
        return rpn_targets(anchors[:1], anchors, (40, 40), samples=8, rng=rng).cls >= 0

    rng = np.random.default_rng(0)
    shares = np.mean([sampled(rng) for _ in range(1000)], axis=0)
    np.testing.assert_allclose(shares, [0.4] * 10 + [0.2] * 20, atol=0.055)
    assert (sampled(5) == sampled(5)).all() and (sampled(5) != sampled(6)).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"negative_iou": 0.8}, "negative_iou must be at most 0.7"),
        ({"samples": 0}, "samples must be at least 1"),
        ({"stds": (1, 1)}, "stds must have 1 or 4 values"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        rpn_targets([], Anchors.c4(), (64, 64), **options)
