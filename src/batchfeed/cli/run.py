"""Load a data set as training would, and report the speed."""

from __future__ import annotations

import argparse
import inspect
import json
from typing import Any

import batchfeed as bf
from batchfeed.cli.terminal import at_least, printable
from batchfeed.core.progress import progress
from batchfeed.workers.cpus import default_workers


def _recipes() -> dict[str, Any]:
    """The recipes that need no argument."""
    found = {name: getattr(bf.recipes, name) for name in bf.recipes.__all__}
    return {
        name: recipe
        for name, recipe in found.items()
        if callable(recipe)
        and all(p.default is not p.empty for p in inspect.signature(recipe).parameters.values())
    }


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="a folder, a file or a quoted glob, as bf.open takes")
    add(
        "--recipe",
        default="imagenet_train",
        choices=_recipes(),
        metavar="NAME",
        help="one of %(choices)s (default: %(default)s)",
    )
    add("--batch-size", type=at_least(1), default=64, metavar="N", help="default: %(default)s")
    add("--workers", type=at_least(0), metavar="N", help="threads (default: the usable CPUs)")
    add("--epochs", type=at_least(1), default=1, metavar="N", help="default: %(default)s")


def _form(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {"shape": [len(value)], "dtype": type(value[0]).__name__}
    return {"shape": list(value.shape), "dtype": str(value.dtype)}


def run(arguments: argparse.Namespace) -> int:
    source = bf.open(arguments.path)
    workers = default_workers() if arguments.workers is None else arguments.workers
    loader = bf.Loader(
        source,
        _recipes()[arguments.recipe](),
        batch_size=arguments.batch_size,
        shuffle=True,
        epochs=arguments.epochs,
        shard=(0, 1),
        workers=workers,
    )
    fields: dict[str, dict[str, Any]] = {}
    with loader, progress(len(source) * arguments.epochs, "images") as advance:
        for batch in loader:
            fields = fields or {name: _form(value) for name, value in batch.items()}
            advance(len(next(iter(batch.values()))))
    stats = loader.stats()
    report = {
        "source": repr(source),
        "recipe": arguments.recipe,
        "batch_size": arguments.batch_size,
        "workers": workers,
        "epochs": arguments.epochs,
        "images": stats["samples"],
        "batches": stats["batches"],
        "seconds": stats["seconds"],
        "images_per_second": stats["samples_per_second"],
        "stage_seconds": stats["stage_seconds"],
        "fields": fields,
    }
    print(json.dumps(report, indent=2) if arguments.json else _text(report))
    return 0


def _text(report: dict[str, Any]) -> str:
    each = {stage: 1000 * s / report["images"] for stage, s in report["stage_seconds"].items()}
    rows = [
        ("source", report["source"]),
        ("recipe", "{recipe}, batches of {batch_size}, {workers} workers".format(**report)),
        *((name, f"{tuple(f['shape'])} {f['dtype']}") for name, f in report["fields"].items()),
        ("ms/image", ", ".join(f"{stage} {ms:.3f}" for stage, ms in each.items() if ms)),
        (
            "speed",
            "{images_per_second:,.0f} images/s ({images:,} in {seconds:.2f} s)".format(**report),
        ),
    ]
    return "\n".join(printable(f"{name:<9} {text}") for name, text in rows)
