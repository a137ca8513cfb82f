"""ImageNet training on a folder of JPEGs: batchfeed beside torchvision, tf.data, Grain and DALI.

All of them shuffle, take a random resized crop of 224, mirror, normalise to float32 and batch.
"""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

from harness import Contender, compare, environment, options

import batchfeed as bf

PEERS = {
    "DALI": ("dali", "on the CPU"),
    "tf.data": ("tfdata", "fast DCT, no antialiasing, HWC"),
    "Grain": ("grain", "OpenCV, no antialiasing, HWC"),
    "torchvision": ("torchvision", "Pillow, worker processes"),
}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("folder", help="class folders of JPEGs")
    parser.add_argument("--batch-size", type=int, default=64)
    settings = parser.parse_args()
    source = bf.sources.ImageFolder(settings.folder)
    files = [(source.key(i), int(source.labels[i])) for i in range(len(source))]
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "files.json")
        # Long epochs spare the peers their stalls between epochs.
        listing.write_text(json.dumps(files * -(-20_000 // len(files))))
        ours = {"folder": settings.folder, "batch_size": settings.batch_size}
        theirs = {"listing": str(listing), "batch_size": settings.batch_size}
        contenders = [Contender("batchfeed", "jobs/imagenet_batchfeed.py", ours)]
        for name, (peer, note) in PEERS.items():
            if any(part in name for part in settings.only or [""]):
                script = f"jobs/imagenet_{peer}.py"
                contenders.append(Contender(name, script, theirs, environment(peer), note))
        compare(contenders, settings)


if __name__ == "__main__":
    main()
