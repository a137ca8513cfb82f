"""A field whose kind is declared is treated exactly like one that has the kind's name."""

import numpy as np
import pytest
from support.images import noise
from support.streams import frozen

import batchfeed as bf
from batchfeed import ops, recipes

NAMES = {
    "image": "photo",
    "label": "breed",
    "mask": "seg",
    "boxes": "bboxes",
    "labels": "classes",
    "masks": "shapes",
    "crowd": "is_group",
}
OBJECTS = ("image", "boxes", "labels", "masks", "crowd")


def sample(seed):
    pixels = noise(32, 32, seed=seed)
    return {
        "image": pixels,
        "label": seed % 3,
        "mask": pixels[..., 0] // 64,
        "boxes": np.float32([[2, 3, 20 + seed, 25], [12, 9, 30, 30]]),
        "labels": np.array([seed % 3, 1]),
        "masks": pixels.transpose(2, 0, 1)[:2] > 128,
        "crowd": np.array([False, seed == 1]),
    }


@pytest.mark.parametrize(
    ("fields", "chain"),
    [
        (("image", "mask", "label"), [ops.RandomErasing(1), ops.CutMix(1, 3)]),
        (("image", "mask", "label"), [ops.OneHot(3), ops.BinaryMask()]),
        ((*OBJECTS, "label"), [ops.MixUp(1, 3)]),
        ((*OBJECTS, "mask"), [ops.Mosaic(48), ops.BoxOverlay()]),
        (
            OBJECTS,
            [
                ops.DistortedBoxCrop(),
                ops.Stretch(20),
                ops.FilterBoxes(crowd=False),
                ops.ConvertBoxes(),
            ],
        ),
        (OBJECTS, recipes.yolo3_train(64, 3)),
        (OBJECTS, recipes.faster_rcnn_train(64, 64, bf.detection.Anchors(8, 2, 1))),
    ],
)
def test_ops(fields, chain):
    named = [{name: sample(seed)[name] for name in fields} for seed in range(4)]
    renamed = [{NAMES[name]: value for name, value in each.items()} for each in named]
    kinds = {NAMES[name]: name for name in fields}
    expected = bf.Loader(named, chain, batch_size=4).peek()
    batch = bf.Loader(renamed, chain, batch_size=4, kinds=kinds).peek()
    assert frozen(batch) == frozen({NAMES.get(name, name): v for name, v in expected.items()})


def test_predict_takes_the_padding_off():
    samples = [
        {"image": noise(n, n), "seg": np.ones((n, n), np.uint8), "bboxes": [[0, 0, 2, 2]] * n}
        for n in (3, 5)
    ]
    loader = bf.Loader(
        samples,
        batch_size=2,
        kinds={"seg": "mask", "bboxes": "boxes"},
        collate={"image": bf.collate.Pad(), "seg": bf.collate.Pad()},
    )
    found = [sample for sample, _ in bf.inference.predict(loader, lambda images: images)]
    assert [(s["seg"].shape, len(s["bboxes"])) for s in found] == [((3, 3), 3), ((5, 5), 5)]
