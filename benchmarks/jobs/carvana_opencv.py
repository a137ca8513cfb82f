"""The generator that Keras solutions to Carvana use: a loop over OpenCV calls on one thread."""

import itertools
import json
from pathlib import Path

import cv2
import numpy as np
from harness import serve


def augmented(image_path, mask_path, size, rng):
    image = cv2.resize(cv2.imread(image_path), (size, size))
    mask = cv2.resize(cv2.imread(mask_path, cv2.IMREAD_GRAYSCALE), (size, size))
    if rng.random() < 0.5:
        bands = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2HSV))
        shifts = rng.uniform(-1, 1, 3) * (50, 5, 15)
        shifted = list(map(cv2.add, bands, shifts.tolist()))
        image = cv2.cvtColor(cv2.merge(shifted), cv2.COLOR_HSV2BGR)
    if rng.random() < 0.5:
        matrix = np.diag([*[rng.uniform(0.9, 1.1)] * 2, 1])
        matrix[:2, 2] = size * ((1 - matrix[0, 0]) / 2 + rng.uniform(-0.0625, 0.0625, 2))
        image, mask = (cv2.warpPerspective(p, matrix, (size, size)) for p in (image, mask))
    if rng.random() < 0.5:
        image, mask = cv2.flip(image, 1), cv2.flip(mask, 1)
    return image, mask[..., None]


def start(threads, listing, size, batch_size):
    cv2.setNumThreads(1)
    rng = np.random.default_rng(0)
    files = itertools.cycle(json.loads(Path(listing).read_text()))
    while True:
        samples = [augmented(*next(files), size, rng) for _ in range(batch_size)]
        images, _ = (np.array(part, np.float32) / 255 for part in zip(*samples, strict=True))
        yield len(images)


if __name__ == "__main__":
    serve(start, cv2.__version__)
