import contextlib
import functools
import io
import json
import pickle

import cv2
import numpy as np
import pytest
from pycocotools import mask as mask_api
from support.annotations import picture, write
from support.painted import COLOURS, painted_set

import batchfeed as bf
from batchfeed.detection import COCOMeanAP, coco_results

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
CATEGORIES = [3, 7, 90, 91]  # the last has no object


def reference(content, results, kind, **parameters):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = json.loads(json.dumps({"info": {}, **content}))
        truth.createIndex()
        scoring = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), kind)
        vars(scoring.params).update(parameters)
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
    return scoring


def encoded(mask):
    runs = mask_api.encode(np.asfortranarray(mask, np.uint8))
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def make_set(root, overshoot):
    """Images of several sizes whose ids do not rise, with crowds and areas on the ranges' ends."""
    rng, images, objects = np.random.default_rng(overshoot), [], []
    for number, identity in enumerate(rng.permutation(11).tolist()):
        height, width = [(160, 240), (240, 160), (200, 200)][number % 3]
        picture(root / "images" / f"{number}.jpg", height, width)
        images.append(
            {"id": identity, "file_name": f"{number}.jpg", "height": height, "width": width}
        )
        for _ in range(rng.integers(2, 9) * (number != 4)):
            w, h = (rng.choice([16, 48, 120]) + rng.uniform(-8, 20, 2)).round(2).tolist()
            x, y = rng.uniform(-overshoot, [width - w, height - h]).round(2).tolist()
            points = np.column_stack([rng.uniform((x, y), (x + w, y + h), (17, 2)).clip(0)]).round()
            shown = rng.integers(0, 3, 17) * (rng.random() > 0.2)
            entry = {
                "id": len(objects) + 1,
                "image_id": identity,
                "category_id": int(rng.choice(CATEGORIES[:3])),
                "bbox": [x, y, w, h],
                "area": float(rng.choice([32**2, 96**2, 0.5 * w * h, 0.5 * w * h, 0.3 * w * h])),
                "iscrowd": int(rng.random() < 0.15),
                "segmentation": [[x, y, x + w, y + h / 3, x + w / 2, y + h, x, y + h]],
                "keypoints": np.column_stack([points, shown]).ravel().tolist(),
                "num_keypoints": int((shown > 0).sum()),
            }
            if entry["iscrowd"]:
                entry["segmentation"] = encoded(drawn(entry, height, width))
            objects.append(entry)
    categories = [{"id": i, "name": f"class {i}"} for i in CATEGORIES]
    content = {"images": images, "annotations": objects, "categories": categories}
    return content, bf.sources.COCO(write(root / "labels.json", content), root / "images")


def drawn(entry, height, width):
    outline = entry["segmentation"]
    runs = outline if isinstance(outline, dict) else mask_api.frPyObjects(outline, height, width)[0]
    return mask_api.decode(runs)


@pytest.fixture(scope="module")
def tidy(tmp_path_factory):
    return make_set(tmp_path_factory.mktemp("tidy"), 0)


@pytest.fixture(scope="module")
def overshooting(tmp_path_factory):
    return make_set(tmp_path_factory.mktemp("overshooting"), 6)


def detect(content, identity, has_masks=False):
    """Near misses, repeats and strays in the stored image, with many equal scores."""
    rng = np.random.default_rng(identity)
    image = next(one for one in content["images"] if one["id"] == identity)
    own = [one for one in content["annotations"] if one["image_id"] == identity]
    ids = sorted(category["id"] for category in content["categories"])
    found = {"boxes": [], "labels": [], "keypoints": [], "masks": []}
    for entry in [*own, *own, *own[:2], *content["annotations"][:3]]:
        x, y, w, h = entry["bbox"]
        noise = rng.choice([0.01, 0.05, 0.15]) * (w + h) / 2
        found["boxes"].append(np.array([x, y, x + w, y + h]) + rng.normal(0, noise, 4).clip(-3, 9))
        found["labels"].append(ids.index(entry["category_id"]) if rng.random() < 0.9 else 0)
        points = np.reshape(entry.get("keypoints", [0] * 51), (17, 3))[:, :2]
        found["keypoints"].append(points + rng.normal(0, noise / 2, (17, 2)))
        if has_masks:
            mask = np.zeros((image["height"], image["width"]), bool)
            if entry["image_id"] == identity:
                mask = drawn(entry, *mask.shape) > 0
            found["masks"].append(np.roll(mask, rng.normal(0, noise, 2).astype(int), (0, 1)))
    found = {name: np.array(values) for name, values in found.items() if values}
    found["boxes"] = found["boxes"].astype(np.float32)
    return found | {"scores": rng.integers(1, 9, len(found["labels"])) / 8}


