import pickle

import numpy as np
import pytest
from support.detection import recorded

from batchfeed.detection import VOCMeanAP

NAMES = [
    "plain",
    "difficult",
    "duplicates",
    "empty_images",
    "strict_iou",
    "voc20",
    "absent_classes",
    "matching_rules",
    "quirk_recall_grid",
]
BOX, ELSEWHERE = [0, 0, 10, 10], [50, 50, 60, 60]


def arguments_of(case):
    parts = [(table[..., :4], table[..., 4], table[..., 5]) for table in (case.pred, case.gt)]
    return [*parts[0], *parts[1]]


def metric_of(case, points=11):
    classes = [f"class {label}" for label in range(case.num_class)]
    return VOCMeanAP(float(case.iou_thresh), points, classes, inclusive=True)


def assert_scores(metric, expected):
    result = metric.compute()
    np.testing.assert_allclose([*result.per_class, result.mean], expected, atol=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_scores_equal_gluoncvs(name):
    case = recorded("voc_map", name)
    for points, expected in ((11, case.ap_07), (None, case.ap_area)):
        metric = metric_of(case, points)
        metric.update(*arguments_of(case))
        assert_scores(metric, expected)


@pytest.mark.parametrize("name", ["difficult", "empty_images", "voc20"])
def test_lists_on_several_ranks_merge_to_the_same_scores(name):
    case = recorded("voc_map", name)
    ranks = [metric_of(case) for _ in range(4)]  # the last gets nothing
    for image, (pred, gt) in enumerate(zip(case.pred, case.gt, strict=True)):
        pred, gt = pred[pred[:, 4] >= 0], gt[gt[:, 4] >= 0]
        columns = [pred[:, :4], pred[:, 4:5], pred[:, 5:], gt[:, :4], gt[:, 4], gt[:, 5]]
        ranks[image % 3].update(*([column] for column in columns))
    for other in ranks[1:]:
        ranks[0].merge(pickle.loads(pickle.dumps(other)))
    assert_scores(ranks[0], case.ap_07)


def test_the_default_overlap_adds_no_pixel():
    # 4 x 10 of 10 x 10 is 0.4; as pixels, 5 x 11 of 11 x 11 is 0.45.
    for inclusive, expected in ((False, 0), (True, 1)):
        metric = VOCMeanAP(0.45, inclusive=inclusive)
        metric.update([[[0, 0, 4, 10]]], [[0]], [[1]], [[BOX]], [[0]])
        assert metric.compute().mean == expected


def test_a_recall_of_exactly_three_tenths_misses_its_level_as_in_published_scores():
    truths = [[20 * i, 0, 20 * i + 10, 10] for i in range(10)]
    metric = VOCMeanAP()
    metric.update([truths[:3]], [[0] * 3], [[1] * 3], [truths], [[0] * 10])
    assert metric.compute().mean == pytest.approx(3 / 11)


def test_equal_scores_keep_their_order():
    for boxes, expected in (([BOX, ELSEWHERE], 1), ([ELSEWHERE, BOX], 0.5)):
        metric = VOCMeanAP(points=None)
        metric.update([boxes], [[0, 0]], [[1, 1]], [[BOX]], [[0]])
        assert metric.compute().mean == expected


def test_images_that_only_pad_a_batch_do_not_count():
    metric = VOCMeanAP(points=None)
    metric.update([[BOX], []], [[0], []], [[1], []], [[BOX]] * 2, [[0]] * 2, valid=[True, False])
    assert metric.compute().mean == 1


def test_labels_of_samples_count_from_0_and_those_of_torchvision_from_1():
    truth = {"boxes": np.array([BOX, ELSEWHERE]), "labels": np.array([0, 1])}
    found = {"boxes": [ELSEWHERE], "labels": [1], "scores": [1.0]}
    metric = VOCMeanAP()
    metric.update([found], [truth | {"image": np.zeros((64, 64, 3), np.uint8)}])
    assert metric.compute().per_class.tolist() == [0, 1]
    with pytest.raises(ValueError, match="count their labels from 1, but these have a 0"):
        metric.update([found], [truth])


def test_the_table_and_reset():
    metric = VOCMeanAP(classes=["cat", "horse"])
    metric.update([[BOX]], [[1]], [[0.5]], [[BOX]], [[1]])
    assert str(metric.compute()) == "cat    nan\nhorse  1.0000\nmAP    1.0000"
    metric.reset()
    with pytest.raises(ValueError, match="nothing to score"):
        metric.compute()
    metric.update([[]], [[]], [[]], [[]], [[]])
    assert np.isnan(metric.compute().mean)


def test_the_callers_arrays_may_be_reused():
    arrays = [np.array(value) for value in ([[BOX]], [[0]], [[0.5]], [[BOX]], [[0]])]
    metric = VOCMeanAP()
    metric.update(*arrays)
    arrays[0][:] = ELSEWHERE
    assert metric.compute().mean == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[BOX]], [[2]], [[1]], [[BOX]], [[0]]), "labels has a 2, but the 2 classes"),
        (([[BOX]], [[0.9]], [[1]], [[BOX]], [[0]]), "labels must be whole numbers"),
        (([[BOX]], [[0]], [[np.nan]], [[BOX]], [[0]]), "scores must be finite"),
        (([[BOX]], [[0]], [[1]], [[BOX]] * 2, [[0]] * 2), "1 images, but true_boxes for 2"),
        (([[BOX]], [[0, 1]], [[1]], [[BOX]], [[0]]), r"labels\[0\] must be shaped \(1,\)"),
        ((np.array([BOX]), [0], [1], [BOX], [0]), r"must be shaped \(B, N, 4\)"),
    ],
)
def test_bad_batches(arguments, message):
    with pytest.raises(ValueError, match=message):
        VOCMeanAP(classes=["a", "b"]).update(*arguments)


def test_only_other_metrics_with_equal_settings_merge():
    metric = VOCMeanAP()
    with pytest.raises(ValueError, match=r"iou=0\.75 into one of 0\.5"):
        metric.merge(VOCMeanAP(0.75))
    with pytest.raises(ValueError, match="twice"):
        metric.merge(metric)


def test_targets_scored_against_themselves_may_differ_in_their_other_fields():
    plain = {"boxes": np.float32([[0, 0, 9, 9]]), "labels": np.array([1])}
    targets = [plain | {"crowd_boxes": plain["boxes"]}, plain]
    (metric := VOCMeanAP()).update(targets, targets)
    assert metric.compute().mean == 1
