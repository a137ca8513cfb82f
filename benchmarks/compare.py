"""ImageNet on a folder of JPEGs: batchfeed beside torchvision, tf.data, Grain and DALI.

For "train", all shuffle, take a random resized crop of 224, mirror, normalise to float32 and
batch. "eval" and "modern" are the recipes imagenet_eval and imagenet_modern.
"""

from __future__ import annotations

import json
import tempfile
from dataclasses import replace
from pathlib import Path

from copies import KINDS, copy_of
from harness import Contender, compare, environment, options

import batchfeed as bf

# Name: environment, its script's own arguments, the jobs that it has, a note.
PEERS = {
    "DALI": ("dali", {}, ("train", "eval"), "on the CPU"),
    "tf.data": ("tfdata", {}, ("train", "eval"), "fast DCT, no antialiasing, HWC"),
    "tf.data, tuned": (
        "tfdata",
        {"tuned": True},
        ("train", "eval"),
        "that, normalising whole rows",
    ),
    "Grain": ("grain", {}, ("train", "eval"), "OpenCV, no antialiasing, HWC"),
    "torchvision": ("torchvision", {}, ("train", "eval", "modern"), "Pillow, worker processes"),
    "decoder": ("grain", {}, ("train",), "a whole decode by libjpeg-turbo, and nothing else"),
}
VARIANTS = {
    "batchfeed, entry points": {"indexed": True},
    "batchfeed, memory cache": {"memory": "2GB"},
}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("folder", help="class folders of JPEGs")
    parser.add_argument("--job", choices=("train", "eval", "modern"), default="train")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--files", choices=KINDS, help="use copies of the photos of this kind")
    parser.add_argument("--release", metavar="PYTHON", help="has an earlier batchfeed, to add")
    settings = parser.parse_args()
    if settings.files:
        settings.folder = copy_of(settings.folder, settings.files)
    source = bf.sources.ImageFolder(settings.folder)
    files = [(source.key(i), int(source.labels[i])) for i in range(len(source))]
    common = {"job": settings.job, "batch_size": settings.batch_size}
    ours = {
        "folder": settings.folder,
        "batch_size": settings.batch_size,
        "recipe": f"imagenet_{settings.job}",
    }
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "files.json")
        # Long epochs spare the peers their stalls between epochs.
        listing.write_text(json.dumps(files * -(-20_000 // len(files))))
        variants = {"batchfeed": {}} | (
            VARIANTS if settings.job == "train" and not settings.files else {}
        )
        contenders = [
            Contender(name, "jobs/imagenet_batchfeed.py", ours | own)
            for name, own in variants.items()
        ]
        if settings.release:
            contenders += [
                replace(one, name=one.name.replace("batchfeed", "release"), python=settings.release)
                for one in contenders
            ]
        for name, (peer, own, jobs, note) in PEERS.items():
            if settings.job in jobs and any(part in name for part in settings.only or [""]):
                arguments = {"listing": str(listing), **common, **own}
                script = f"jobs/imagenet_{name if name == 'decoder' else peer}.py"
                contenders.append(Contender(name, script, arguments, environment(peer), note))
        compare(contenders, settings)


if __name__ == "__main__":
    main()
