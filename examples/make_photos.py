"""Write a small set of photo-like JPEGs in class folders: python examples/make_photos.py OUT"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SIZES = [(500, 375), (500, 333), (375, 500), (640, 480), (400, 300)]
SIDES = {"triangle": 3, "square": 4, "pentagon": 5, "hexagon": 6}


def photo(rng: np.random.Generator, sides: int) -> Image.Image:
    """A polygon under noise at several scales, which compresses about as badly as a photo."""
    size = SIZES[rng.integers(len(SIZES))]
    image = Image.new("RGB", size, tuple(rng.integers(60, 200, 3).tolist()))
    circle = (*(rng.uniform(0.35, 0.65, 2) * size), min(size) / 3)
    colour = tuple(rng.integers(0, 256, 3).tolist())
    ImageDraw.Draw(image).regular_polygon(circle, sides, rng.uniform(0, 90), colour)
    pixels = np.asarray(image, np.float32)
    for grain, bands in ((64, 3), (16, 3), (4, 1), (2, 1)):
        noise = rng.integers(0, 64, (size[1] // grain, size[0] // grain, bands), np.uint8)
        smooth = Image.fromarray(noise.squeeze()).resize(size, Image.Resampling.BICUBIC)
        pixels += np.atleast_3d(smooth) - np.float32(32)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def main(root: Path, per_class: int = 64) -> None:
    rng = np.random.default_rng(0)
    for name, sides in SIDES.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            photo(rng, sides).save(root / name / f"{number:03}.jpg", quality=92)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
