"""What batchfeed costs: its stages, memory, the GIL, huge listings, the index and the import."""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from harness import HERE, machine, rate_of

import batchfeed as bf
from batchfeed.audit.bottleneck import since


def resident() -> float:
    """Megabytes; Linux only."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def training(source: object, workers: int, **options: object) -> Iterator[int]:
    recipe = bf.recipes.imagenet_train()
    options = {
        "batch_size": 64,
        "shuffle": True,
        "epochs": None,
        "last_batch": "rollover",
    } | options
    return (len(batch["label"]) for batch in bf.Loader(source, recipe, workers=workers, **options))


def stages(folder: str) -> None:
    """On one thread, so that no stage waits for another."""
    source, recipe = bf.open(folder), bf.recipes.imagenet_train()
    names = ["read", "plan", "decode", "render"]
    print(f"| ms an image | {' | '.join(names)} | all |\n|---|{'--:|' * 5}")
    for name in ("plain", "entry points", "memory cache"):
        if name == "entry points":
            bf.index(source)
        cache = bf.Cache("2GB") if name == "memory cache" else None
        options = {"batch_size": 64, "shuffle": True, "epochs": None, "last_batch": "rollover"}
        with bf.Loader(source, recipe, workers=0, cache=cache, **options) as loader:
            counts = (len(batch["label"]) for batch in loader)
            rate_of(counts, 2)
            before = loader.stats()
            rate_of(counts, 5)
            after = loader.stats()
        seconds = list(map(since(after, before)["stage_seconds"].get, names))
        each = [1000 * s / (after["samples"] - before["samples"]) for s in (*seconds, sum(seconds))]
        print(f"| {name} | {' | '.join(f'{ms:.3f}' for ms in each)} |")


def index(folder: str) -> None:
    source, ratios = bf.open(folder), []
    for _ in range(7):
        with tempfile.TemporaryDirectory() as os.environ["BATCHFEED_CACHE"]:
            counts = training(source, 2)
            rate_of(counts, 0.5)
            epoch = len(source) / rate_of(counts, 1)
            del counts
            began = time.perf_counter()
            bf.index(source, workers=2)
            ratios.append((time.perf_counter() - began) / epoch)
            size = sum(f.stat().st_size for f in Path(os.environ["BATCHFEED_CACHE"]).glob("*/*"))
    share = size / sum(os.path.getsize(source.key(i)) for i in range(len(source)))
    print(f"the index takes {statistics.median(ratios):.2f} epochs, and {share:.1%} of the bytes")


def memory(folder: str) -> None:
    counts, sizes = training(bf.open(folder), 2), []
    for _ in range(6):
        rate_of(counts, 2)
        sizes.append(f"{resident():.0f}")
    print(f"memory every 2 s: {', '.join(sizes)} MB")


def gil(folder: str) -> None:
    counts, ratios = training(bf.open(folder), 1), []
    rate_of(counts, 1)
    for _ in range(3):
        alone, stop = rate_of(counts, 2), []

        def spin(stop: list[bool] = stop) -> None:
            while not stop:
                pass

        spinner = threading.Thread(target=spin)
        spinner.start()
        rate_of(counts, 0.5)
        ratios.append(rate_of(counts, 2) / alone)
        stop.append(True)
        spinner.join()
    print(f"one worker beside a busy Python thread: {statistics.median(ratios):.0%} of its speed")


def million(folder: str) -> None:
    """Hard links in class folders and in one folder, kept in build/. Each opening is a process."""
    program = """if True:
        import sys, time, batchfeed as bf
        opener, began = eval(sys.argv[1]), time.perf_counter()
        source = opener(sys.argv[2])
        opened = time.perf_counter()
        loader = bf.Loader(source, bf.recipes.imagenet_train(), batch_size=64, shuffle=True)
        next(iter(loader)), loader.state_dict()
        print(f"{len(source):,} files in {opened - began:.2f} s;", end=" ")
        print(f"a shuffled batch and the state {time.perf_counter() - opened:.2f} s later")
    """
    photo, root = bf.open(folder).key(0), HERE.parent / "build" / "million"
    if not (root / "whole").exists():
        shutil.rmtree(root, ignore_errors=True)
        os.makedirs(root / "flat")
        for label in range(1000):
            os.makedirs(own := f"{root}/classes/n{label:08}")
            first = shutil.copy(photo, f"{root}/{label}")
            for number in range(1000):
                os.link(first, f"{own}/n{label:08}_{number}.JPEG")
                os.link(first, f"{root}/flat/n{label:08}_{number}.JPEG")
        (root / "whole").touch()
    for layout, source in (("classes", "ImageFolder"), ("flat", "Images")):
        turns = [("first", "bf.open"), ("again", "bf.open"), ("again", f"bf.sources.{source}")]
        for turn, opener in turns:
            print(f"{layout}, {turn}, {opener}: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", program, opener, root / layout], check=True)


def cold(folder: str) -> None:
    """One epoch over copies of the files, from the disk and then from the page cache."""
    original = bf.open(folder)
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/var/tmp")) as root:
        Path(root, "all").mkdir()
        paths = [
            shutil.copy(original.key(i % len(original)), f"{root}/all/{i}.jpg") for i in range(6400)
        ]
        os.sync()
        for path in paths:
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for state in ("cold", "warm"):
            counts, began = training(bf.open(root), 2, epochs=1), time.perf_counter()
            print(f"{state}: {sum(counts) / (time.perf_counter() - began):,.0f} images/s")


def importing(folder: str) -> None:
    """With compiled bytecode, as after an installation."""
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryDirectory() as variables["PYTHONPYCACHEPREFIX"]:
        for statement in ("import batchfeed", "import numpy", "from batchfeed import *"):
            program = f"import time; t = time.time(); {statement}; print(time.time() - t)"
            command = [sys.executable, "-c", program]
            times = [float(subprocess.check_output(command, env=variables)) for _ in range(7)]
            print(f"{statement}: {statistics.median(times):.3f} s")


if __name__ == "__main__":
    checks = {
        check.__name__: check for check in (stages, index, memory, gil, million, cold, importing)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks, help="each wants a process of its own")
    parser.add_argument("folder", help="class folders of JPEGs")
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as os.environ["BATCHFEED_CACHE"]:  # without entry points
        checks[arguments.check](arguments.folder)
