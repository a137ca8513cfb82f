"""Decode every sample, and list bad files, bad boxes, missing partners and duplicates.

Without --split, the train, val and test splits are all checked, also against each other, and so
are several PATHs. The exit status is 1 if there are faults.
"""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from batchfeed.audit.check import check
from batchfeed.audit.findings import FAULTS, TITLES
from batchfeed.cli import opening
from batchfeed.cli.terminal import Result, add_workers, counted

_LISTED = 10  # of each kind


def configure(parser: argparse.ArgumentParser) -> None:
    opening.add_arguments(parser, several=True)
    add = parser.add_argument
    add("--all", action="store_true", help=f"list every finding, not {_LISTED} of each kind")
    add("--strict", action="store_true", help="fail on notices too, such as duplicates in a split")
    add_workers(parser)


def run(arguments: argparse.Namespace) -> Result:
    with opening.options(arguments) as options:
        parts, findings = check(arguments.path, options, arguments.workers)
    faults = sum(finding.kind in FAULTS for finding in findings)
    report = {
        "ok": not (findings if arguments.strict else faults),
        "samples": sum(len(part.indices) for part in parts),
        "parts": [
            {"split": part.name, "source": repr(part.source), "samples": len(part.indices)}
            for part in parts
            if len(part.indices)
        ],
        "faults": faults,
        "notices": len(findings) - faults,
        "counts": dict(Counter(finding.kind for finding in findings)),
        "findings": [asdict(finding) | {"fault": finding.kind in FAULTS} for finding in findings],
    }
    return report, _lines(report, None if arguments.all else _LISTED)


def _lines(report: dict[str, Any], most: int | None) -> Iterator[str]:
    for kind, count in report["counts"].items():
        yield f"{'fault' if kind in FAULTS else 'notice'}: {TITLES[kind]} ({count:,})"
        own = [finding for finding in report["findings"] if finding["kind"] == kind][:most]
        yield from (f"  {finding['message']}" for finding in own)
        if count > len(own):
            yield f"  ... {count - len(own):,} more, which --all lists"
        yield ""
    checked = counted(report["samples"], "sample")
    if any(part["split"] for part in report["parts"]):
        sizes = (f"{part['split'] or 'no split'} {part['samples']:,}" for part in report["parts"])
        checked += f" ({', '.join(sizes)})"
    found = f"{counted(report['faults'], 'fault')}, {counted(report['notices'], 'notice')}"
    yield f"checked {checked}: {found}"
