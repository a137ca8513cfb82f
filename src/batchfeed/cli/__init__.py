"""The command line. A module with `configure(parser)` and `run(arguments)` is a subcommand."""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import sys
import warnings
from collections.abc import Sequence

import batchfeed
from batchfeed.cli.terminal import printable


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="batchfeed", description=batchfeed.__doc__)
    parser.add_argument("--version", action="version", version=f"batchfeed {batchfeed.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for _, name, _ in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{name}")
        if not hasattr(module, "configure"):
            continue
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def _complain(level: str, message: object) -> None:
    if isinstance(message, OSError) and message.strerror and message.filename:
        message = f"{message.filename}: {message.strerror}"
    print(f"batchfeed: {level}: {printable(str(message))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            return int(arguments.run(arguments))
    except (batchfeed.Error, OSError, ValueError, ImportError) as error:
        _complain("error", error)
        return 1
    except KeyboardInterrupt:
        return 130
