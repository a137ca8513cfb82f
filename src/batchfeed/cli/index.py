"""Build a data set's JPEG entry points, so that loaders decode only the bits that crops need."""

from __future__ import annotations

import argparse

from batchfeed.cli import opening
from batchfeed.cli.terminal import Result, add_workers
from batchfeed.codecs import entry_points
from batchfeed.indexing import index


def configure(parser: argparse.ArgumentParser) -> None:
    opening.add_arguments(parser)
    add_workers(parser)


def run(arguments: argparse.Namespace) -> Result:
    counts = index(opening.opened(arguments), workers=arguments.workers)
    text = (
        "{added:,} files indexed in {megabytes:,.1f} MB, {known:,} before; {unsuited:,} are not "
        "baseline JPEGs or too small; {unreadable:,} are unreadable"
    ).format(**counts, megabytes=counts["bytes"] / 1e6)
    folder = entry_points.folder()
    return {**counts, "folder": folder}, [text, folder]
