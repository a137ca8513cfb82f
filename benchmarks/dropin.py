"""One script, with `batchfeed.torch.DataLoader` and with PyTorch's. Needs the extra `frameworks`.

The rows: "folder" is ImageFolder with a random resized crop, a flip, ToTensor and Normalize, also
beside `bf.Loader`; "timm" is timm's training transform with RandAugment and erasing; "own" is a
user's Dataset that opens files with Pillow; "albumentations" is a segmentation pipeline on
`cv2.imread`; "python" and "tiny" cannot be converted, on photos and on 28x28 arrays.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
from harness import Contender, compare, options
from PIL import Image

ROWS = ("folder", "timm", "own", "albumentations", "python", "tiny")


def write_photos(root: Path, count: int = 100) -> None:
    """JPEGs of ImageNet's usual size and weight: noise at many scales."""
    rng = np.random.default_rng(0)
    (root / "class").mkdir(parents=True)
    for number in range(count):
        layers = [
            Image.fromarray(rng.integers(0, 256, (375 // n, 500 // n, 3), np.uint8))
            for n in (3, 9, 27, 81)
        ]
        pixels = np.mean([layer.resize((500, 375)) for layer in layers], axis=0).astype(np.uint8)
        Image.fromarray(pixels).save(root / f"class/{number}.jpg", quality=92, subsampling=0)


def write_masks(photos: Path, masks: Path) -> None:
    masks.mkdir()
    for path in photos.glob("*/*"):
        with Image.open(path) as photo:
            coarse = np.asarray(photo.convert("L").resize((12, 9))) // 32
            mask = Image.fromarray(coarse).resize(photo.size, Image.Resampling.NEAREST)
        mask.save(masks / f"{path.stem}.png")


def main() -> None:
    parser = options(__doc__)
    parser.add_argument(
        "folder", nargs="?", help="class folders of JPEGs; by default some are made"
    )
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--batch-size", type=int, default=64, help="default: %(default)s")
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        photos, masks = Path(settings.folder or f"{scratch}/photos"), Path(scratch, "masks")
        if not settings.folder:
            write_photos(photos)
        if "albumentations" in settings.rows:
            write_masks(photos, masks)
        for row in settings.rows:
            print(f"\n## {row}")
            given = {"row": row, "photos": str(photos), "masks": str(masks)}
            given["batch_size"] = settings.batch_size
            loaders = ["drop-in", "PyTorch", *["bf.Loader"] * (row == "folder")]
            compare(
                [Contender(n, "jobs/dropin.py", given | {"loader": n}) for n in loaders], settings
            )


if __name__ == "__main__":
    main()
