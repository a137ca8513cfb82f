"""State that cannot follow an object into another process: locks, threads and open files."""

from __future__ import annotations

import os
import threading
from typing import Any

_resetting = threading.Lock()


class PerProcess:
    """Builds its state anew after a fork or a pickling, once `_check_process` is called.

    A subclass makes that state in `_reset`, and calls this one last.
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
