"""Running commands in this process, and as a shell would."""

import json
import subprocess
import sys

from batchfeed.cli import main

COMMAND = [sys.executable, "-m", "batchfeed"]


def text(capsys, *arguments, status=0):
    found = main(list(map(str, arguments)))
    out, err = capsys.readouterr()
    assert found == status, out + err
    return out


def report(capsys, *arguments, status=0):
    return json.loads(text(capsys, *arguments, "--json", status=status))


def complaint(capsys, *arguments):
    """The one line of a command that fails."""
    try:
        status = main(list(map(str, arguments)))
    except SystemExit as stop:
        status = stop.code
    out, err = capsys.readouterr()
    assert status in (1, 2)
    assert out == ""
    (line,) = err.splitlines()
    assert line.startswith("batchfeed: error: ")
    return line


def started(*arguments, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **(streams | options))
