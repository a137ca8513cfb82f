"""TensorFlow's `data_flow_ops.StagingArea`."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from batchfeed.core import checks


class StagingArea:
    """A first-in, first-out buffer of tuples of values, for any number of threads.

    A loader already prefetches, so this is only for code that is built around `put` and `get`.

    Args:
        dtypes: One for each value of a tuple. Only their number is checked.
        shapes: One for each value, with None for any shape or any side.
        names: If given, tuples go in and come out as dicts with these keys.
        shared_name: Has no effect.
        capacity: The most tuples that it holds; 0 for no limit.
        memory_limit: The most bytes that it holds; 0 for no limit.
    """

    def __init__(
        self,
        dtypes: Any = None,
        shapes: Sequence[Sequence[int | None] | None] | None = None,
        names: Sequence[str] | None = None,
        shared_name: str | None = None,
        capacity: int = 0,
        memory_limit: int = 0,
    ) -> None:
        if dtypes is not None and not isinstance(dtypes, (list, tuple)):
            dtypes = [dtypes]
        self.dtypes, self.shapes = dtypes, shapes
        self.names = None if names is None else list(checks.several("names", names))
        self.capacity = checks.integer("capacity", capacity, 0)
        self.memory_limit = checks.integer("memory_limit", memory_limit, 0)
        widths = {len(given) for given in (dtypes, shapes, self.names) if given is not None}
        if len(widths) > 1:
            raise ValueError("dtypes, shapes and names must be equally long")
        self._width = widths.pop() if widths else None
        self._items: deque[tuple[Any, int]] = deque()
        self._bytes = 0
        self._changed = threading.Condition()

    def put(self, values: Any, name: str | None = None, *, timeout: float | None = None) -> None:
        """Add a tuple. This waits for room, and raises TimeoutError after `timeout` seconds."""
        item, size = self._checked(values)

        def has_room() -> bool:
            is_full = 0 < self.capacity <= len(self._items)
            return not (is_full or 0 < self.memory_limit < self._bytes + size)

        with self._changed:
            self._wait(has_room, timeout, "full")
            self._items.append((item, size))
            self._bytes += size
            self._changed.notify_all()

    def get(self, name: str | None = None, *, timeout: float | None = None) -> Any:
        """Remove the oldest tuple, and give it as a list or a dict. This waits for one."""
        with self._changed:
            self._wait(lambda: bool(self._items), timeout, "empty")
            item, size = self._items.popleft()
            self._bytes -= size
            self._changed.notify_all()
            return item

    def peek(self, index: int, name: str | None = None, *, timeout: float | None = None) -> Any:
        """The tuple at `index`, which stays. This waits until there is one."""
        checks.integer("index", index, 0, self.capacity - 1 if self.capacity else None)
        with self._changed:
            self._wait(lambda: index < len(self._items), timeout, "too short")
            return self._items[index][0]

    def size(self, name: str | None = None) -> int:
        """The number of tuples that it holds."""
        return len(self._items)

    def clear(self, name: str | None = None) -> None:
        """Drop all tuples."""
        with self._changed:
            self._items.clear()
            self._bytes = 0
            self._changed.notify_all()

    def _wait(self, ready: Callable[[], bool], timeout: float | None, state: str) -> None:
        if not self._changed.wait_for(ready, timeout):
            raise TimeoutError(f"the staging area is still {state} after {timeout} seconds")

    def _checked(self, values: Any) -> tuple[Any, int]:
        """What `get` will give, and its bytes. Without dtypes, shapes or names, anything goes."""
        if self.names is not None:
            if not isinstance(values, Mapping) or set(values) != set(self.names):
                raise ValueError(f"put needs a dict with the keys {self.names}")
            parts = [values[name] for name in self.names]
        elif isinstance(values, Mapping) and self._width is None:
            parts = list(values.values())
        else:
            parts = list(values) if isinstance(values, (list, tuple)) else [values]
        if self._width not in (None, len(parts)):
            raise ValueError(f"put needs {self._width} values, not {len(parts)}")
        for shape, part in zip(self.shapes or (), parts, strict=False):
            if shape is not None and not _fits(found := tuple(np.shape(part)), tuple(shape)):
                raise ValueError(f"a value must have the shape {tuple(shape)}, not {found}")
        size = sum(map(_bytes_in, parts)) if self.memory_limit else 0
        if size > self.memory_limit:
            raise ValueError(f"{size} bytes can never fit the memory_limit of {self.memory_limit}")
        if self._width is None:
            return values, size
        return (parts if self.names is None else dict(zip(self.names, parts, strict=True))), size


def _fits(found: tuple[int, ...], shape: tuple[int | None, ...]) -> bool:
    pairs = zip(found, shape, strict=False)
    return len(found) == len(shape) and all(wanted in (None, side) for side, wanted in pairs)


def _bytes_in(value: Any) -> int:
    return int(value.nbytes if hasattr(value, "nbytes") else np.asarray(value).nbytes)