def records(content, kind):
    """The same detections as COCO's results, made without batchfeed."""
    ids, results = sorted(category["id"] for category in content["categories"]), []
    for image in content["images"]:
        found = detect(content, image["id"], kind == "segm")
        for row, (x1, y1, x2, y2) in enumerate(found["boxes"].tolist()):
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1]}
            if kind == "segm":
                shape = {"segmentation": encoded(found["masks"][row])}
            elif kind == "keypoints":
                points = np.pad(found["keypoints"][row], [(0, 0), (0, 1)], constant_values=1)
                shape = {"keypoints": points.ravel().tolist()}
            named = {"image_id": image["id"], "category_id": ids[found["labels"][row]]}
            results.append(named | shape | {"score": found["scores"][row]})
    return results


def as_seen(found, image, size, first_label=0):
    """Detections moved as `Letterbox(size)` moves an image, for a whole factor."""
    factor = size // max(image["height"], image["width"])
    x, y = (size - factor * image["width"]) // 2, (size - factor * image["height"]) // 2
    moved = found | {"labels": found["labels"] + first_label}
    moved["boxes"] = found["boxes"].astype(np.float64) * factor + [x, y, x, y]
    moved["keypoints"] = found["keypoints"] * factor + [x, y]
    if "masks" in found:
        masks = found["masks"].repeat(factor, 1).repeat(factor, 2)
        moved["masks"] = np.pad(masks, [(0, 0), (y, y), (x, x)])
    return moved


def outputs_for(content, identities, kind, size=None, first_label=0):
    images = {image["id"]: image for image in content["images"]}
    outputs = [(detect(content, int(i), kind == "segm"), images[int(i)]) for i in identities]
    if size is None:
        return [found | {"labels": found["labels"] + first_label} for found, _ in outputs]
    return [as_seen(found, image, size, first_label) for found, image in outputs]


def assert_equal(scores, scoring):
    np.testing.assert_allclose(scores.stats, scoring.stats, atol=1e-9)
    per_class = scoring.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    np.testing.assert_allclose(np.nan_to_num(scores.per_class, nan=-1), per_class, atol=1e-9)
    assert 0.05 < scores.mean < 0.95


@functools.cache
def expected(text, kind):
    return reference(content := json.loads(text), records(content, kind), kind)


def oblong(made):
    """The part of a set that a letterbox of 480 enlarges exactly twice."""
    content, source = made
    kept = [image["width"] != 200 for image in content["images"]]
    images = [image for image, is_kept in zip(content["images"], kept, strict=True) if is_kept]
    return content | {"images": images}, bf.sources.Subset(source, kept)


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_with_a_source_it_equals_pycocotools_on_any_ranks(overshooting, kind):
    (content, part), metrics, results = oblong(overshooting), [], []
    for rank in (2, 0, 1):
        metric = COCOMeanAP(kind, overshooting[1])
        ops = [bf.ops.Letterbox(480)]
        for batch in bf.Loader(part, ops, batch_size=2, shard=(rank, 3), last_batch="pad"):
            outputs = outputs_for(content, batch["image_id"], kind, 480)
            metric.update(outputs, batch)
            results += coco_results(outputs, batch, category_ids=CATEGORIES, kind=kind)
        metrics.append(pickle.loads(pickle.dumps(metric)))
    scores = functools.reduce(COCOMeanAP.merge, metrics).compute()
    assert_equal(scores, expected(json.dumps(content), kind))
    assert_equal(scores, reference(content, results, kind))
    if kind == "segm":
        assert sorted(map(json.dumps, results)) == sorted(map(json.dumps, records(content, kind)))


