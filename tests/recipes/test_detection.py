import colorsys

import numpy as np
import pytest
from support.detection import batch_of, painted, random_boxes, recorded
from support.streams import frozen

import batchfeed as bf
from batchfeed.detection import Anchors, VOCMeanAP, coco_results, yolo_targets
from batchfeed.recipes import faster_rcnn_eval, faster_rcnn_train, yolo3_eval, yolo3_train

GREY_LEVEL = 1 / 255 / 0.224  # after normalisation
TARGETS = {"rpn_cls": "cls_targets", "rpn_box": "box_targets", "rpn_mask": "box_masks"}


def sample_of(image, label):
    """From GluonCV's table of boxes. A size in place of the image gives a black one."""
    image = np.zeros((*image, 3), np.uint8) if image.ndim == 1 else image
    return {"image": image, "boxes": label[:, :4], "labels": label[:, 4].astype(int)}


def recorded_sizes(case, ops, keys):
    samples = [sample_of(*pair) for pair in zip(case.image_hw, case.label, strict=True)]
    return batch_of(samples, ops, keys)


def assert_boxes(ours, theirs, case):
    """A few recorded boxes reach out of their images, which GluonCV does not clip them to."""
    inside = (case.label[..., 2:4] <= case.image_hw[:, None, ::-1]).all(axis=2)
    assert inside.mean() > 0.9
    np.testing.assert_allclose(ours[inside], theirs[inside][:, :4], rtol=1e-6)


@pytest.mark.parametrize("name", ["sizes_600", "sizes_800"])
def test_faster_rcnn_sizes_and_boxes_equal_gluoncvs(name):
    case = recorded("frcnn_val", name)
    ops = faster_rcnn_eval(*case.short_max)
    batch = recorded_sizes(case, ops, ["image_size", "boxes", "im_scale"])
    np.testing.assert_array_equal(batch["image_size"], case.out_hw)
    assert_boxes(batch["boxes"], case.out_label, case)
    np.testing.assert_allclose(batch["im_scale"][:, 1:2], case.im_scale, rtol=1e-6)


def test_im_scale_restores_both_axes():
    case = recorded("frcnn_val", "sizes_600")
    batch = recorded_sizes(case, faster_rcnn_eval(), ["boxes", "im_scale"])
    original = case.label[..., :4]
    assert np.abs(case.out_label[..., :4] * case.im_scale[:, None] - original).max() > 0.1
    assert_boxes(batch["boxes"] * batch["im_scale"][:, None], original, case)


@pytest.mark.parametrize(
    ("file", "name", "recipe"),
    [
        ("frcnn_val", "pixels_up", lambda case: faster_rcnn_eval(*case.short_max)),
        ("frcnn_val", "pixels_down", lambda case: faster_rcnn_eval(*case.short_max)),
        ("frcnn_train", "nonet_flip0", lambda case: faster_rcnn_train(*case.short_max, flip=0)),
        ("frcnn_train", "nonet_flip1", lambda case: faster_rcnn_train(*case.short_max, flip=1)),
        ("yolo3", "pixels_cubic", lambda case: yolo3_eval(case.out_hw)),
        ("yolo3", "pixels_area", lambda case: yolo3_eval(case.out_hw)),
        ("yolo3", "pixels_linear", lambda case: yolo3_eval(case.out_hw)),
    ],
)
def test_pixels_are_within_a_grey_level_of_gluoncvs(file, name, recipe):
    case = recorded(file, name)
    result = bf.apply(recipe(case), sample_of(case.image, case.label))
    errors = np.sort(np.abs(result["image"] - case.out_image), axis=None) / GREY_LEVEL
    # Bicubic overshoot is clipped between the two passes here, and only at the end in OpenCV.
    assert errors[-3 if "cubic" in name else -1] < 1.01 and errors[-1] < 4.01
    np.testing.assert_allclose(result["boxes"], case.out_label[:, :4], atol=1e-4)


