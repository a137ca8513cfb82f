"""State that cannot follow an object into another process: locks, threads and open files."""

from __future__ import annotations

import os
import threading
from typing import Any

_resetting = threading.Lock()


class PerProcess:
    """The base of objects whose locks and threads must be rebuilt after a fork or a pickling.

    A subclass makes them in `_reset`, which ends by calling the base's, and calls `_check_process`
    before it uses them.
    """

    _kept: tuple[str, ...] = ()  # the attributes that are pickled

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._process = os.getpid()  # last, as other threads go ahead once they see it

    def _check_process(self) -> None:
        if self._process != os.getpid():
            with _resetting:
                if self._process != os.getpid():
                    self._reset()

    def __getstate__(self) -> dict[str, Any]:
        return {"_process": None, **{name: vars(self)[name] for name in self._kept}}
