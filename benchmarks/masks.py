"""Training on colour masks and on remapped ids, beside the same masks in grey.

The photos are the folder's. Each mask has 19 classes in about 60 regions, with the photo's own
outline among them, and is saved as PNG in every form.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
from harness import Contender, compare, options
from PIL import Image, ImageDraw

import batchfeed as bf

COLOURS = np.random.default_rng(0).integers(0, 256, (19, 3), np.uint8)
IDS = np.uint8([7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33])  # Cityscapes' own


def classes_for(outline: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    height, width = outline.shape
    image = Image.fromarray(outline)
    for _ in range(60):
        corners = (rng.random(2) + rng.normal(0, 0.05, (5, 2))) * (width, height)
        ImageDraw.Draw(image).polygon(corners.ravel().tolist(), int(rng.integers(19)))
    return np.asarray(image)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("folder", type=Path, help="holds train/ and train_masks/")
    parser.add_argument("--size", type=int, default=512)
    parser.set_defaults(seconds=2)
    settings = parser.parse_args()
    source, rng = bf.open(settings.folder), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("images", "grey", "ids", "colour", "palette"):
            Path(scratch, name).mkdir()
        for index in range(min(len(source), 32)):
            photo = Path(source.key(index))
            Path(scratch, "images", f"{index}{photo.suffix}").symlink_to(photo)
            classes = classes_for(np.asarray(source[index]["mask"]), rng)
            forms = {"grey": classes, "ids": IDS[classes], "colour": COLOURS[classes]}
            pictures = {name: Image.fromarray(pixels) for name, pixels in forms.items()}
            pictures["palette"] = Image.fromarray(18 - classes)
            pictures["palette"].putpalette(COLOURS[::-1].tobytes())
            for name, picture in pictures.items():
                picture.save(Path(scratch, name, f"{index}.png"))

        def contender(title: str, masks: str, **reading: object) -> Contender:
            job = {"folder": scratch, "masks": masks, "size": settings.size, "reading": reading}
            return Contender(title, "jobs/masks_batchfeed.py", job)

        contenders = [
            contender("grey", "grey"),
            contender("RGB", "colour", palette=COLOURS.tolist()),
            contender("palette in another order", "palette", palette=COLOURS.tolist()),
            contender("remapped", "ids", remap="cityscapes"),
        ]
        rates = compare(contenders, settings)
    for name, rate in rates.items() if "grey" in rates else ():
        print(f"{name}: {rate / rates['grey']:.0%} of the speed on grey masks")


if __name__ == "__main__":
    main()
