"""Other libraries' transforms, and functions that draw from global generators, among the ops."""

# ruff: noqa: NPY002

import random

import numpy as np
import pytest
from support.images import scenery
from support.streams import frozen

import batchfeed as bf

PIXELS = scenery(40, 50)


def assert_follows_the_seed(ops, *more_workers):
    def stream(workers, seed=0):
        with bf.Loader([PIXELS] * 12, ops, batch_size=6, workers=workers, seed=seed) as loader:
            return np.concatenate([batch["image"] for batch in loader])

    first = stream(0)
    for workers in (0, 3, *more_workers):
        assert frozen(stream(workers)) == frozen(first)
    assert frozen(stream(0, seed=1)) != frozen(first)
    assert len(np.unique(first, axis=0)) > 1


def add_noise(sample):
    return {"image": sample["image"] + np.random.normal(size=3) + random.gauss(0, 1)}


def test_functions_that_draw_from_global_generators():
    assert_follows_the_seed([add_noise], bf.Processes(1))
    assert_follows_the_seed([bf.ops.Apply(lambda image: image * np.random.rand())])


@pytest.mark.frameworks
def test_torchvision_and_timm():
    torch, data = pytest.importorskip("torch"), pytest.importorskip("timm.data")
    v1 = pytest.importorskip("torchvision.transforms")
    changes = [v1.ColorJitter(0.5), v1.RandomRotation(30), v1.RandomInvert()]
    assert_follows_the_seed([v1.RandomChoice(changes), v1.RandomOrder(changes)])
    assert_follows_the_seed([bf.ops.Apply(lambda image: image * torch.rand(3).numpy())])
    options = {"auto_augment": "rand-m9-mstd0.5", "re_prob": 0.5, "re_mode": "pixel"}
    train = data.create_transform(24, is_training=True, **options)
    assert_follows_the_seed([train], bf.Processes(1))
    assert_follows_the_seed([bf.ops.Apply(train)])
    assert_follows_the_seed([data.RandomResizedCropAndInterpolation(16)])


@pytest.fixture
def made(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    return pytest.importorskip("albumentations")


@pytest.mark.frameworks
def test_albumentations_follows_the_seed(made):
    either = made.OneOf([made.ISONoise(), made.RandomBrightnessContrast()], p=1)
    transform = made.Compose([made.RandomCrop(20, 20), either, made.Rotate()])
    assert_follows_the_seed([transform])
    assert_follows_the_seed([lambda sample: transform(image=sample["image"])])


def scene():
    mask = np.arange(100).reshape(10, 10)
    return {
        "image": np.stack([mask.astype(np.uint8)] * 3, axis=2),
        "seg": mask,
        "bboxes": np.float32([[0, 0, 1, 1], [3, 4, 6, 7]]),
        "labels": np.array([5, 9]),
        "masks": np.stack([mask == 0, mask == 44]),
    }


KINDS = {"seg": "mask", "bboxes": "boxes"}


def assert_cropped_and_mirrored(transform):
    result = bf.apply(transform, scene(), kinds=KINDS)
    expected = scene()["seg"][2:8, 7:1:-1]
    assert result["seg"].tolist() == result["image"][..., 0].tolist() == expected.tolist()
    assert result["bboxes"] == pytest.approx(np.array([[2, 2, 5, 5]]), abs=1e-4)
    assert result["labels"].tolist() == [9]
    assert result["masks"].tolist() == [(expected == 44).tolist()]


@pytest.mark.frameworks
@pytest.mark.parametrize("form", ["pascal_voc", "coco", "yolo", "albumentations"])
def test_albumentations_moves_masks_and_boxes(made, form):
    steps = [made.Crop(2, 2, 8, 8), made.HorizontalFlip(p=1)]  # the first has no native op
    transform = made.Compose(steps, made.BboxParams(form, label_fields=["names"]))
    assert_cropped_and_mirrored(transform)
    empty = {name: value[:0] for name, value in scene().items() if len(value) == 2}
    result = bf.apply(transform, scene() | empty, kinds=KINDS)
    assert (result["bboxes"].shape, result["masks"].shape) == ((0, 4), (0, 6, 6))


@pytest.mark.frameworks
def test_v2_moves_declared_fields():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    steps = [v2.CenterCrop(6), v2.RandomHorizontalFlip(1), v2.SanitizeBoundingBoxes()]
    assert_cropped_and_mirrored(steps)
    assert_cropped_and_mirrored([v2.RandomOrder(steps[:2]), steps[2]])  # which has no native op


@pytest.mark.frameworks
def test_albumentations_leaves_nothing_behind(made):
    with pytest.raises(bf.SampleError, match="must be a Compose with bbox_params"):
        bf.apply(made.GridDistortion(), scene(), kinds=KINDS)
    with pytest.raises(bf.SampleError, match=r"cannot move \['keypoints'\]"):
        bf.apply(made.GridDistortion(), {"image": PIXELS, "keypoints": np.ones((1, 2, 3))})
    result = bf.apply(made.InvertImg(p=1), scene(), kinds=KINDS)
    assert frozen(result) == frozen(scene() | {"image": 255 - scene()["image"]})
