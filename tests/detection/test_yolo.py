import numpy as np
import pytest
from support.detection import recorded

from batchfeed.detection import YOLO3_ANCHORS, yolo_targets

FIELDS = ("objectness", "center_targets", "scale_targets", "weights", "class_targets")


def cases(*names):
    return [(size, name) for size in ("416x416", "320x256") for name in names]


def run(size, name):
    case = recorded("yolo3", f"train_{size}_{name}")
    mixing = getattr(case, "mix_ratio", None)
    return case, yolo_targets(case.gt_boxes, case.gt_ids, case.image_hw, 20, objectness=mixing)


def assert_equal_at(slots, targets, case):
    for ours, name in zip(targets, FIELDS, strict=False):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours[slots], getattr(case, name)[slots], atol=1e-5, err_msg=name)


def decoded(targets, size):
    """The box that each slot's targets stand for."""
    table = np.array(
        [
            (column, row, stride, *anchor)
            for stride, anchors in zip((32, 16, 8), YOLO3_ANCHORS, strict=True)
            for row in range(size[0] // stride)
            for column in range(size[1] // stride)
            for anchor in anchors
        ]
    )
    centres = (table[:, :2] + targets.center) * table[:, 2:3]
    sides = np.exp(targets.scale) * table[:, 3:]
    return np.hstack([centres - sides / 2, centres + sides / 2])


@pytest.mark.parametrize(
    ("size", "name"), [*cases("padded", "edges", "mixup"), ("320x256", "mixed")]
)
def test_targets_equal_gluoncvs(size, name):
    case, targets = run(size, name)
    np.testing.assert_array_equal(case.anchors, YOLO3_ANCHORS)
    assert_equal_at(slice(None), targets, case)
    np.testing.assert_array_equal(targets.slots < 0, case.gt_ids < 0)


@pytest.mark.parametrize(
    ("size", "name"), [*cases("collision", "quirk_negative_coordinate"), ("416x416", "mixed")]
)
def test_no_box_is_lost_to_a_collision_or_a_negative_coordinate(size, name):
    case, targets = run(size, name)
    theirs = case.objectness[:, 0] > 0
    assert theirs.sum() < len(case.gt_boxes) == targets.objectness.sum()
    assert_equal_at(theirs, targets, case)
    boxes = decoded(targets, case.image_hw)[targets.slots]
    np.testing.assert_allclose(boxes, case.gt_boxes, atol=1e-3)
    np.testing.assert_array_equal(targets.cls[targets.slots], np.eye(20)[case.gt_ids.astype(int)])


def test_boxes_without_a_slot_are_marked():
    boxes = [[10, 10, 30, 30]] * 10 + [[70, 0, 90, 20], [5, 5, 5, 9]]
    targets = yolo_targets(boxes, [0] * 12, (64, 64), 1)
    assert np.flatnonzero(targets.slots < 0).tolist() == [0, 10, 11]
    assert targets.objectness.sum() == 9


def test_a_centre_on_the_far_edge_lies_in_the_last_cell():
    targets = yolo_targets([[59, 58, 69, 70]], [0], (64, 64), 1)
    assert targets.slots.tolist() == [3 * (4 + 16 + 64) - 3]
    assert targets.center[targets.slots].tolist() == [[1, 1]]


def test_no_boxes_and_other_heads():
    targets = yolo_targets([], [], (64, 96), 2, anchors=[[(9, 9), (30, 20)]], strides=[16])
    assert targets.cls.shape == (4 * 6 * 2, 2) and (targets.cls == -1).all()
    assert not targets.objectness.any()


def test_bad_arguments():
    with pytest.raises(ValueError, match="labels has a 2, but the 2 classes"):
        yolo_targets([[0, 0, 5, 5]], [2], 64, 2)
    with pytest.raises(ValueError, match="a list for each stride, must have 2 values"):
        yolo_targets([], [], 64, 2, strides=(32, 16))
