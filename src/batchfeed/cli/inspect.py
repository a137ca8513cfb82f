"""Describe a data set: format, counts, fields, classes, sizes, and how to load it."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

from batchfeed.audit.opening import open_splits, text_of
from batchfeed.audit.summary import example, summarize
from batchfeed.cli import opening, recipes
from batchfeed.cli.terminal import add_workers, at_least, counted, form_text, printable, show, table
from batchfeed.storage import urls

_LISTED = 24  # classes; of more, only the largest and the smallest
_BAR = 24


def configure(parser: argparse.ArgumentParser) -> None:
    opening.add_arguments(parser)
    add = parser.add_argument
    add(
        "--limit",
        type=at_least(1),
        default=1000,
        metavar="N",
        help="how many images, masks or records are looked at (default: %(default)s)",
    )
    add("--all", action="store_true", help="look at every sample, and list every class")
    add_workers(parser)


def run(arguments: argparse.Namespace) -> int:
    with opening.options(arguments) as options:
        opened, failures = open_splits(arguments.path, options)
    if not opened:
        raise failures[0]
    shown = opened[-1] if opened[-1].split is None else opened[0]
    source = shown.source
    options |= {"split": shown.split} if shown.split else {}
    sample = example(source)
    report = {
        "format": type(source).__name__,
        "source": repr(source),
        "samples": len(source),
        "splits": {one.split: len(one.source) for one in opened if one.split is not None},
        **summarize(source, sample, None if arguments.all else arguments.limit, arguments.workers),
        "warnings": [*shown.warnings, *map(text_of, failures)],
        "python": "\n".join(_python(arguments.path, options, recipes.suited(sample))),
    }
    show(arguments, report, lambda report: _lines(report, arguments.all))
    return 0


def _python(path: str, options: dict[str, Any], recipe: str) -> Iterator[str]:
    shown = {name: repr(value) for name, value in options.items()}
    shown |= {"storage_options": "..."} if "storage_options" in shown else {}  # they hold keys
    named = urls.redacted("".join(f", {name}={value}" for name, value in shown.items()))
    ops = "" if recipe == "none" else f", bf.recipes.{recipe}()"
    yield "import batchfeed as bf"
    yield f"source = bf.open({path!r}{named})"
    yield f"loader = bf.Loader(source{ops}, batch_size=32, shuffle=True)"


def _lines(report: dict[str, Any], everything: bool) -> Iterator[str]:
    def scope(looked_at: int) -> str:
        return f" (in a random {looked_at:,} samples)" if looked_at < report["samples"] else ""

    rows = [("format", report["format"]), ("source", report["source"])]
    rows.append(("samples", f"{report['samples']:,}"))
    if splits := report["splits"]:
        rows.append(("splits", ", ".join(f"{name} {count:,}" for name, count in splits.items())))
    fields = table((name, form_text(form)) for name, form in report["fields"].items())
    rows += _under("fields", fields)
    if sizes := report["sizes"]:
        first, *others = _sizes(sizes)
        rows += _under("sizes", [first + scope(report["looked_at"]), *others])
    if classes := report["classes"]:
        heading = _balance(classes) + scope(classes["looked_at"])
        rows += _under("classes", [heading, *_bars(classes["counts"], everything)])
    if values := report["values"]:
        first, *others = _ranges(values["columns"], everything)
        rows += _under("labels", [first + scope(values["looked_at"]), *others])
    if report["unreadable"]:
        bad = counted(report["unreadable"], "sample")
        if not report["fields"]:  # no more are tried after so many failures
            bad = f"the first {bad}" if report["unreadable"] < report["samples"] else bad
        rows.append(("warning", f"{bad} could not be read; `batchfeed check` says why"))
    yield from table(rows + [("warning", text) for text in report["warnings"]])
    yield ""
    yield from report["python"].split("\n")


def _under(name: str, lines: list[str]) -> list[tuple[str, str]]:
    return [(name * (number == 0), line) for number, line in enumerate(lines)]


def _sizes(sizes: dict[str, Any]) -> Iterator[str]:
    if sizes["distinct"] == 1:
        yield "all {width} wide and {height} high".format(**sizes["common"][0])
        return
    span = "{0} {min} to {max}, median {median}"
    yield "; ".join(span.format(side, **sizes[side]) for side in ("width", "height"))
    if common := [size for size in sizes["common"] if size["count"] > 1]:
        yield "most often " + ", ".join("{width}x{height} ({count:,})".format(**s) for s in common)


def _ranges(columns: list[dict[str, Any]], everything: bool) -> list[str]:
    def text(column: dict[str, Any]) -> str:
        span = (
            ["{min:.6g} to {max:.6g}, mean {mean:.6g}".format(**column)] if "min" in column else []
        )
        return "; ".join(span + [f"{column['unknown']:,} not finite"] * bool(column["unknown"]))

    shown = columns if everything else columns[:_LISTED]
    lines = table((printable(column["name"])[:48], text(column)) for column in shown)
    return lines + [f"... {len(columns) - len(shown):,} more, which --all lists"] * (
        shown != columns
    )


def _balance(classes: dict[str, Any]) -> str:
    counts = [entry["count"] for entry in classes["counts"]]
    text = f"{len(counts):,} over {sum(counts):,} {classes['unit']}"
    if len(present := [count for count in counts if count]) > 1:
        ratio = max(present) / min(present)
        text += ", balanced" if ratio == 1 else f", largest to smallest {ratio:,.1f} : 1"
    return text + f", {counts.count(0):,} empty" * (0 in counts)


def _bars(counts: list[dict[str, Any]], everything: bool) -> Iterator[str]:
    left_out = 0
    if len(counts) > _LISTED and not everything:
        counts = sorted(counts, key=lambda entry: -entry["count"])
        left_out, counts = (
            len(counts) - _LISTED // 2,
            counts[: _LISTED // 4] + counts[-_LISTED // 4 :],
        )
    most = max(entry["count"] for entry in counts)
    digits, rows = max(len(str(entry["label"])) for entry in counts), []
    for entry in counts:
        label, count = entry["label"], entry["count"]
        name = printable(entry["name"] or "") if entry["name"] != str(label) else ""
        bar = "#" * -(-_BAR * count // max(most, 1))
        rows.append((f"{label:>{digits}} {name[:48]}", f"{count:>{len(f'{most:,}')},} {bar}"))
    lines = table(rows)
    if left_out:
        lines.insert(_LISTED // 4, f"... {left_out:,} more, which --all lists")
    yield from lines
