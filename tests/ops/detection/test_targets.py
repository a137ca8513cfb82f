import numpy as np
import pytest
from support.detection import batch_of, painted, recorded
from support.streams import frozen

import batchfeed as bf
from batchfeed.collate import Pad
from batchfeed.detection import Anchors, rpn_targets
from batchfeed.ops import Normalize, RPNTargets, YOLOTargets

RPN = ("rpn_cls", "rpn_box", "rpn_mask")
SAMPLES = [
    painted((100, 150), [[10, 10, 60, 70], [70, 20, 140, 90]]),
    painted((170, 90), [[20, 100, 70, 160]]),
    painted((90, 90), []),
]
PADDED = {"image": Pad()}


@pytest.mark.parametrize("name", ["c4_b1_s1", "c4_b3_s1", "c4_b4_s2", "fpn_b2_s1", "fpn_b4_s2"])
def test_batches_equal_gluoncvs(name):
    case = vars(recorded("frcnn_batchify", name))
    model, count, splits = name[:-6], int(name[-4]), int(name[-1])
    # GluonCV gives each device consecutive samples; splits take turns.
    samples = [
        {
            "image": case[f"in{i}_image"].transpose(1, 2, 0),
            "boxes": case[f"in{i}_label"][:, :4],
            "labels": case[f"in{i}_label"][:, 4].astype(int),
        }
        for i in np.arange(count).reshape(splits, -1).T.ravel()
    ]
    ops = [Normalize(), RPNTargets(getattr(Anchors, model)(), samples=None, keep_best=False)]
    (step,) = bf.Loader(samples, ops, batch_size=count, splits=splits, collate=PADDED)
    for i, batch in enumerate(step):
        np.testing.assert_allclose(batch["image"], case[f"out{i}_image"], atol=1e-6)
        np.testing.assert_array_equal(batch["boxes"], case[f"out{i}_label"][..., :4])
        np.testing.assert_array_equal(batch["labels"], case[f"out{i}_label"][..., 4])
        for ours, theirs in zip(RPN, ("cls_targets", "box_targets", "box_masks"), strict=True):
            np.testing.assert_allclose(batch[ours], case[f"out{i}_{theirs}"], atol=1e-5)


@pytest.mark.parametrize("anchors", [Anchors.c4(), Anchors.fpn()])
def test_padding_moves_the_sampled_anchors_but_does_not_change_them(anchors):
    ops, keys = [RPNTargets(anchors, samples=16)], ("image", *RPN)
    padded = batch_of(SAMPLES, ops, keys, collate={"image": Pad(multiple=64)})
    own = batch_of(SAMPLES, ops, keys, append=["image"])
    assert padded["image"].shape == (3, 192, 192, 3) and isinstance(own["rpn_cls"], list)
    for row, sample in enumerate(SAMPLES):
        used = [padded["rpn_cls"][row] >= 0, own["rpn_cls"][row] >= 0]
        assert used[0].sum() == 16
        mine = anchors(sample["image"].shape[:2])
        np.testing.assert_array_equal(anchors((192, 192))[used[0]], mine[used[1]])
        every = rpn_targets(sample["boxes"], mine, sample["image"].shape[:2], samples=None)
        for name, expected in zip(RPN, every, strict=True):
            np.testing.assert_array_equal(padded[name][row][used[0]], expected[used[1]])
            np.testing.assert_array_equal(own[name][row][used[1]], expected[used[1]])


def test_a_row_is_sampled_alike_on_any_rank_and_anew_each_epoch():
    def rows(**options):
        loader = bf.Loader(
            SAMPLES[:1] * 4, [RPNTargets(Anchors.fpn())], keys=["rpn_cls"], **options
        )
        return [row.tobytes() for (batch,) in loader for row in batch]

    whole = rows(batch_size=4, epochs=2)
    assert len(set(whole)) == 8
    assert rows(batch_size=2, epochs=2, shard=(1, 2)) == whole[1::2]


def test_targets_see_only_the_boxes_that_are_delivered():
    sample = painted((100, 100), [[10, 10, 60, 60], [80, 80, 80.5, 90]]) | {"crowd": [1, 0]}
    ops = [bf.ops.Resize(100), RPNTargets(Anchors.c4())]
    assert batch_of([sample], ops, ["rpn_cls"])["rpn_cls"].max() == 1
    ops.insert(1, bf.ops.FilterBoxes(crowd=False))
    assert batch_of([sample], ops, ["rpn_cls"])["rpn_cls"].max() == 0


def test_yolo_targets_of_a_batch_equal_gluoncvs():
    cases = [recorded("yolo3", f"train_320x256_{name}") for name in ("mixed", "edges", "mixup")]
    samples = [
        {
            "image": np.zeros((256, 320, 3), np.uint8),
            "boxes": case.gt_boxes,
            "labels": case.gt_ids.astype(int),
            "object.weight": getattr(case, "mix_ratio", np.ones(len(case.gt_ids))),
        }
        for case in cases
    ]
    batch = batch_of(samples, [YOLOTargets(20, objectness="object.weight")])
    names = {"objectness": "objectness", "center": "center_targets", "scale": "scale_targets"}
    for ours, theirs in (names | {"weight": "weights", "cls": "class_targets"}).items():
        expected = [getattr(case, theirs) for case in cases]
        np.testing.assert_allclose(batch[f"yolo_{ours}"], expected, atol=1e-5)
    assert batch["yolo_unassigned"].tolist() == [0, 0, 0]


def test_yolo_counts_the_boxes_that_find_no_slot():
    samples = [painted((32, 32), [[4, 4, 20, 20]] * count) for count in (0, 11, 2)]
    batch = batch_of(samples, [YOLOTargets(11)], ["yolo_unassigned", "yolo_objectness"])
    assert batch["yolo_unassigned"].tolist() == [0, 2, 0]
    assert batch["yolo_objectness"].sum(axis=(1, 2)).tolist() == [0, 9, 2]


def test_a_label_beyond_the_classes_names_its_sample():
    samples = [sample | {"key": f"{i}.jpg"} for i, sample in enumerate(SAMPLES[::-1])]
    with pytest.raises(bf.SampleError, match=r"YOLOTargets failed on 2\.jpg.*outside 0\.\.0"):
        batch_of(samples, [YOLOTargets(1)], collate=PADDED)


def test_a_function_may_come_between_normalising_and_the_targets():
    targets = RPNTargets(Anchors.c4())
    plain, other = (
        batch_of(SAMPLES, [Normalize(), *between, targets], RPN, collate=PADDED)
        for between in ([], [lambda sample: sample])
    )
    assert frozen(plain) == frozen(other)


def test_boxes_cannot_move_once_their_targets_are_made():
    with pytest.raises(ValueError, match="Resize cannot follow RPNTargets"):
        bf.Loader(SAMPLES, [RPNTargets(Anchors.c4()), bf.ops.Resize(50)])


def test_targets_need_boxes():
    with pytest.raises(ValueError, match="RPNTargets: the samples have no 'boxes'"):
        bf.apply([RPNTargets(Anchors.c4())], SAMPLES[0]["image"])
