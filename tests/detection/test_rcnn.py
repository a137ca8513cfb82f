import numpy as np
import pytest
from support.detection import plain_iou, recorded

from batchfeed.detection import rcnn_targets, sample_rois

CASES = pytest.mark.parametrize(
    "name", ["many_positives", "few_positives", "batch_padded", "few_proposals"]
)


@CASES
def test_targets_equal_gluoncvs(name):
    case = recorded("rcnn_targets", name)
    arguments = (case.rois, case.samples, case.matches, case.gt_boxes, case.gt_labels)
    cls, box, mask = rcnn_targets(*arguments, int(case.num_class))
    np.testing.assert_array_equal(cls, case.cls_targets)
    np.testing.assert_array_equal(mask, case.dense_box_masks)
    np.testing.assert_allclose(box, case.dense_box_targets, atol=1e-4)

    cls, box, mask = rcnn_targets(*(array[0] for array in arguments))
    np.testing.assert_array_equal(cls, case.cls_targets[0])
    np.testing.assert_array_equal(mask, case.dense_box_masks[0].max(axis=1))
    np.testing.assert_allclose(box, case.dense_box_targets[0, :, 0], atol=1e-4)


@CASES
def test_sampled_regions_are_distinct_candidates_in_their_quotas(name):
    case = recorded("rcnn_targets", name)
    sampled = sample_rois(case.proposals, case.gt_boxes, scores=case.scores, rng=0)
    for image, (rois, signs, matches) in enumerate(zip(*sampled, strict=True)):
        truths = case.gt_boxes[image].tolist()
        regions = [*case.proposals[image][case.scores[image, :, 0] >= 0].tolist(), *truths]
        ious = {tuple(r): [plain_iou(r, t) for t in truths] for r in regions if plain_iou(r, r)}
        available = sum(max(values) >= 0.5 for values in ious.values())
        positives = min(available, 32)
        negatives = min(len(ious) - available, 128 - positives)
        unfilled = 128 - positives - negatives
        assert signs.tolist() == [1] * positives + [-1] * negatives + [0] * unfilled
        chosen = list(map(tuple, rois[signs != 0].tolist()))
        assert len(set(chosen)) == len(chosen)
        expected = [np.argmax(ious[r]) if max(ious[r]) >= 0.5 else -1 for r in chosen]
        assert matches.tolist() == expected + [-1] * unfilled


def test_few_positives_are_not_drawn_twice():
    case = recorded("rcnn_targets", "few_positives")
    assert len(np.unique(case.rois[0], axis=0)) < 128  # GluonCV's
    assert len(np.unique(sample_rois(case.proposals[0], case.gt_boxes[0]).rois, axis=0)) == 128


def test_few_negatives_do_not_raise_the_number_of_positives():
    boxes = [[-1] * 4, [0, 0, 100, 100]]
    proposals = [[0, 0, 100, 60 + i] for i in range(20)] + [[200, 200, 210, 210]]
    sampled = sample_rois(proposals, boxes, samples=8)
    assert sampled.signs.tolist() == [1, 1, -1, 0, 0, 0, 0, 0]
    assert (sampled.rois[3:] == -1).all()
    cls, _, mask = rcnn_targets(*sampled, boxes, [-1, 4], 5)
    assert cls.tolist() == [5, 5, 0, -1, -1, -1, -1, -1]
    assert mask.sum() == mask[:2, 4].sum() == 8


def test_an_image_without_boxes_has_only_background():
    sampled = sample_rois([[0, 0, 5, 5], [1, 1, 9, 9]], [], samples=3)
    assert rcnn_targets(*sampled, [], [], 2).cls.tolist() == [0, 0, -1]


def test_a_seed_repeats_the_choice():
    case = recorded("rcnn_targets", "many_positives")
    first, again, other = (
        sample_rois(case.proposals, case.gt_boxes, rng=s).rois for s in (1, 1, 2)
    )
    assert (first == again).all() and (first != other).any()


def test_bad_arguments():
    box = [[0, 0, 5, 5]]
    with pytest.raises(ValueError, match=r"not \(1, 1, 4\) and \(1, 4\)"):
        sample_rois([box], box)
    with pytest.raises(ValueError, match="no row of boxes"):
        rcnn_targets(box, [1], [1], box, [0])
    with pytest.raises(ValueError, match="labels has a 3, but the 3 classes"):
        rcnn_targets(box, [1], [0], box, [3], 3)
