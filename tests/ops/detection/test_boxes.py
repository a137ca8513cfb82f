import numpy as np
import pytest
from support.detection import batch_of, painted

import batchfeed as bf
from batchfeed.ops import CenterCrop, ConvertBoxes, FilterBoxes, Normalize, Resize

SAMPLE = painted(
    (40, 40), [[10, 10, 30, 30], [12, 12, 12.5, 20], [0, 10, 20, 30], [15, 15, 18, 18]]
)
SAMPLE |= {"difficult": np.array([0, 0, 1, 0]), "crowd": [True, False, False, False]}


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ({}, [0, 2, 3]),
        ({"min_size": 0}, [0, 1, 2, 3]),
        ({"min_size": 4}, [0, 2]),
        ({"min_area": 201}, [0]),
        ({"min_visibility": 0.5}, [0, 2, 3]),
        ({"min_visibility": 1}, [0, 3]),
        ({"max_aspect": 1.5}, [0, 3]),
        ({"difficult": False}, [0, 3]),
        ({"crowd": False}, [2, 3]),
    ],
)
def test_each_rule_drops_whole_objects(rules, kept):
    ops = [CenterCrop(20), FilterBoxes(**rules), Normalize()]
    result = bf.apply(ops, SAMPLE)
    assert result["labels"].tolist() == kept and len(result["boxes"]) == len(kept)
    assert result["difficult"].tolist() == SAMPLE["difficult"][kept].tolist()
    assert batch_of([SAMPLE], ops, ["labels"])["labels"].tolist() == [kept]


def test_visibility_is_measured_through_resizes_and_several_crops():
    ops = [CenterCrop(30), Resize(90), CenterCrop(60)]
    for least, kept in ((0.49, [0, 2, 3]), (0.51, [0, 3]), (1, [0, 3])):
        assert (
            bf.apply([*ops, FilterBoxes(2, min_visibility=least)], SAMPLE)["labels"].tolist()
            == kept
        )


def test_relations_follow_the_filter():
    sample = SAMPLE | {"relations": np.array([[0, 7, 1], [3, 8, 2]])}
    assert bf.apply([FilterBoxes()], sample)["relations"].tolist() == [[2, 8, 1]]


def test_boxes_are_normalised_by_their_own_image_and_padding_stays():
    samples = [painted((20, 40), [[10, 0, 30, 10]]), painted((50, 10), [])]
    batch = batch_of(samples, [Resize(30), ConvertBoxes(), Normalize()])
    assert batch["image"].shape == (2, 3, 150, 60) and batch["boxes"].dtype == np.float32
    assert batch["boxes"].tolist() == [[[0.5, 0.25, 0.5, 0.5]], [[-1] * 4]]


def test_tiny_boxes_are_dropped_in_pixels_not_after_conversion():
    result = bf.apply([Resize(40), Normalize(), ConvertBoxes("xyxy")], SAMPLE)
    assert result["labels"].tolist() == [0, 2, 3]
    assert result["boxes"][0].tolist() == [0.25, 0.25, 0.75, 0.75]
    assert bf.apply([ConvertBoxes("xywh", False)], SAMPLE)["boxes"][2].tolist() == [0, 10, 20, 20]


@pytest.mark.parametrize("op", [Resize(8), FilterBoxes(), ConvertBoxes()])
def test_nothing_that_looks_at_boxes_may_follow_the_conversion(op):
    with pytest.raises(ValueError, match="cannot follow ConvertBoxes"):
        bf.Loader([SAMPLE], [ConvertBoxes(), op])


def test_a_coordinate_that_is_not_a_number_names_its_sample():
    broken = {**painted((9, 9), []), "boxes": [[0, 0, np.nan, 4]], "labels": [0], "key": "bad.jpg"}
    with pytest.raises(bf.SampleError, match=r"bad\.jpg.*not a finite number"):
        batch_of([painted((9, 9), []) | {"key": "good.jpg"}, broken], [FilterBoxes()])
