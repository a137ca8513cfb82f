"""Lets a contender run in short turns, and works out its rate from the times of its batches."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any

MARK = "report: "  # starts a contender's lines for the driver: one once it is warm, one at its end
_PATIENCE = 180  # seconds for each


class Runner:
    """A contender's processes, which run only during its turns."""

    def __init__(
        self,
        name: str,
        command: list[str],
        variables: dict[str, str],
        cleanup: contextlib.ExitStack,
    ) -> None:
        print(f"starting {name}", file=sys.stderr)
        self._name = name
        self._errors = cleanup.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        self._process = subprocess.Popen(
            command,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            start_new_session=True,
        )
        self._family = [self._process.pid]
        cleanup.enter_context(self._process)
        cleanup.callback(self._kill)
        self._report()
        self._family = _with_descendants(self._process.pid)
        self._send(signal.SIGSTOP)
        self._turns = [(0.0, time.monotonic())]  # when each began and ended

    def run(self, seconds: float) -> None:
        began = time.monotonic()
        self._send(signal.SIGCONT)
        time.sleep(seconds)
        self._send(signal.SIGSTOP)
        self._turns.append((began, time.monotonic()))

    def finish(self, rounds: int) -> dict[str, Any]:
        """The contender's report, with its rate in each round."""
        self._turns.append((time.monotonic(), math.inf))
        self._send(signal.SIGCONT)
        self._process.send_signal(signal.SIGUSR1)
        result = self._report()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(10)  # so that it removes its temporary files
        self._kill()
        times, totals = list(map(self._clock, result["times"])), result["totals"]

        def delivered(moment: float) -> float:
            """Samples until then, with a share of the batch that was on its way."""
            after = bisect.bisect(times, moment)
            share = (moment - times[after - 1]) / (times[after] - times[after - 1])
            return totals[after - 1] + share * (totals[after] - totals[after - 1])

        each = (len(self._turns) - 2) // rounds
        ends = [self._clock(end) for _, end in self._turns[:-1:each]]
        rates = [(delivered(b) - delivered(a)) / (b - a) for a, b in itertools.pairwise(ends)]
        return {**result, "rates": rates}

    def _clock(self, moment: float) -> float:
        """A time of the machine, by a clock that stands still between the turns."""
        return sum(min(moment, end) - start for start, end in self._turns if start <= moment)

    def _report(self) -> Any:
        watchdog = threading.Timer(_PATIENCE, self._kill)
        watchdog.start()
        line = next((line for line in self._process.stdout if line.startswith(MARK)), None)
        watchdog.cancel()
        if line is None:
            self._errors.seek(0)
            raise SystemExit(f"{self._name} failed or hung:\n{self._errors.read()[-3000:]}")
        return json.loads(line[len(MARK) :])

    def _send(self, number: int) -> None:
        for process in self._family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, number)

    def _kill(self) -> None:
        if self._process.poll() is None:
            self._family += _with_descendants(self._process.pid)
        self._send(signal.SIGKILL)
        self._family = []


def _with_descendants(first: int) -> list[int]:
    table = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid="], text=True)
    pairs, family = [tuple(map(int, line.split())) for line in table.splitlines()], [first]
    for process in family:
        family += [child for child, parent in pairs if parent == process]
    return family
