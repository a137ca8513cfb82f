"""The command line. A module with `configure(parser)` and `run(arguments)` is a subcommand."""

from __future__ import annotations

import argparse
import importlib
import io
import json
import os
import pkgutil
import sys
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import NoReturn

from batchfeed.audit.opening import diverted, text_of
from batchfeed.cli.opening import with_flag
from batchfeed.cli.terminal import printable
from batchfeed.core.errors import Error
from batchfeed.storage import stores, urls


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        text = f"batchfeed: error: {urls.redacted(message)} (see `{self.prog} --help`)"
        self.exit(2, printable(text) + "\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="batchfeed",
        description="batchfeed turns image data sets, as they lie on disk, into training batches.",
        epilog="Start with `batchfeed inspect PATH`. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"batchfeed {version('batchfeed')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for _, name, _ in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{name}")
        if not hasattr(module, "configure"):
            continue
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _complain(level: str, message: str) -> None:
    print(f"batchfeed: {level}: {printable(with_flag(message))}", file=sys.stderr)


def _run(argv: Sequence[str] | None) -> int:
    parser = _parser()
    arguments, extra = parser.parse_known_args(argv)
    if extra and all(map(os.path.exists, extra)):
        parser.error(f"{len(extra) + 1} paths are given, not one; quote a glob, as in 'train-*'")
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return 2
    report, lines = arguments.run(arguments)
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        print("\n".join(printable(line).rstrip() for line in lines))
    return 0 if report.get("ok", True) else 1


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # names need not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stores.opening(), diverted(partial(_complain, "warning")):
            status = _run(argv)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Error, OSError, ValueError, ImportError) as error:
        _complain("error", text_of(error))
        return 1
    except MemoryError:
        _complain("error", "out of memory")
        return 1
    except KeyboardInterrupt:
        return 130
    return status
