"""Measures batchfeed beside its peers: each in its own environment and process, taking turns.

A benchmark has two sides. The driver lists `Contender`s and calls `compare`. Each contender is a
script that builds an endless iterator of batches and hands it to `serve`. This file and `runner`
import only the standard library, as every peer's environment loads them.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import operator
import os
import platform
import resource
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner import MARK, Runner

HERE = Path(__file__).resolve().parent
PEERS = HERE.parent / "build" / "peers"

# What each peer's environment holds.
REQUIREMENTS = {
    "torchvision": ["torch", "torchvision"],
    "tfdata": ["tensorflow-cpu"],
    "grain": ["grain", "opencv-python-headless"],
    "dali": ["nvidia-dali-cuda120", "numpy"],
}
_WARM_UP = 3  # seconds, which fill caches and drain what was prefetched
_QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "CUDA_VISIBLE_DEVICES": "",
}


def environment(name: str, requirements: Sequence[str] = (), python: str = sys.executable) -> str:
    """The interpreter of a peer's environment, which is made on first use."""
    folder = PEERS / name
    wanted = list(requirements or REQUIREMENTS[name])
    stamp = folder / "requirements.json"
    if not stamp.exists() or json.loads(stamp.read_text()) != wanted:
        print(f"installing {' '.join(wanted)} for {name}", file=sys.stderr)
        if not folder.exists():
            subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *wanted], check=True)
        stamp.write_text(json.dumps(wanted))
    return str(folder / "bin/python")


@dataclass(frozen=True)
class Contender:
    """`script` (under benchmarks/) is run by `python`, and gets `arguments` from `serve`."""

    name: str
    script: str
    arguments: dict[str, Any]
    python: str = sys.executable
    note: str = ""


def options(description: str | None) -> argparse.ArgumentParser:
    """A parser with the options that `compare` reads."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=5, help="of each round; default: 5")
    parser.add_argument("--turn", type=float, default=0.25, help="seconds; default: %(default)s")
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help="contenders, by a part of the name"
    )
    return parser


def compare(contenders: Sequence[Contender], settings: argparse.Namespace) -> dict[str, float]:
    """Print the table, and return each contender's rate. Ratios are to the first."""
    chosen = [c for c in contenders if any(part in c.name for part in settings.only or [""])]
    results = _race(chosen, settings)
    rates = [statistics.mean(result["rates"]) for result in results]

    rounds = f"{settings.rounds} rounds of {settings.seconds:g} s"
    print(f"\n{machine()}; {settings.threads} threads; {rounds}\n")
    print(f"| Loader | Samples/s | {chosen[0].name} is | By round | CPU ms each | Peak MB | Note |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for contender, result, rate in zip(chosen, results, rates, strict=True):
        ratios = sorted(map(operator.truediv, results[0]["rates"], result["rates"]))
        cells = [
            f"{contender.name} {result['version']}".strip(),
            f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}",
            f"{rates[0] / rate:.2f}x",
            f"{ratios[0]:.2f} to {ratios[-1]:.2f}",
            f"{result['cpu_ms']:.3g}",
            f"{result['megabytes']:,.0f}",
            contender.note,
        ]
        print(f"| {' | '.join(cells)} |")
    return {contender.name: rates[number] for number, contender in enumerate(chosen)}


def machine() -> str:
    info = Path("/proc/cpuinfo")
    names = [
        x for x in (info.read_text() if info.exists() else "").splitlines() if "model name" in x
    ]
    processor = names[0].partition(": ")[2] if names else platform.machine()
    return f"{processor}, {os.cpu_count()} cores"


def _race(contenders: Sequence[Contender], settings: argparse.Namespace) -> list[dict[str, Any]]:
    """Turns are short, as a shared machine's speed changes from one second to the next."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that nothing is left paused
    with contextlib.ExitStack() as cleanup:
        runners, variables = [], {**_QUIET, "PYTHONPATH": str(HERE)}
        for one in contenders:
            order = json.dumps({"threads": settings.threads, "with": one.arguments})
            command = [one.python, str(HERE / one.script), order]
            runners.append(Runner(one.name, command, variables, cleanup))
        for _ in range(settings.rounds * math.ceil(settings.seconds / settings.turn)):
            for runner in runners:
                runner.run(settings.turn)
        return [runner.finish(settings.rounds) for runner in runners]


def serve(start: Callable[..., Iterator[int]], version: str = "") -> None:
    """Run `start(threads=..., **arguments)`, which yields each batch's sample count for ever."""
    order = json.loads(sys.argv[1])
    if hasattr(os, "sched_setaffinity"):  # hidden helper threads must not get CPUs of their own
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: order["threads"]])
    counts = start(threads=order["threads"], **order["with"])
    next(counts)
    rate_of(counts, _WARM_UP)
    asked_to_end = []
    signal.signal(signal.SIGUSR1, lambda *_: asked_to_end.append(time.monotonic()))
    cpu, times, totals = _usage()[0], [time.monotonic()], [0]
    print(f"\n{MARK}null", flush=True)
    while not asked_to_end or times[-1] < asked_to_end[0]:
        totals.append(totals[-1] + next(counts))
        times.append(time.monotonic())
    seconds, megabytes = _usage()
    costs = {"cpu_ms": 1000 * (seconds - cpu) / totals[-1], "megabytes": megabytes}
    report = json.dumps({"times": times, "totals": totals, "version": version, **costs})
    print(f"\n{MARK}{report}", flush=True)


def rate_of(counts: Iterator[int], seconds: float) -> float:
    """Samples a second, over at least `seconds`."""
    samples, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        samples += next(counts)
    return samples / elapsed


def _usage() -> tuple[float, float]:
    """CPU seconds and peak resident megabytes, summed over this process and its live children."""
    own = resource.getrusage(resource.RUSAGE_SELF)
    seconds = own.ru_utime + own.ru_stime
    megabytes = own.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    if (status := Path("/proc/self/status")).exists():  # Linux's ru_maxrss includes the driver's
        megabytes = int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(fields[1]) == os.getpid():
            seconds += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
            megabytes += int(fields[21]) * resource.getpagesize() / 1e6
    return seconds, megabytes
