"""Whether anything grows over thousands of epochs and loaders. Linux only.

Each row runs in a process group of its own, which is all that its Ctrl-C reaches. A round has
whole and broken-off epochs of one lasting loader, loaders that are closed or just dropped, a
resume, Ctrl-C at a random moment, and now and then a fork. `bf.Loader`'s rows also meet bad files.
The figures are taken at rest, over the process and its children. It fails if one of them grows.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import itertools
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import machine
from PIL import Image

import batchfeed as bf

ROWS = ("threads", "processes", "drop-in-threads", "drop-in-processes")
PHOTOS, BATCH, SIDE = 24, 8, 160  # smaller batches are grouped, in numbers that follow the timing
# By how much the last third of a run may lie above the first.
SLACK = {"MB": 12, "Shared MB": 4, "Threads": 0, "Descriptors": 0, "Processes": 0, "Objects": 600}


def write_photos(root: Path) -> None:
    rng = np.random.default_rng(0)
    for folder in ("whole/a", "damaged/a"):
        (root / folder).mkdir(parents=True)
        for number in range(PHOTOS):
            noise = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8))
            noise.resize((96 + number, 80)).save(root / folder / f"{number}.jpg")
    cut, empty, other = (root / f"damaged/a/{number}.jpg" for number in range(3))
    cut.write_bytes(cut.read_bytes()[:-300])
    empty.write_bytes(b"")
    other.write_bytes(b"<html>")


def maker(row: str, root: Path) -> Callable[[], Any]:
    if not row.startswith("drop-in"):
        options = {"batch_size": BATCH, "shuffle": True, "on_error": "replace"}
        options["workers"] = bf.Processes(1) if row == "processes" else 2
        ops = bf.recipes.imagenet_train(SIDE)
        return lambda: bf.Loader(bf.open(root / "damaged"), ops, cache=bf.Cache("8MB"), **options)

    import torch
    from torchvision import datasets, transforms

    from batchfeed.torch import DataLoader

    torch.set_num_threads(1)
    steps = transforms.Compose([transforms.RandomResizedCrop(SIDE), transforms.ToTensor()])
    options = {"batch_size": BATCH, "shuffle": True, "num_workers": 2}
    if row == "drop-in-processes":  # a function of the user's takes it off the threads
        options |= {"worker_init_fn": abs, "persistent_workers": True}
    return lambda: DataLoader(datasets.ImageFolder(root / "whole", steps), **options)


def usage() -> dict[str, float]:
    own = Path("/proc", str(os.getpid()))
    children = [n for file in own.glob("task/*/children") for n in file.read_text().split()]
    found = Counter({"Processes": 1 + len(children), "Objects": len(gc.get_objects())})
    for process in (own, *(Path("/proc", child) for child in children)):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has ended
            lines = (line.split() for line in (process / "smaps_rollup").read_text().splitlines())
            sizes = {words[0]: int(words[1]) / 1000 for words in lines if words[-1] == "kB"}
            found["MB"] += sizes.get("Pss_Anon:", 0)
            found["Shared MB"] += sizes.get("Pss_Shmem:", 0)
            found["Threads"] += len(os.listdir(process / "task"))
            found["Descriptors"] += len(os.listdir(process / "fd"))
    return dict(found)


def at_rest() -> dict[str, float]:
    """Workers may still be busy or ending; what has leaked is there at every look."""
    looks = []
    gc.collect()
    for _ in range(4):
        time.sleep(0.03)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            looks.append(usage())
    return {name: min(look[name] for look in looks) for name in SLACK}


class Soak:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make, self._random = make, random.Random(0)
        self.counts: Counter[str] = Counter()
        self.lasting = self.loader()

    def loader(self) -> Any:
        self.counts["Loaders"] += 1
        return self._make()

    def epoch(self, loader: Any, steps: int | None = None) -> None:
        self.counts["Epochs"] += 1
        delivered = sum(1 for _ in itertools.islice(loader, steps))
        assert delivered == (steps or PHOTOS // BATCH), delivered

    def round(self, number: int) -> None:
        for _ in range(10):
            self.epoch(self.lasting)
            self.epoch(self.lasting, self._random.randint(1, 2))
        self.epoch(self.loader(), 2)  # dropped with work in flight
        resumed = self.loader()
        resumed.load_state_dict(self.lasting.state_dict())
        next(iter(resumed))
        getattr(resumed, "close", bool)()
        self.interrupt(lambda: self.epoch(self.loader() if number % 2 else self.lasting))
        if number % 4 == 0:
            self.fork(uses_loader=number % 8 == 0)
        self.epoch(self.lasting)

    def interrupt(self, work: Callable[[], None]) -> None:
        """As a terminal does it: to the whole process group, which this process leads."""
        self.counts["Ctrl-C"] += 1
        delay = self._random.uniform(0.001, 0.02)
        timer = threading.Timer(delay, os.killpg, (os.getpid(), signal.SIGINT))
        with contextlib.suppress(KeyboardInterrupt):
            timer.start()
            try:
                while timer.is_alive():
                    work()
            except RuntimeError as error:  # if only PyTorch's workers heard it
                if "exited unexpectedly" not in str(error):
                    raise
            time.sleep(0.2)  # Python swallows one that arrives in a finaliser or a fork's hook
        timer.join()

    def fork(self, uses_loader: bool) -> None:
        self.counts["Forks"] += 1
        batches = iter(self.lasting)
        next(batches)
        if (child := os.fork()) == 0:
            status = 1
            try:
                if uses_loader:
                    self.epoch(self.loader())
                del batches, self.lasting
                gc.collect()
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert len(list(batches)) == PHOTOS // BATCH - 1


def run(row: str, root: Path, seconds: float) -> bool:
    """Prints the row, and says whether it stayed flat. The first quarter of the time warms up."""
    logging.disable()
    report = sys.unraisablehook
    sys.unraisablehook = lambda lost: lost.exc_type is KeyboardInterrupt or report(lost)
    soak, numbers, marks = Soak(maker(row, root)), itertools.count(), []
    for _ in range(12):
        end = time.monotonic() + seconds / 12
        soak.round(next(numbers))
        while time.monotonic() < end:
            soak.round(next(numbers))
        marks.append(at_rest())
    first, last = ({n: min(m[n] for m in part) for n in SLACK} for part in (marks[3:6], marks[9:]))
    grown = [name for name in SLACK if last[name] > first[name] + SLACK[name]]
    cells = [f"{soak.counts[name]:,}" for name in ("Epochs", "Loaders", "Forks", "Ctrl-C")]
    cells += [f"{first[name]:,.0f} to {last[name]:,.0f}" for name in SLACK]
    print(f"| {row} | {' | '.join(cells)} | {', '.join(grown) or 'nothing'} |", flush=True)
    return not grown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--seconds", type=float, default=8, help="for each row; default: 8")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if settings.inside:
        sys.exit(not run(settings.rows[0], settings.inside, settings.seconds))
    titles = ["Row", "Epochs", "Loaders", "Forks", "Ctrl-C", *SLACK, "Grew"]
    print(f"{machine()}\n\n| {' | '.join(titles)} |\n|---|{'--:|' * (len(titles) - 2)}---|")
    sys.stdout.flush()
    statuses = []
    with tempfile.TemporaryDirectory() as root:
        write_photos(Path(root))
        for row in settings.rows:
            command = [sys.executable, __file__, f"--inside={root}", f"--rows={row}"]
            command.append(f"--seconds={settings.seconds}")
            variables = os.environ | {"BATCHFEED_CACHE": f"{root}/cache"}
            with subprocess.Popen(command, env=variables, preexec_fn=os.setpgrp) as process:
                try:
                    statuses.append(process.wait(120 + 3 * settings.seconds))
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
