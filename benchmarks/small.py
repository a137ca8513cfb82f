"""Shuffled, normalised Fashion-MNIST beside torchvision; or a replay buffer's size and speed."""

from __future__ import annotations

import importlib.util
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import Contender, compare, environment, options

import batchfeed as bf
from batchfeed.sources.small.base import read_unpacked


def loaders(settings) -> None:
    ours = {"folder": settings.folder, "batch_size": settings.batch_size, "output": "numpy"}
    script = "jobs/small_batchfeed.py"
    contenders = [Contender("batchfeed", script, ours, note="NumPy arrays")]
    if importlib.util.find_spec("torch"):
        tensors = Contender("batchfeed", script, ours | {"output": "torch"}, note="tensors")
        contenders = [tensors, Contender("batchfeed numpy", script, ours)]
    for mode in ("binarize", "logit"):
        contenders.append(
            Contender(f"batchfeed {mode}", script, ours | {"mode": mode}, note="the Preprocessor")
        )
    with tempfile.TemporaryDirectory() as root:
        if any(part in "torchvision" for part in settings.only or [""]):
            raw = Path(root, "FashionMNIST", "raw")  # torchvision reads only unpacked files
            raw.mkdir(parents=True)
            for split in ("train", "test"):
                for path in bf.sources.FashionMNIST(settings.folder, split).files:
                    (raw / Path(path).name.removesuffix(".gz")).write_bytes(read_unpacked(path))
            theirs = {"root": root, "batch_size": settings.batch_size}
            python = environment("torchvision")
            contenders.append(Contender("torchvision", "jobs/small_torchvision.py", theirs, python))
        compare(contenders, settings)


def replay(capacity: int = 100_000) -> None:
    rng = np.random.default_rng(0)
    frames = rng.integers(0, 256, (64, 80, 80), np.uint8)
    buffer = bf.replay.Buffer(capacity)
    steps, began = capacity + capacity // 10, time.perf_counter()
    for step in range(steps):
        buffer.add(frames[step % 64], step % 4, 1.0, terminated=step % 500 == 499)
    adding = (time.perf_counter() - began) / steps
    times = []
    for _ in range(2000):
        began = time.perf_counter()
        buffer.sample(32, rng)
        times.append(1000 * (time.perf_counter() - began))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (sys.platform == "darwin" or 1024)
    print(
        f"{buffer!r} of 80x80: {buffer.nbytes / 1e6:.0f} MB, in a process of {peak / 1e6:.0f} MB; "
        f"add {1e6 * adding:.0f} us; sample(32) {np.median(times):.3f} ms "
        f"(99th percentile {np.percentile(times, 99):.3f})"
    )


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("target", choices=("loaders", "replay"))
    parser.add_argument("--folder", default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--batch-size", type=int, default=128)
    settings = parser.parse_args()
    if settings.target == "replay":
        replay()
    else:
        loaders(settings)


if __name__ == "__main__":
    main()
