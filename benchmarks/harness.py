"""Measures batchfeed beside its peers: each in its own environment and process, taking turns.

A benchmark has two sides. The driver lists `Contender`s and calls `compare`. Each contender is a
script that builds an endless iterator of batches and hands it to `serve`. This file imports only
the standard library, as every peer's environment loads it.
"""

from __future__ import annotations

import argparse
import contextlib
import json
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

HERE = Path(__file__).resolve().parent
PEERS = HERE.parent / "build" / "peers"

# What each peer's environment holds.
REQUIREMENTS = {
    "torchvision": ["torch", "torchvision"],
    "tfdata": ["tensorflow-cpu"],
    "grain": ["grain", "opencv-python-headless"],
    "dali": ["nvidia-dali-cuda120", "numpy"],
}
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
    parser.add_argument("--seconds", type=float, default=5, help="of each turn; default: 5")
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help="contenders, by a part of the name"
    )
    return parser


def compare(contenders: Sequence[Contender], settings: argparse.Namespace) -> dict[str, float]:
    """Print the table, and return each contender's median rate. Ratios are to the first."""
    chosen = [c for c in contenders if any(part in c.name for part in settings.only or [""])]
    turns: dict[str, list[dict[str, Any]]] = {contender.name: [] for contender in chosen}
    for _ in range(settings.rounds):
        for contender in chosen:
            turns[contender.name].append(_turn(contender, settings))
            print(f"{contender.name}: {turns[contender.name][-1]['rate']:,.0f}/s", file=sys.stderr)
    rates = {name: statistics.median(t["rate"] for t in runs) for name, runs in turns.items()}

    print(f"\n{machine()}; {settings.threads} threads; median of {settings.rounds} turns\n")
    print(f"| Loader | Samples/s | Range | {chosen[0].name} is | CPU ms each | Peak MB | Note |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for contender in chosen:
        runs, rate = turns[contender.name], rates[contender.name]
        spread = sorted(run["rate"] for run in runs)
        cells = [
            f"{contender.name} {runs[0]['version']}".strip(),
            f"{rate:,.0f}",
            f"{spread[0]:,.0f} to {spread[-1]:,.0f}",
            f"{rates[chosen[0].name] / rate:.2f}x",
            f"{statistics.median(run['cpu_ms'] for run in runs):.3g}",
            f"{max(run['megabytes'] for run in runs):,.0f}",
            contender.note,
        ]
        print(f"| {' | '.join(cells)} |")
    return rates


def machine() -> str:
    info = Path("/proc/cpuinfo")
    names = [
        x for x in (info.read_text() if info.exists() else "").splitlines() if "model name" in x
    ]
    processor = names[0].partition(": ")[2] if names else platform.machine()
    return f"{processor}, {os.cpu_count()} cores"


def _turn(contender: Contender, settings: argparse.Namespace) -> dict[str, Any]:
    order = {"seconds": settings.seconds, "threads": settings.threads, "with": contender.arguments}
    command = [contender.python, str(HERE / contender.script), json.dumps(order)]
    variables = {**os.environ, **_QUIET, "PYTHONPATH": str(HERE)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    for _ in range(3):  # GluonCV's workers sometimes deadlock
        with subprocess.Popen(command, env=variables, preexec_fn=os.setpgrp, **pipes) as process:
            try:
                output, errors = process.communicate(timeout=60 + 2 * settings.seconds)
            except subprocess.TimeoutExpired:
                print(f"{contender.name} hung, and starts again", file=sys.stderr)
                continue
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode:
            raise SystemExit(f"{contender.name} failed:\n{errors[-3000:]}")
        return json.loads(output.splitlines()[-1])
    raise SystemExit(f"{contender.name} hangs")


def serve(start: Callable[..., Iterator[int]], version: str = "") -> None:
    """Time `start(threads=..., **arguments)`, which yields each batch's sample count for ever."""
    order = json.loads(sys.argv[1])
    if hasattr(os, "sched_setaffinity"):  # hidden helper threads must not get CPUs of their own
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: order["threads"]])
    counts = start(threads=order["threads"], **order["with"])
    next(counts)
    rate_of(counts, min(1.0, order["seconds"]))  # warms caches, and drains what was prefetched
    cpu, began = _usage()[0], time.perf_counter()
    rate = rate_of(counts, order["seconds"])
    elapsed, (total, megabytes) = time.perf_counter() - began, _usage()
    cpu_ms = 1000 * (total - cpu) / (rate * elapsed)
    print(json.dumps({"rate": rate, "cpu_ms": cpu_ms, "megabytes": megabytes, "version": version}))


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
