"""Show what the cache folder holds, or clear it.

The cache holds what batchfeed derives from data sets, and copies of remote data. Only
batchfeed's own files are counted or deleted. BATCHFEED_CACHE sets another folder.
"""

from __future__ import annotations

import argparse
from typing import Any

from batchfeed.audit import cache_files
from batchfeed.cli.terminal import counted, show, table
from batchfeed.storage.derived import cache_folder


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=("show", "clear"), default="show", help="default: show")
    add("kinds", nargs="*", metavar="KIND", help="only these, as `show` lists them")


def run(arguments: argparse.Namespace) -> int:
    folder = cache_folder()
    files = list(cache_files.own_files(folder))
    if arguments.kinds:
        present = sorted({file.kind for file in files})
        if absent := [kind for kind in arguments.kinds if kind not in present]:
            raise ValueError(
                f"the cache has no {absent[0]!r}, but {', '.join(present) or 'nothing'}"
            )
        files = [file for file in files if file.kind in arguments.kinds]
    if arguments.action == "clear":
        cache_files.remove(files)
    kinds = {file.kind: {"files": 0, "bytes": 0} for file in files}
    for file in files:
        kinds[file.kind]["files"] += file.is_entry
        kinds[file.kind]["bytes"] += file.size
    report = {
        "folder": folder,
        "cleared": arguments.action == "clear",
        "files": sum(file.is_entry for file in files),
        "bytes": sum(file.size for file in files),
        "kinds": kinds,
    }
    show(arguments, report, _lines)
    return 0


def _amount(entry: dict[str, Any]) -> str:
    size = entry["bytes"]
    unit, name = (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e6 else (1e3, "kB")
    return f"{size / unit:,.1f} {name} in {counted(entry['files'], 'file')}"


def _lines(report: dict[str, Any]) -> list[str]:
    kinds = [(kind, _amount(entry)) for kind, entry in report["kinds"].items()]
    total = ("deleted" if report["cleared"] else "total", _amount(report))
    return table([("folder", report["folder"]), *kinds, total])
