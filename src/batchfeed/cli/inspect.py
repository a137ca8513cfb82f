"""Describe a data set: format, counts, fields, classes, sizes, and how to load it."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from typing import Any

from batchfeed.audit.opening import open_splits, text_of
from batchfeed.audit.summary import example, summarize
from batchfeed.cli import opening, recipes
from batchfeed.cli.terminal import (
    Result,
    add_number,
    add_workers,
    counted,
    form_text,
    printable,
    table,
)
from batchfeed.storage import urls

_LISTED = 24  # classes; of more, only the largest and the smallest
_BAR = 24
_MORE = "... {:,} more, which --all lists"
_RANGE = "{min:.6g} to {max:.6g}, mean {mean:.6g}"


def configure(parser: argparse.ArgumentParser) -> None:
    opening.add_arguments(parser)
    add_number(parser, "--limit", "how many images, masks or records are looked at", 1000)
    parser.add_argument(
        "--all", action="store_true", help="look at every sample, and list every class"
    )
    add_workers(parser)


def run(arguments: argparse.Namespace) -> Result:
    with opening.options(arguments) as options:
        opened, failures = open_splits(arguments.path, options)
    if not opened:
        raise failures[0]
    shown = opened[-1] if opened[-1].name is None else opened[0]
    source = shown.source
    options |= {"split": shown.name} if shown.name else {}
    sample = example(source)
    report = {
        "format": type(source).__name__,
        "source": repr(source),
        "samples": len(source),
        "splits": {part.name: len(part.source) for part in opened if part.name is not None},
        **summarize(source, sample, None if arguments.all else arguments.limit, arguments.workers),
        "warnings": [*shown.warnings, *map(text_of, failures)],
        "python": "\n".join(_python(arguments.path, options, recipes.suited(source, sample))),
    }
    return report, _lines(report, arguments.all)


def _python(path: str, options: dict[str, Any], recipe: str) -> Iterator[str]:
    shown = {name: repr(value) for name, value in options.items()}
    shown |= {"storage_options": "..."} if "storage_options" in shown else {}  # they hold keys
    named = urls.redacted("".join(f", {name}={value}" for name, value in shown.items()))
    ops = "" if recipe == "none" else f", bf.recipes.{recipe}()"
    yield "import batchfeed as bf"
    yield f"source = bf.open({path!r}{named})"
    yield f"loader = bf.Loader(source{ops}, batch_size=32, shuffle=True)"


def _lines(report: dict[str, Any], everything: bool) -> Iterator[str]:
    rows = [("format", report["format"]), ("source", report["source"])]

    def add(name: str, lines: Iterable[str], looked_at: int = report["samples"]) -> None:
        """The first line has the name, and says if only some samples were looked at."""
        scope = f" (in a random {looked_at:,} samples)" * (looked_at < report["samples"])
        rows.extend(("", line) if n else (name, line + scope) for n, line in enumerate(lines))

    add("samples", [f"{report['samples']:,}"])
    if splits := report["splits"]:
        add("splits", [", ".join(f"{name} {count:,}" for name, count in splits.items())])
    add("fields", table((name, form_text(form)) for name, form in report["fields"].items()))
    if sizes := report["sizes"]:
        add("sizes", _sizes(sizes), report["looked_at"])
    if classes := report["classes"]:
        lines = [_balance(classes), *_bars(classes["counts"], everything)]
        add("classes", lines, classes["looked_at"])
    if values := report["values"]:
        add("labels", _ranges(values["columns"], everything), values["looked_at"])
    if report["unreadable"]:
        bad = counted(report["unreadable"], "sample")
        if not report["fields"]:  # no more are tried after so many failures
            bad = f"the first {bad}" if report["unreadable"] < report["samples"] else bad
        rows.append(("warning", f"{bad} could not be read; `batchfeed check` says why"))
    yield from table(rows + [("warning", text) for text in report["warnings"]])
    yield ""
    yield from report["python"].split("\n")


def _sizes(sizes: dict[str, Any]) -> Iterator[str]:
    if sizes["distinct"] == 1:
        yield "all {width} wide and {height} high".format(**sizes["common"][0])
        return
    span = "{0} {min} to {max}, median {median}"
    yield "; ".join(span.format(side, **sizes[side]) for side in ("width", "height"))
    if common := [size for size in sizes["common"] if size["count"] > 1]:
        yield "most often " + ", ".join("{width}x{height} ({count:,})".format(**s) for s in common)


def _ranges(columns: list[dict[str, Any]], everything: bool) -> Iterator[str]:
    shown, rows = columns if everything else columns[:_LISTED], []
    for column in shown:
        parts = [_RANGE.format(**column)] if "min" in column else []
        parts += [f"{column['unknown']:,} not finite"] if column["unknown"] else []
        rows.append((printable(column["name"])[:48], "; ".join(parts)))
    yield from table(rows)
    if len(shown) < len(columns):
        yield _MORE.format(len(columns) - len(shown))


def _balance(classes: dict[str, Any]) -> str:
    counts = [entry["count"] for entry in classes["counts"]]
    text = f"{len(counts):,} over {sum(counts):,} {classes['unit']}"
    if len(present := [count for count in counts if count]) > 1:
        ratio = max(present) / min(present)
        text += ", balanced" if ratio == 1 else f", largest to smallest {ratio:,.1f} : 1"
    return text + f", {counts.count(0):,} empty" * (0 in counts)


def _bars(counts: list[dict[str, Any]], everything: bool) -> Iterator[str]:
    left_out = len(counts) - _LISTED // 2 if len(counts) > _LISTED and not everything else 0
    if left_out:
        counts = sorted(counts, key=lambda entry: -entry["count"])
        del counts[_LISTED // 4 : -_LISTED // 4]
    most = max(entry["count"] for entry in counts)
    digits, rows = max(len(str(entry["label"])) for entry in counts), []
    for entry in counts:
        label, count = entry["label"], entry["count"]
        name = printable(entry["name"] or "") if entry["name"] != str(label) else ""
        bar = "#" * -(-_BAR * count // max(most, 1))
        rows.append((f"{label:>{digits}} {name[:48]}", f"{count:>{len(f'{most:,}')},} {bar}"))
    lines = table(rows)
    if left_out:
        lines.insert(_LISTED // 4, _MORE.format(left_out))
    yield from lines
