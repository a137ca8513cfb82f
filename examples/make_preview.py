"""Draw the README picture from generated data: python examples/make_preview.py OUT.png"""

from __future__ import annotations

import sys

import numpy as np
from PIL import Image, ImageDraw

import batchfeed as bf

SIDES = {"triangle": 3, "square": 4, "hexagon": 6}
SIZE = (400, 400)
PLACES = [(115, 130, 75), (285, 175, 80), (175, 295, 65)]  # x, y and radius


def scene() -> dict[str, np.ndarray]:
    """Three shapes in front of a sky and a field, each with its box and its mask."""
    image = Image.new("RGB", SIZE, (96, 140, 190))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 250, *SIZE), (70, 110, 75))
    draw.ellipse((310, 25, 365, 80), (250, 240, 200))
    masks = []
    for sides, circle in zip(SIDES.values(), PLACES, strict=True):
        masks.append(mask := Image.new("L", SIZE))
        ImageDraw.Draw(mask).regular_polygon(circle, sides, 10, 255)
        image.paste((225, 220, 210), mask=mask)
    return {
        "image": np.asarray(image),
        "boxes": np.array([mask.getbbox() for mask in masks], np.float32),
        "labels": np.arange(len(masks)),
        "masks": np.stack([np.asarray(mask) // 255 for mask in masks]),
    }


def main(path: str) -> None:
    ops = [
        bf.ops.RandomResizedCrop(200, scale=(0.4, 1.0)),
        bf.ops.RandomHorizontalFlip(),
        bf.ops.ColorJitter(0.3, 0.3, 0.4, 0.08),
        bf.ops.Normalize(bf.recipes.IMAGENET_MEAN, bf.recipes.IMAGENET_STD),
    ]
    with bf.Loader([scene()] * 8, ops, batch_size=8) as loader:
        sheet = bf.viz.grid(loader.peek(), ops, classes=list(SIDES), columns=4, size=200)
    sheet.save(path, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
