"""Write a data set as TFRecord or tar shards."""

from __future__ import annotations

import argparse
import os

from batchfeed.cli import opening
from batchfeed.cli.terminal import Result, add_number, counted
from batchfeed.writers import write_shards


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    opening.add_arguments(parser)
    add("out", metavar="OUT", help="the folder for the shards")
    add("--format", choices=("tfrecord", "tar"), default="tfrecord", help="default: %(default)s")
    add_number(parser, "--shards", "how many (default: one for about each 128 MB)")
    add("--prefix", default="data", metavar="NAME", help="of the file names (default: %(default)s)")
    add("--compression", choices=("gzip", "zlib"), help="default: none, which reads fastest")
    add("--fields", nargs="+", metavar="FIELD", help="default: all")
    add("--shuffle", action="store_true", help="store the samples in a random order")
    add_number(parser, "--seed", "of that order", 0, least=0)
    add("--overwrite", action="store_true", help="replace the shards in OUT that have this prefix")


def run(arguments: argparse.Namespace) -> Result:
    source = opening.opened(arguments)
    options = ("shards", "prefix", "compression", "fields", "shuffle", "seed", "overwrite")
    paths = write_shards(
        source, arguments.out, arguments.format, **{o: getattr(arguments, o) for o in options}
    )
    size = sum(map(os.path.getsize, paths))
    report = {"source": repr(source), "format": arguments.format, "samples": len(source)}
    shards = f"{counted(len(paths), 'shard')} of {size / 1e6:,.1f} MB"
    text = f"wrote {len(source):,} samples to {arguments.out}: {shards} in all"
    return report | {"bytes": size, "shards": paths}, [text]