@pytest.mark.parametrize("name", ["val_416x416", "val_608x320"])
def test_yolo_boxes_equal_gluoncvs(name):
    case = recorded("yolo3", name)
    batch = recorded_sizes(case, yolo3_eval(case.out_hw), ["boxes"])
    assert_boxes(batch["boxes"], case.out_label, case)


@pytest.mark.parametrize("recipe", [faster_rcnn_eval(10, 10), yolo3_eval(10)])
def test_evaluation_drops_no_box_and_needs_none(recipe):
    sample = painted((100, 100), [[0, 0, 3, 3]])
    assert len(bf.apply(recipe, sample)["boxes"]) == 1
    assert bf.apply(recipe, sample["image"]).shape == (3, 10, 10)


@pytest.mark.parametrize("model", ["c4", "fpn"])
@pytest.mark.parametrize("flip", [0, 1])
def test_training_targets_equal_gluoncvs(model, flip):
    case, anchors = recorded("frcnn_train", f"{model}_flip{flip}"), getattr(Anchors, model)()
    ops = faster_rcnn_train(*case.short_max, anchors, flip=flip, samples=None, keep_best=False)
    result = bf.apply(ops, sample_of(case.image_hw, case.label))
    assert result["image"].shape == (3, *case.out_hw)
    np.testing.assert_allclose(result["boxes"], case.out_label[:, :4], atol=1e-4)
    for ours, theirs in TARGETS.items():
        levels = [getattr(case, f"{theirs}_{i}").ravel() for i in range(len(anchors.strides))]
        np.testing.assert_allclose(result[ours].ravel(), np.concatenate(levels), atol=1e-5)


def test_a_mirrored_box_lies_exactly_on_its_mirrored_pixels():
    ops = faster_rcnn_train(20, 30, flip=1, mean=0, std=1)
    result = bf.apply(ops, painted((20, 30), [[2, 3, 11, 9]]))
    rows, columns = np.nonzero(result["image"][0])
    assert result["boxes"].tolist() == [
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    ]


def test_float16_is_for_images_and_targets_and_labels_stay_integers():
    samples = [painted((60, 80), [[5, 5, 50, 50]]) | {"labels": np.array([2**24 + 1])}]
    full, half = (
        batch_of(samples, faster_rcnn_train(90, 200, Anchors.c4(), dtype=dtype))
        for dtype in ("float32", "float16")
    )
    for name in ("image", *TARGETS):
        assert half[name].dtype == np.float16
        np.testing.assert_allclose(half[name], full[name], atol=2e-3)
    assert half["boxes"].dtype == np.float32 and half["labels"].tolist() == [[2**24 + 1]]


def scenes():
    rng = np.random.default_rng(0)
    sizes = rng.integers(50, 90, (12, 2)).tolist()
    return [painted(size, random_boxes(rng, i % 4, size, 15)) for i, size in enumerate(sizes)]


@pytest.mark.parametrize(
    "recipe",
    [faster_rcnn_train((64, 96), 128, Anchors.fpn()), yolo3_train(num_classes=3, sizes=[64, 96])],
)
def test_training_is_native_and_the_same_with_any_workers(recipe):
    inline, threaded = (
        bf.Loader(scenes(), recipe, batch_size=4, shuffle=True, epochs=3, workers=n) for n in (0, 3)
    )
    assert frozen(inline) == frozen(threaded)
    assert "\nPython " not in inline.explain()


def test_copies_of_a_sample_are_mirrored_independently():
    loader = bf.Loader(scenes()[1:2] * 64, faster_rcnn_train(32, 64), batch_size=16, workers=2)
    assert len({batch["boxes"].tobytes() for batch in loader}) == 4


def test_yolo_boxes_stay_on_their_objects_and_targets_on_the_boxes():
    ops = yolo3_train(num_classes=1, sizes=[64, (96, 128)], mean=0, std=1)
    sample = painted((120, 160), [[40, 30, 110, 100]])
    shapes = set()
    for batch in bf.Loader([sample] * 64, ops[1:], batch_size=4):  # without the colour ops
        shapes.add(size := batch["image"].shape[2:])
        for row, (image, boxes) in enumerate(zip(batch["image"], batch["boxes"], strict=True)):
            y, x = np.nonzero(image[0] > 50 / 255)
            np.testing.assert_allclose(
                boxes, [[x.min(), y.min(), x.max() + 1, y.max() + 1]], atol=2
            )
            expected = yolo_targets(boxes, [0], size, 1)
            for name in ("objectness", "center", "scale", "weight", "cls"):
                np.testing.assert_array_equal(batch[f"yolo_{name}"][row], getattr(expected, name))
    assert shapes == {(64, 64), (96, 128)}