@pytest.mark.parametrize("collate", [None, bf.collate.Torchvision()])
@pytest.mark.parametrize(("kind", "size"), [("bbox", 480), ("keypoints", 480), ("segm", None)])
def test_without_a_source_the_batch_is_the_truth(tidy, kind, size, collate):
    content, source = oblong(tidy)
    if kind == "segm":
        source = bf.sources.COCO(tidy[1].origin(0).split(",")[0], masks=True)
        content = tidy[0]
    metric, ops = COCOMeanAP(kind), [bf.ops.Letterbox(size)] if size else []
    for batch in bf.Loader(source, ops, batch_size=3 if size else 1, shuffle=True, collate=collate):
        batch = batch[1] if collate else batch
        ids = [target["image_id"] for target in batch] if collate else batch["image_id"]
        metric.update(outputs_for(content, ids, kind, size, int(bool(collate))), batch)
    np.testing.assert_allclose(metric.compute().stats, expected(json.dumps(content), kind).stats)


@pytest.mark.parametrize("layout", [bf.collate.DETR(), bf.collate.Ultralytics()])
def test_the_layouts_of_other_models(tidy, layout):
    content, source = oblong(tidy)
    metric = COCOMeanAP("bbox", source)
    options = {"batch_size": 3, "last_batch": "pad", "collate": layout}
    for batch in bf.Loader(source, bf.recipes.yolo_eval(480), **options):
        ids = batch["image_id"] if "img" in batch else [one["image_id"] for one in batch["labels"]]
        metric.update(outputs := outputs_for(content, ids, "bbox", 480), batch)
    assert_equal(metric.compute(), expected(json.dumps(content), "bbox"))
    with pytest.raises(ValueError, match="give COCOMeanAP the loader's source"):
        COCOMeanAP().update(outputs, batch)


@pytest.mark.parametrize(("task", "kind"), [("segment", "segm"), ("pose", "keypoints")])
def test_yolo_s_polygons_and_keypoints(tmp_path, task, kind):
    source = bf.open(painted_set(tmp_path, task, 2), split="val")
    metric = COCOMeanAP(kind, source, sigmas=[0.05] * 3)
    for batch in bf.Loader(source, [bf.ops.Letterbox(256)], batch_size=2):
        distances = np.abs(batch["image"][:, None] - COLOURS[:, None, None].astype(np.int16))
        found = {"masks": distances.max(axis=4) < 128, "keypoints": batch.get("keypoints")}
        labels = np.where([[True, True, True, False]], batch["labels"], -1)
        metric.update(None, labels, np.ones((2, 4)), batch, **found)
    assert metric.compute().figures["AP75"] == pytest.approx(0.75)


def padded(outputs, name):
    most = max(len(one[name]) for one in outputs)
    room = [[(0, most - len(one[name])), *[(0, 0)] * (one[name].ndim - 1)] for one in outputs]
    return np.array([np.pad(o[name], r, constant_values=-1) for o, r in zip(outputs, room)])  # noqa: B905


@pytest.mark.parametrize("original", [False, True])
def test_padded_arrays_and_im_scale(tidy, original):
    (content, source), metric = tidy, COCOMeanAP()
    for batch in bf.Loader(source, bf.recipes.faster_rcnn_eval(70, 90), batch_size=4):
        outputs = outputs_for(content, batch["image_id"], "bbox")
        boxes, labels, scores = (padded(outputs, name) for name in ("boxes", "labels", "scores"))
        boxes = boxes if original else boxes / batch["im_scale"][:, None]
        metric.update(boxes, labels, scores, batch, original=original)
    np.testing.assert_allclose(metric.compute().stats, expected(json.dumps(content), "bbox").stats)


