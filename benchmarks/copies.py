"""A folder of photos saved again in another way. Copies are made once, under build/copies."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from harness import HERE
from PIL import Image

import batchfeed as bf

# Kind: the most files to make, their suffix, and Pillow's options.
KINDS = {
    "phone": (12, ".jpg", {"quality": 90}),
    "progressive": (200, ".jpg", {"quality": 90, "progressive": True}),
    "png": (100, ".png", {}),
    "webp": (100, ".webp", {"quality": 85}),
}


def mosaic(photos: Iterator[Image.Image]) -> Image.Image:
    """Twelve megapixels of real detail, which an enlarged photo would lack."""
    sheet = Image.new("RGB", (4032, 3024))
    for corner in itertools.product(range(0, 4032, 672), range(0, 3024, 504)):
        sheet.paste(next(photos).resize((672, 504)), corner)
    return sheet


def copy_of(folder: str, kind: str) -> str:
    """Class folders of the photos in `folder`, as files of one of the `KINDS`."""
    name = hashlib.sha256(str(Path(folder).resolve()).encode()).hexdigest()[:12]
    root = HERE.parent / "build" / "copies" / f"{kind}-{name}"
    if not root.exists():
        source, (most, suffix, options) = bf.sources.ImageFolder(folder), KINDS[kind]
        rows = itertools.cycle(range(len(source)))
        photos = (Image.open(source.key(row)).convert("RGB") for row in rows)
        unfinished = root.with_suffix(".part")
        for number in range(min(most, len(source))):
            path = unfinished / str(number % 2) / f"{number}{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            (mosaic(photos) if kind == "phone" else next(photos)).save(path, **options)
        unfinished.rename(root)
    return str(root)