def test_the_hue_turns_by_at_most_18_degrees():
    green = painted((8, 8), []) | {"image": np.full((8, 8, 3), (60, 140, 60), np.uint8)}
    images = batch_of([green] * 300, yolo3_train(32, mean=0, std=1)[:1])["image"]
    turns = [360 * colorsys.rgb_to_hsv(*image[0, 0] / 255)[0] - 120 for image in images]
    assert -20 < min(turns) < -14 and 14 < max(turns) < 20


def test_bad_arguments():
    with pytest.raises(TypeError, match="without anchors, faster_rcnn_train takes no samples"):
        faster_rcnn_train(samples=64)
    with pytest.raises(TypeError, match="short must be an integer"):
        faster_rcnn_eval((600, 800))
    with pytest.raises(TypeError, match=r"anchors must be a bf\.detection\.Anchors"):
        faster_rcnn_train(anchors=Anchors.c4()((64, 64)))


def test_voc_on_three_ranks_scores_each_image_once(data):
    source = bf.sources.VOC(data / "voc/VOCdevkit", [(2012, "all")])
    total = VOCMeanAP(0.99, None, source.classes)
    for rank in range(3):
        metric = VOCMeanAP(0.99, None, source.classes)
        keys = ("index", "valid", "boxes", "labels", "im_scale")
        options = {"batch_size": 2, "shard": (rank, 3), "last_batch": "pad", "keys": keys}
        for index, valid, boxes, labels, scale in bf.Loader(source, faster_rcnn_eval(), **options):
            truths = [[source[i][name] for i in index] for name in ("boxes", "labels", "difficult")]
            # A padded row finds the wrong classes, which would lower the score if it counted.
            found = np.where(valid[:, None], labels, 0)
            metric.update(boxes * scale[:, None], found, labels * 0, *truths, valid=valid)
        total.merge(metric)
    assert total.compute().per_class.tolist() == [1] * 20


def test_cocos_own_boxes_come_back_as_perfect_results(data):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    (annotations,) = (data / "coco").rglob("instances_*.json")
    source = bf.sources.COCO(annotations, next((data / "coco").rglob("*.jpg")).parent)
    keys, results = ("boxes", "labels", "im_scale", "image_id"), []
    loader = bf.Loader(source, faster_rcnn_eval(), batch_size=4, keys=keys)
    for boxes, labels, scale, ids in loader:
        restored = boxes * scale[:, None]
        results += coco_results(restored, labels, labels * 0 + 1, ids, source.category_ids)
    assert len(results) == 158
    truth = COCO(annotations)
    truth.dataset.setdefault("info", {})
    scoring = COCOeval(truth, truth.loadRes(results), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("recipe", [faster_rcnn_train, faster_rcnn_eval])
def test_torchvision_s_detectors_get_images_that_are_not_normalised_twice(recipe):
    sample = {"image": np.full((8, 8, 3), 51, np.uint8), "boxes": [[1, 1, 5, 5]]}
    for options, expected in (({}, 0.2), ({"mean": 0.5, "std": 0.1}, -3)):
        loader = bf.Loader([sample], recipe(8, 8, **options), collate=bf.collate.Torchvision())
        assert loader.peek()[0][0] == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_yolo_s_canvas_has_the_mean_s_colour_at_any_depth(dtype):
    _, zoom, *_, normalize = yolo3_train()
    loader = bf.Loader([np.zeros((8, 8, 3), dtype)] * 8, [zoom, normalize])
    values = np.concatenate([batch["image"].ravel() for batch in loader])
    assert np.abs(values[values > -1.8]).max() < 0.01
