"""Build a data set's JPEG entry points, so that loaders decode only the bits that crops need."""

from __future__ import annotations

import argparse
import json

import batchfeed as bf
from batchfeed.cli import opening
from batchfeed.cli.terminal import at_least, printable
from batchfeed.codecs import entry_points


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    opening.add_arguments(parser)
    add("--workers", type=at_least(0), metavar="N", help="threads (default: the usable CPUs)")


def run(arguments: argparse.Namespace) -> int:
    counts = bf.index(opening.opened(arguments), workers=arguments.workers)
    text = (
        "{added:,} files indexed in {megabytes:,.1f} MB, {known:,} before; {unsuited:,} are not "
        "baseline JPEGs or too small; {unreadable:,} are unreadable"
    ).format(**counts, megabytes=counts["bytes"] / 1e6)
    where = entry_points.folder()
    print(
        json.dumps({**counts, "folder": where}, indent=2)
        if arguments.json
        else f"{text}\n{printable(where)}"
    )
    return 0
