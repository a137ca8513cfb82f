"""Checks of arguments. Each returns the value in its normal form."""

from __future__ import annotations

import importlib
import math
import numbers
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any


def integer(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    _within(name, int(value), least, most)
    return int(value)


def number(name: str, value: Any, least: float | None = None, most: float | None = None) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value!r}")
    _within(name, float(value), least, most)
    return float(value)


def _within(name: str, value: float, least: float | None, most: float | None) -> None:
    if least is not None and value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if most is not None and value > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")


def probability(name: str, value: Any) -> float:
    """Check a number in 0..1. True is refused: `flip=True` would flip every image, not half."""
    if value is True:
        raise TypeError(f"{name} is a probability, such as 0.5, not True")
    return number(name, value, 0, 1)


def seed(value: Any) -> int:
    return integer("seed", value, 0, 2**64 - 1)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: Any, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def several(name: str, value: Any, counts: Sequence[int] | None = None) -> tuple[Any, ...]:
    """A tuple of the values, or of a lone value. `counts` are the lengths that are allowed."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    is_sequence = isinstance(value, Iterable) and not isinstance(value, str)
    values = tuple(value) if is_sequence else (value,)
    if not values or (counts is not None and len(values) not in counts):
        wanted = "at least 1" if counts is None else " or ".join(map(str, counts))
        raise ValueError(f"{name} must have {wanted} values, not {value!r}")
    return values


def size(name: str, value: Any) -> tuple[int, int]:
    """(height, width); one number gives a square."""
    sides = [integer(name, side, 1) for side in several(name, value, (1, 2))]
    return sides[0], sides[-1]


def interval(name: str, value: Any, least: float | None = None) -> tuple[float, float]:
    low, high = (number(name, end, least) for end in several(name, value, (2,)))
    if low > high:
        raise ValueError(f"{name} must be (low, high), not {value!r}")
    return low, high


def optional_module(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a package that an extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs {module}, which comes with the extra batchfeed[{extra}]"
        ) from error
