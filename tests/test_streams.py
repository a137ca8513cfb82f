"""A seed's batches stay the same in later releases.

`recorded/streams.json` holds digests of what each first gave. Running this file prints them.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import batchfeed as bf
from batchfeed import ops, recipes

COUNT = 10
ANCHORS = bf.detection.Anchors((16,), (1, 2), (0.5, 1, 2))


def picture(number, frames=()):
    """Made by arithmetic, so that no codec and no generator of another library is involved."""
    y, x, c = np.ogrid[: 48 + 5 * number, : 90 - 3 * number, :3]
    t = np.arange(np.prod(frames, dtype=int)).reshape(*frames, 1, 1, 1)
    return ((x * (c + 2) + y * (number + 1) + x * y // 7 + 31 * t) % 256).astype(np.uint8)


def ellipses(image, boxes):
    y, x = np.ogrid[: image.shape[0], : image.shape[1]]
    x1, y1, x2, y2 = boxes.astype(int).T[..., None, None]
    across, down = (2 * x + 1 - x1 - x2) * (y2 - y1), (2 * y + 1 - y1 - y2) * (x2 - x1)
    return (across**2 + down**2 <= ((x2 - x1) * (y2 - y1)) ** 2).astype(np.uint8)


def source(kind):
    images = [picture(i) for i in range(COUNT)]
    boxes = [np.array([[4, 6, 30, 40], [20 + i, 10, 60, 30 + i]], np.float32) for i in range(COUNT)]
    fields = {
        "photos": {"image": images, "label": np.arange(COUNT) % 5},
        "masks": {"image": images, "mask": [image[..., 0] // 64 for image in images]},
        "boxes": {"image": images, "boxes": boxes, "labels": [np.array([1, 3])] * COUNT},
        "clips": {"video": [picture(i, (4,)) for i in range(COUNT)]},
    }
    fields["objects"] = {**fields["boxes"], "masks": list(map(ellipses, images, boxes))}
    return bf.sources.Arrays(**fields[kind])


def square(*more):
    return [ops.Stretch(40), *more]


STREAMS = {
    "clip_eval": ("photos", recipes.clip_eval(32)),
    "clip_train": ("photos", recipes.clip_train(32)),
    "detr_eval": ("boxes", recipes.detr_eval(64, 100)),
    "detr_train": ("boxes", recipes.detr_train((48, 64), 100)),
    "digits": ("photos", recipes.digits(size=28)),
    "dino": ("photos", recipes.dino(32, 24, 2)),
    "faster_rcnn_eval": ("boxes", recipes.faster_rcnn_eval(64, 100)),
    "faster_rcnn_train": ("boxes", recipes.faster_rcnn_train(64, 100, ANCHORS)),
    "gan_imagenet": ("photos", recipes.gan_imagenet(32)),
    "imagenet_eval": ("photos", recipes.imagenet_eval(32, 40)),
    "imagenet_modern": ("photos", recipes.imagenet_modern(32, 5)),
    "imagenet_train": ("photos", recipes.imagenet_train(32)),
    "inception_eval": ("photos", recipes.inception_eval(32)),
    "inception_train": ("photos", recipes.inception_train(32)),
    "lsj_eval": ("objects", recipes.lsj_eval(64)),
    "lsj_train": ("objects", recipes.lsj_train(64)),
    "segmentation_eval": ("masks", recipes.segmentation_eval(32)),
    "segmentation_train": ("masks", recipes.segmentation_train(32, rotate=10)),
    "video_eval": ("clips", recipes.video_eval(32)),
    "video_train": ("clips", recipes.video_train(32)),
    "yolo3_eval": ("boxes", recipes.yolo3_eval(64)),
    "yolo3_train": ("boxes", recipes.yolo3_train(64, 5)),
    "yolo_eval": ("boxes", recipes.yolo_eval(64)),
    "yolo_train": ("boxes", recipes.yolo_train(64, epochs=2, close_mosaic=1, mixup=0.5)),
    "CenterCrop": ("boxes", [ops.CenterCrop(57)]),
    "CentralCrop": ("boxes", [ops.CentralCrop(0.7), *square()]),
    "CentralSquare": ("masks", [ops.CentralSquare(), *square()]),
    "ColorJitter": ("photos", square(ops.ColorJitter(0.4, 0.4, 0.4, 0.1))),
    "DistortColor": ("photos", square(ops.DistortColor())),
    "HueSaturationValue": ("photos", square(ops.HueSaturationValue(0.1, 0.2, 0.2))),
    "SSDColorJitter": ("photos", square(ops.SSDColorJitter())),
    "Letterbox": ("boxes", [ops.Letterbox(50, 114)]),
    "RandomBatchResize": ("boxes", [ops.RandomBatchResize([32, 48], ["bilinear", "bicubic"])]),
    "RandomShortestSize": ("boxes", [ops.RandomShortestSize([30, 40], 50)]),
    "ResizeWithin": ("boxes", [ops.ResizeWithin((30, 40), 50)]),
    "Mosaic": ("boxes", square(ops.Mosaic(64))),
    "RandAugment": ("masks", square(ops.RandAugment())),
    "RandomCrop": ("masks", [ops.RandomCrop(40, 4), ops.RandomQuarterTurn()]),
    "RandomPerspective": ("boxes", square(ops.RandomPerspective(), ops.RandomVerticalFlip())),
}


def digest(name):
    kind, stream = STREAMS[name]
    total = hashlib.sha256()
    for batch in bf.Loader(source(kind), stream, batch_size=4, shuffle=True, seed=7, epochs=2):
        for field, values in batch.items():
            total.update(f"{field} {values.dtype} {values.shape}".encode())
            # NumPy's logarithms differ in their last bit from one CPU to another.
            is_computed = values.dtype.kind == "f" and not field.startswith(("image", "video"))
            total.update((values.astype(np.float16) if is_computed else values).tobytes())
    return total.hexdigest()[:16]


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_is_that_of_the_first_release(name):
    recorded = json.loads((Path(__file__).parent / "recorded" / "streams.json").read_text())
    assert digest(name) == recorded[name]


def test_every_recipe_is_pinned():
    assert {name for name in recipes.__all__ if name.islower()} <= STREAMS.keys()


if __name__ == "__main__":
    print(json.dumps({name: digest(name) for name in STREAMS}, indent=2))
