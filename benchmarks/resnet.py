"""Training ResNet-50 on one GPU, fed by batchfeed, by DALI and by PyTorch's DataLoader.

All train on ImageNet's crop and flip, channels-last, in bfloat16 autocast. "no loader" repeats one
batch, and so is the most that the GPU can do. Needs torchvision and DALI: `make bench-gpu`.
`--device cpu` only shows that the code runs.
"""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path

from dropin import write_photos
from harness import Contender, compare, options

import batchfeed as bf

LOADERS = ("batchfeed", "no loader", "DALI", "PyTorch")


def main() -> None:
    parser = options(__doc__)
    parser.add_argument(
        "folder", nargs="?", help="class folders of JPEGs; by default some are made"
    )
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--batch-size", type=int, default=256, help="default: %(default)s")
    parser.set_defaults(threads=min(len(os.sched_getaffinity(0)), 8), seconds=15, turn=5)
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not settings.folder:
            write_photos(Path(scratch, "photos"))
        source = bf.open(settings.folder or Path(scratch, "photos"))
        files = [(source.key(i), int(label) % 1000) for i, label in enumerate(source.labels)]
        files *= -(-200 * settings.batch_size // len(files))  # no stalls between short epochs
        (listing := Path(scratch, "files.json")).write_text(json.dumps(files))
        given = {"listing": str(listing), "batch_size": settings.batch_size}
        given |= {"device": settings.device, "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
        compare([Contender(n, "jobs/resnet.py", given | {"loader": n}) for n in LOADERS], settings)


if __name__ == "__main__":
    main()
