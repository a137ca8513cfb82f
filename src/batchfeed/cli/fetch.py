"""Download an archive and unpack it into a folder, once however many ranks ask."""

from __future__ import annotations

import argparse
import json
import re
from typing import Any

from batchfeed.cli.terminal import Result, counted
from batchfeed.sources.names import some


def _checksum(text: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{32}", text):
        raise argparse.ArgumentTypeError(f"expected 32 hexadecimal digits, not {text!r}")
    return text.lower()


def _options(text: str) -> dict[str, Any]:
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict):
        raise argparse.ArgumentTypeError('expected a JSON object, such as {"anon": true}')
    return options


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="of a tar or zip file, or its path; other files are copied")
    add("folder", metavar="DIR", help="where its content goes, beside what is there")
    add("--md5", type=_checksum, metavar="SUM", help="the file's published checksum")
    add("--no-unpack", action="store_true", help="keep an archive as it is, as for tar shards")
    add("--storage-options", type=_options, metavar="JSON", help="for fsspec's file system")


def run(arguments: argparse.Namespace) -> Result:
    from batchfeed.storage.archives import fetch

    url, folder, unpack = arguments.url, arguments.folder, not arguments.no_unpack
    fetched = fetch(url, folder, arguments.md5, unpack, arguments.storage_options)
    verb = "already fetched" if fetched.was_there else "fetched"
    text = f"{verb} {counted(fetched.files, 'file')} into {folder}: {some(fetched.names, 4)}"
    return {"folder": folder, **fetched._asdict()}, [text]