@pytest.mark.parametrize("most", [None, 12])
def test_arrays_with_equal_overlaps_and_more_detections_than_count(most):
    rng = np.random.default_rng(3)
    corners = rng.integers(0, 4, (6, 150, 2)) * 16
    boxes = np.concatenate([corners, corners + rng.integers(1, 9, (6, 150, 2)) * 16], axis=2)
    labels, scores = rng.random((6, 150)) < 0.1, rng.integers(0, 20, (6, 150)) / 20
    crowd, metric = rng.random((6, 20)) < 0.1, COCOMeanAP(max_detections=most)
    metric.update(
        boxes[:, 20:], labels[:, 20:], scores[:, 20:], boxes[:, :20], labels[:, :20], crowd
    )

    def entry(image, row):
        x1, y1, x2, y2 = boxes[image, row].tolist()
        named = {"id": 1 + image * 150 + row, "image_id": image, "score": scores[image, row]}
        shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
        marks = {"category_id": int(labels[image, row]), "iscrowd": int(crowd[image, row % 20])}
        return named | shape | marks

    content = {
        "images": [{"id": i} for i in range(6)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [entry(image, row) for image in range(6) for row in range(20)],
    }
    results = [entry(image, row) for image in range(6) for row in range(20, 150)]
    scoring, ours = (
        reference(content, results, "bbox", maxDets=[1, 10, most or 100]),
        metric.compute(),
    )
    np.testing.assert_allclose(ours.stats[1:], scoring.stats[1:], atol=1e-9)
    assert ours.mean == pytest.approx(scoring.eval["precision"][..., 0, -1].mean(), abs=1e-9)
    assert f"AR{most or 100} " in str(ours)


@pytest.mark.parametrize("gives_source", [False, True])
def test_yolo_data_is_scored_by_its_boxes_areas(tidy, tmp_path, gives_source):
    content = json.loads(json.dumps(oblong(tidy)[0]))
    for entry in content["annotations"]:
        entry.update(iscrowd=0, area=entry["bbox"][2] * entry["bbox"][3])
    for image in content["images"]:
        size, lines = np.array([image["width"], image["height"]]), []
        for entry in (one for one in content["annotations"] if one["image_id"] == image["id"]):
            corner, sides = np.reshape(entry["bbox"], (2, 2)) / size
            numbers = (CATEGORIES.index(entry["category_id"]), *(corner + sides / 2), *sides)
            lines.append(" ".join(map(str, numbers)))
        picture(tmp_path / f"images/val/{image['id']:02}.jpg", *size[::-1])
        write(tmp_path / f"labels/val/{image['id']:02}.txt", "\n".join(lines))
    write(tmp_path / "data.yaml", "val: images/val\nnames: [a, b, c, d]")
    source = bf.open(tmp_path / "data.yaml", split="val")
    metric = COCOMeanAP(source=source if gives_source else None)
    for batch in bf.Loader(source, bf.recipes.yolo_eval(480), batch_size=3, shuffle=True):
        metric.update(
            outputs_for(content, [key[-6:-4] for key in batch["key"]], "bbox", 480), batch
        )
    np.testing.assert_allclose(metric.compute().stats, expected(json.dumps(content), "bbox").stats)


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_real_annotations(data, kind):
    name = "person_keypoints" if kind == "keypoints" else "instances"
    path = data / "coco" / "annotations" / f"{name}_val2017.json"
    content, source = json.loads(path.read_text()), bf.sources.COCO(path)
    for entry, image in ((e, i) for e in content["annotations"] for i in content["images"]):
        if entry["image_id"] == image["id"]:
            runs = mask_api.frPyObjects(entry["segmentation"], image["height"], image["width"])
            runs = mask_api.merge(runs) if isinstance(runs, list) else runs
            entry["segmentation"] = encoded(mask_api.decode(runs))
    metric = COCOMeanAP(kind, source)
    for batch in bf.Loader(source, bf.recipes.yolo_eval(64), batch_size=4):
        metric.update(outputs_for(content, batch["image_id"], kind), batch, original=True)
    assert_equal(metric.compute(), expected(json.dumps(content), kind))


def test_probabilities_are_interpolated_before_they_are_cut():
    ys, xs = np.ogrid[:40, :60]
    small = (1.4 - np.hypot(ys - 20, xs - 50) / 14).clip(0, 1).astype(np.float32)
    batch = {"image_id": [1], "transform": [np.diag([0.4, 0.4, 1])], "original_size": [(100, 150)]}
    (result,) = coco_results(None, [[0]], [[1]], batch, [5], masks=[small[None, None]])
    assert result["segmentation"] == encoded(cv2.resize(small, (150, 100)) > 0.5)


@pytest.mark.parametrize("share", [0, 0.002, 0.5, 1])
def test_run_lengths_are_those_of_pycocotools(share):
    masks = np.random.default_rng(0).random((4, 190, 170)) < share
    masks[1, 0, 0] = masks[2, -1, -1] = True
    results = coco_results(None, [[0] * 4], [[1] * 4], [1], [5], masks=[masks])
    assert [result["segmentation"] for result in results] == list(map(encoded, masks))


def test_no_detections_score_0_and_absent_sizes_have_no_score():
    metric = COCOMeanAP(classes=["a", "b"])
    metric.update([[], []], [[], []], [[], []], [[[0, 0, 10, 10]], []], [[1], []])
    scores = metric.compute()
    assert scores.stats.tolist() == [0, 0, 0, 0, -1, -1, 0, 0, 0, 0, -1, -1]
    assert np.isnan(scores.figures["APl"]) and np.isnan(scores.per_class[0])


def test_what_cannot_be_scored_rightly_is_refused(tidy):
    content, source = oblong(tidy)
    batch = next(iter(bf.Loader(source, [bf.ops.Letterbox(480)], batch_size=2)))
    outputs = outputs_for(content, batch["image_id"], "segm", 480)

    def refused(message, metric, found=outputs, truth=batch):
        with pytest.raises(ValueError, match=message):
            metric.update(found, truth)
            metric.compute()

    refused("resampled by the ops", COCOMeanAP("segm"), truth=batch | {"masks": [[], []]})
    coarse = [one | {"masks": one["masks"][:, ::4, ::4]} for one in outputs]
    refused("does not cover its image", COCOMeanAP("segm", source), coarse)
    small = next(iter(bf.Loader(source, [bf.ops.Letterbox(120)], batch_size=2)))
    stored = outputs_for(content, small["image_id"], "segm")
    refused("larger than the batch's images", COCOMeanAP("segm", source), stored, small)
    logits = [one | {"masks": one["masks"] * 9.0 - 4} for one in outputs]
    refused("of logits", COCOMeanAP("segm", source), logits)
    refused("17 keypoints, but 2 sigmas", COCOMeanAP("keypoints", sigmas=[0.1, 0.1]))
    refused("not x1, y1, x2, y2", COCOMeanAP(), truth=batch | {"boxes": batch["boxes"] / 480})
    refused("has no image", COCOMeanAP(source=source), truth=batch | {"image_id": [77, 78]})
    metric = COCOMeanAP()
    metric.update(outputs, batch)
    refused("scored 2 times", metric)
    with pytest.raises(ValueError, match="kind=segm into one of bbox"):
        metric.merge(COCOMeanAP("segm"))
    with pytest.raises(ValueError, match="nothing to score"):
        COCOMeanAP().compute()


def test_iscrowd_in_torchvisions_targets():
    metric, boxes = COCOMeanAP(), np.float32([[0, 0, 50, 50], [100, 100, 200, 200]])
    target = {"boxes": boxes, "labels": np.array([1, 1]), "iscrowd": np.array([0, 1])}
    metric.update([{"boxes": boxes[:1], "labels": [1], "scores": [1.0]}], [target])
    assert metric.compute().mean == pytest.approx(1)


def test_a_moved_batch_without_its_transform_is_refused(tmp_path):
    painted_set(tmp_path, "detect", count=2, sizes=[(96, 128)])
    source, keys = bf.open(tmp_path), ("boxes", "labels", "key", "image")

    def score(ops):
        values = bf.Loader(source, ops, batch_size=2, keys=keys).peek()
        metric = COCOMeanAP("bbox", source)
        metric.update(*values[:2], np.ones((2, 4)), dict(zip(keys, values, strict=True)))
        return metric.compute().mean

    assert score([]) == pytest.approx(1)
    with pytest.raises(ValueError, match="no 'transform'"):
        score(bf.recipes.yolo_eval(64))
