"""The Carvana training recipe beside the usual OpenCV generator, and the cost of a submission.

Both loaders resize image and mask to a square, shift the colours, shift and scale, mirror, and
scale to 0..1. They read the same files: the folder's images, and its masks saved again as PNG.
"""

from __future__ import annotations

import json
import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from harness import Contender, compare, environment, options
from PIL import Image

import batchfeed as bf


def time_submission(mask: np.ndarray, size: int) -> None:
    height, width = mask.shape
    small = np.asarray(Image.fromarray(mask).resize((size, size)), np.float32)
    restore = partial(bf.inference.restore_map, original_size=mask.shape)
    stretch = np.diag([size / width, size / height, 1])
    turn = np.array([[0.98, 0.17, -30], [-0.17, 0.98, 50], [0, 0, 1]]) @ stretch
    steps = {
        f"rle.encode, {dtype}, {order}": partial(bf.rle.encode, mask.astype(dtype), order)
        for dtype in ("bool", "uint8", "int64")
        for order in ("rows", "columns")
    }
    steps[f"restore_map from {size}, float32, resized"] = partial(restore, small, stretch)
    steps[f"restore_map from {size}, bool, resized"] = partial(restore, small > 0, stretch)
    steps[f"restore_map from {size}, float32, rotated"] = partial(restore, small, turn)
    print(f"\n| One {width}x{height} mask | Median ms |\n|---|--:|")
    for name, step in steps.items():
        print(
            f"| {name} | {1000 * statistics.median(timeit.repeat(step, number=1, repeat=21)):.2f} |"
        )


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("folder", type=Path, help="holds train/ and train_masks/")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=16)
    settings = parser.parse_args()
    source = bf.sources.Pairs(settings.folder / "train", settings.folder / "train_masks", True)
    with tempfile.TemporaryDirectory() as scratch:
        files = []
        for index in range(min(len(source), 200)):
            image = Path(scratch, "images", f"{index}{Path(source.key(index)).suffix}")
            mask = Path(scratch, "masks", f"{index}.png")
            for path in (image, mask):
                path.parent.mkdir(exist_ok=True)
            image.symlink_to(source.key(index))
            Image.fromarray(np.asarray(source[index]["mask"]) * 255).save(mask)
            files.append((str(image), str(mask)))
        listing = Path(scratch, "files.json")
        listing.write_text(json.dumps(files))
        shape = {"size": settings.size, "batch_size": settings.batch_size}
        script, ours = "jobs/carvana_batchfeed.py", {"folder": scratch, **shape}
        contenders = [
            Contender("batchfeed", script, {**ours, "keras": False}, note="CHW, int64 masks"),
            Contender("batchfeed, keras=True", script, {**ours, "keras": True}, note="HWC"),
            Contender(
                "OpenCV",
                "jobs/carvana_opencv.py",
                {"listing": str(listing), **shape},
                environment("grain"),  # which has OpenCV
                "one thread, no antialiasing, HWC",
            ),
        ]
        compare(contenders, settings)
    time_submission(np.asarray(source[0]["mask"]), settings.size)


if __name__ == "__main__":
    main()
