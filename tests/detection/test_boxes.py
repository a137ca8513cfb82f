import itertools
import math

import numpy as np
import pytest
from support.detection import plain_iou, random_boxes

from batchfeed.detection import box_iou, convert_boxes, decode_boxes, encode_boxes, nms


def test_iou_of_known_boxes():
    others = [[0, 0, 10, 10], [5, 0, 15, 10], [10, 0, 20, 10], [3, 3, 3, 3], [8, 8, 2, 2], [-1] * 4]
    np.testing.assert_allclose(box_iou([[0, 0, 10, 10]], others), [[1, 1 / 3, 0, 0, 0, 0]])
    assert box_iou([[-1] * 4], [[-1] * 4]).tolist() == [[0]]
    assert box_iou([[0, 0, 9, 9]], [[9, 0, 18, 9]], inclusive=True)[0, 0] == pytest.approx(10 / 190)


def test_iou_takes_batches_no_boxes_and_small_dtypes():
    assert box_iou(np.zeros((2, 3, 4)), np.zeros((2, 5, 4))).shape == (2, 3, 5)
    assert box_iou([], np.zeros((5, 4))).shape == (0, 5)
    large = np.array([[0, 0, 1000, 1000], [0, 0, 500, 1000]], np.float16)
    assert box_iou(large, large)[0].tolist() == [1, 0.5]
    apart = np.array([[0, 0, 5, 5], [200, 200, 250, 250]], np.uint8)
    assert box_iou(apart, apart).tolist() == [[1, 0], [0, 1]]


def test_formats():
    forms = {"xyxy": [2, 4, 12, 10], "xywh": [2, 4, 10, 6], "cxcywh": [7, 7, 10, 6]}
    for source, target in itertools.product(forms, repeat=2):
        assert convert_boxes([forms[source]], source, target).tolist() == [forms[target]]


def test_codes_of_a_known_pair():
    codes = encode_boxes([[10, 10, 50, 20]], [[0, 0, 20, 20]], means=(1, 0, 0, 0), stds=0.5)
    np.testing.assert_allclose(codes, [[0, 0.5, 2 * math.log(2), -2 * math.log(2)]], atol=1e-6)


def test_decoding_undoes_encoding():
    rng = np.random.default_rng(0)
    boxes, anchors = random_boxes(rng, 50, (300, 400), 10), random_boxes(rng, 50, (300, 400), 10)
    scaling = {"means": 0.1, "stds": (0.1, 0.1, 0.2, 0.2)}
    codes = encode_boxes(boxes, anchors, **scaling)
    np.testing.assert_allclose(decode_boxes(codes, anchors, **scaling), boxes, atol=1e-3)


def test_wild_codes_do_not_overflow():
    box = decode_boxes([0, 0, 500, 0], [0, 0, 16, 16])
    np.testing.assert_allclose(box, [-492, 0, 508, 16], rtol=1e-5)


@pytest.mark.parametrize("labelled", [False, True])
def test_nms_equals_the_plain_algorithm(labelled):
    rng = np.random.default_rng(1)
    boxes, scores = random_boxes(rng, 200, (60, 80)), rng.integers(50, size=200)
    labels = rng.integers(3 if labelled else 1, size=200)
    kept = []
    for i in sorted(range(200), key=lambda i: -scores[i]):
        if all(labels[i] != labels[k] or plain_iou(boxes[i], boxes[k]) <= 0.3 for k in kept):
            kept.append(i)
    assert 20 < len(kept) < 180
    options = {"labels": labels} if labelled else {}
    assert nms(boxes, scores, 0.3, **options).tolist() == kept
    assert nms(boxes, scores, 0.3, limit=7, **options).tolist() == kept[:7]


def test_nms_at_the_threshold_with_padding_and_with_nothing():
    boxes = [[0, 0, 10, 10], [0, 0, 10, 5], [-1] * 4]
    assert nms(boxes, [1, 2, 3], 0.5, labels=[0, 0, -1]).tolist() == [1, 0]
    assert nms([], []).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: box_iou(np.zeros((2, 6)), []), r"a must be shaped \(..., 4\), not \(2, 6\)"),
        (lambda: nms([[0, 0, 1, np.nan]], [1]), "boxes must be finite"),
        (lambda: nms([[0, 0, 1, 1]], [np.nan]), "scores must be finite"),
        (lambda: nms([[0, 0, 1, 1]], [1, 2]), "one for each box"),
        (lambda: encode_boxes([[1, 1, 1, 5]], [[0, 0, 1, 1]]), "boxes need a width"),
        (lambda: encode_boxes([[0, 0, 1, 1]], [[0, 0, 1, 1]], stds=0), "stds must be positive"),
        (lambda: convert_boxes([], "xyxy", "yxyx"), "target must be one of"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.frameworks
def test_torchvision_agrees_and_tensors_are_accepted():
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")
    rng = np.random.default_rng(2)
    boxes = torch.tensor(random_boxes(rng, 500, (200, 300)), requires_grad=True)
    scores, labels = torch.tensor(rng.random(500, np.float32)), torch.arange(500) % 4
    np.testing.assert_allclose(box_iou(boxes, boxes), ops.box_iou(boxes, boxes).detach(), atol=1e-6)
    expected = ops.batched_nms(boxes, scores, labels, 0.4)
    assert nms(boxes, scores, 0.4, labels=labels).tolist() == expected.tolist()
    assert box_iou(boxes.bfloat16(), boxes).dtype == np.float32
