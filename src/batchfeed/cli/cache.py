"""Show what the cache folder holds, or clear it.

The cache holds what batchfeed derives from data sets, and copies of remote data. Only
batchfeed's own files are counted or deleted. BATCHFEED_CACHE sets another folder.
"""

from __future__ import annotations

import argparse
from itertools import groupby

from batchfeed.audit import cache_files
from batchfeed.cli.terminal import Result, counted, table
from batchfeed.storage.derived import cache_folder


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", nargs="?", choices=("show", "clear"), default="show", help="default: show")
    add("kinds", nargs="*", metavar="KIND", help="only these, as `show` lists them")


def run(arguments: argparse.Namespace) -> Result:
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
    kinds = {kind: _sums([*own]) for kind, own in groupby(files, lambda file: file.kind)}
    cleared, total = arguments.action == "clear", _sums(files)
    rows = {**kinds, "deleted" if cleared else "total": total}
    lines = table([("folder", folder), *((name, _amount(sums)) for name, sums in rows.items())])
    return {"folder": folder, "cleared": cleared, **total, "kinds": kinds}, lines


def _sums(files: list[cache_files.CacheFile]) -> dict[str, int]:
    return {
        "files": sum(file.is_entry for file in files),
        "bytes": sum(file.size for file in files),
    }


def _amount(sums: dict[str, int]) -> str:
    size = sums["bytes"]
    unit, name = (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e6 else (1e3, "kB")
    return f"{size / unit:,.1f} {name} in {counted(sums['files'], 'file')}"
