"""Load a data set as training would, and report the speed and the bottleneck."""

from __future__ import annotations

import argparse
import time
from typing import Any

from batchfeed.audit.bottleneck import diagnose, since
from batchfeed.audit.summary import form_of
from batchfeed.cli import opening, recipes
from batchfeed.cli.terminal import Result, add_number, add_workers, counted, form_text, table
from batchfeed.core.progress import progress
from batchfeed.engine.stages import Stages
from batchfeed.loader import Loader
from batchfeed.ops.functions import Function

_WARM_UP = 5  # batches, whose rendering is slowed by the first touch of their memory


def configure(parser: argparse.ArgumentParser) -> None:
    opening.add_arguments(parser)
    recipes.add_argument(parser)
    add_number(parser, "--batch-size", "samples in a batch", 64)
    add_workers(parser)
    add_number(parser, "--epochs", "passes over the data", 1)
    add_number(parser, "--steps", "stop after N batches")
    sleep = "sleep this long after each batch, to see whether a model that fast is kept busy"
    add_number(parser, "--step-ms", sleep, 0, least=0, unit="MS")


def run(arguments: argparse.Namespace) -> Result:
    source = opening.opened(arguments)
    recipe, ops = recipes.chosen(arguments, source)
    loader = Loader(
        source,
        ops,
        batch_size=arguments.batch_size,
        shuffle=True,
        epochs=arguments.epochs,
        shard=(0, 1),
        workers=arguments.workers,
    )
    total = len(source) * arguments.epochs
    if arguments.steps:
        total = min(total, arguments.steps * arguments.batch_size)
    fields: dict[str, dict[str, Any]] = {}
    first_wait, warm = 0.0, loader.stats()
    with loader, progress(total, "images") as advance:
        for step, batch in enumerate(loader, 1):
            if step == 1:
                fields = {name: form_of(value) for name, value in batch.items()}
                first_wait = loader.stats()["wait_seconds"]
            if step == _WARM_UP:
                warm = loader.stats()
            advance(len(next(iter(batch.values()))))
            if step == arguments.steps:
                break
            if arguments.step_ms:
                time.sleep(arguments.step_ms / 1000)
    stats = loader.stats()
    entries = Stages.of(ops).entries()
    functions = [entry.op.describe() for entry in entries if isinstance(entry.op, Function)]
    timed = since(stats, warm)
    is_steady = stats["batches"] >= 2 * _WARM_UP and any(timed["stage_seconds"].values())
    timed, first_wait = (timed, 0) if is_steady else (dict(stats), first_wait)
    if not arguments.step_ms:  # batches that were ready must not pass for a slow consumer
        timed["wait_seconds"] = timed["seconds"]
    bottleneck = diagnose(timed, arguments.workers, functions, first_wait)
    report = {
        "source": repr(source),
        "recipe": recipe,
        **{name: getattr(arguments, name) for name in ("batch_size", "workers", "epochs")},
        **{name: stats[name] for name in ("batches", "seconds", "wait_seconds", "stage_seconds")},
        "images": stats["samples"],
        "images_per_second": stats["samples_per_second"],
        "fields": fields,
        "bottleneck": bottleneck | {"steady": is_steady},
    }
    return report, _lines(report)


def _lines(report: dict[str, Any]) -> list[str]:
    each = {stage: 1000 * s / report["images"] for stage, s in report["stage_seconds"].items()}
    batches = "{recipe}, batches of {batch_size}".format(**report)
    speed = "{images_per_second:,.0f} images/s ({images:,} in {seconds:.2f} s)"
    short = f"too few batches to leave the warm-up out; give it {2 * _WARM_UP} or more, by --epochs"
    return table(
        [
            ("source", report["source"]),
            ("recipe", f"{batches}, {counted(report['workers'], 'worker')}"),
            *((name, form_text(form)) for name, form in report["fields"].items()),
            ("ms/image", ", ".join(f"{stage} {ms:.3f}" for stage, ms in each.items() if ms)),
            ("speed", speed.format(**report)),
            *[("note", short)] * (not report["bottleneck"]["steady"]),
            ("bottleneck", "{name}: {reason}".format(**report["bottleneck"])),
            ("try", report["bottleneck"]["advice"]),
        ]
    )
