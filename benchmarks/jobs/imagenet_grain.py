import json
import math
from importlib.metadata import version
from pathlib import Path

import cv2
import grain
import numpy as np
from harness import serve

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
NORMALISED = ((np.arange(256)[:, None, None] / 255 - MEAN) / STD).astype(np.float32)


def random_crop(image, rng):
    height, width, _ = image.shape
    for _ in range(10):
        area = rng.uniform(0.08, 1) * height * width
        ratio = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < h <= height and 0 < w <= width:
            top, left = rng.integers(height - h + 1), rng.integers(width - w + 1)
            return image[top : top + h, left : left + w]
    return image


def central_crop(image, rng):
    side = min(image.shape[:2]) * 224 // 256
    top, left = ((length - side) // 2 for length in image.shape[:2])
    return image[top : top + side, left : left + side]


def start(threads, listing, job, batch_size):
    crop = random_crop if job == "train" else central_crop

    def load(entry, rng):
        path, label = entry
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        image = cv2.resize(crop(cv2.imdecode(np.fromfile(path, np.uint8), flags), rng), (224, 224))
        if job == "train" and rng.random() < 0.5:
            image = cv2.flip(image, 1)
        return cv2.LUT(image, NORMALISED), label

    cv2.setNumThreads(1)
    files = grain.MapDataset.source(json.loads(Path(listing).read_text()))
    dataset = files.seed(0).shuffle().repeat().random_map(load).batch(batch_size)
    reading = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    for images, _ in dataset.to_iter_dataset(reading):
        yield len(images)


if __name__ == "__main__":
    serve(start, version("grain"))
