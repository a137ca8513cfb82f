"""The types of ops' arguments. Each carries a function that checks and normalises the value."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Any, TypeVar, get_args

from batchfeed.core import checks
from batchfeed.core.instructions import BORDERS, INTERPOLATIONS
from batchfeed.core.tensors import dtype_name

T = TypeVar("T", bound=float)
Check = Callable[[str, Any], Any]


class Checked:
    """A base of frozen dataclasses that runs the checks in their fields' types."""

    def __post_init__(self) -> None:
        for name, (check, is_optional) in _checks_of(type(self)).items():  # type: ignore[arg-type]
            if (value := getattr(self, name)) is not None or not is_optional:
                self._set(**{name: check(name, value)})

    def _set(self, **values: Any) -> None:
        vars(self).update(values)


@cache
def _checks_of(kind: type) -> dict[str, tuple[Check, bool]]:
    """Only our own annotations are evaluated: a user's may name what was never imported."""
    found = {}
    for base in (b for b in reversed(kind.__mro__) if b.__module__.startswith(__package__)):
        for name, hint in inspect.get_annotations(base, eval_str=True).items():
            is_optional = get_args(hint)[1:] == (type(None),)
            hint = get_args(hint)[0] if is_optional else hint
            for check in getattr(hint, "__metadata__", ()):
                found[name] = (check, is_optional)
    return found


def given(check: Callable[..., Any], *limits: Any) -> Check:
    """Make a check of (name, value) from `check`, by filling in its further arguments."""
    return lambda name, value: check(name, value, *limits)


def each(check: Callable[..., Any], *limits: Any, counts: Sequence[int] | None = None) -> Check:
    """Make a check that applies `check` to each of one or several values, and returns a tuple."""
    return lambda name, values: tuple(
        check(name, value, *limits) for value in checks.several(name, values, counts)
    )


def pair(values: T | Sequence[T]) -> tuple[T, T]:
    """A pair from a sequence of two, or from one value that stands for both."""
    return (values[0], values[-1]) if isinstance(values, Sequence) else (values, values)


def symmetric(
    name: str, value: Any, centre: float = 0, least: float | None = None
) -> tuple[float, float]:
    """A range, given as (low, high) or as its reach on both sides of `centre`."""
    ends = checks.several(name, 0 if value is None else value, (1, 2))
    if len(ends) == 2:
        return checks.interval(name, value, least)
    reach = checks.number(name, ends[0], 0)
    return (centre - reach if least is None else max(centre - reach, least)), centre + reach


def filter_name(name: str, value: Any, options: Sequence[str] = INTERPOLATIONS) -> str:
    value = getattr(value, "value", value)  # torchvision's InterpolationMode
    return checks.choice(name, "nearest" if value == "nearest-exact" else value, options)


def _fill(name: str, value: Any) -> Any:
    values = each(checks.number)(name, 0 if value is None else value)
    return values if len(values) > 1 else values[0]


def _shares(name: str, value: Any) -> Any:
    return each(checks.number, 0, 1)(name, checks.interval(name, value))


def _float_dtype(name: str, value: Any) -> str:
    return checks.choice(name, dtype_name(value), ("float32", "float16", "bfloat16"))


Flag = Annotated[bool, checks.flag]
Integer = Annotated[int, checks.integer]
Count = Annotated[int, given(checks.integer, 0)]
Positive = Annotated[int, given(checks.integer, 1)]
Number = Annotated[float, checks.number]
NonNegative = Annotated[float, given(checks.number, 0)]
Share = Annotated[float, given(checks.number, 0, 1)]
Numbers = Annotated[float | Sequence[float], each(checks.number)]
Size = Annotated[int | Sequence[int], checks.size]
Fill = Annotated[float | Sequence[float], _fill]
Filter = Annotated[str, filter_name]
WarpFilter = Annotated[str, given(filter_name, ("nearest", "bilinear", "bicubic"))]
BorderMode = Annotated[str, given(checks.choice, BORDERS)]
FloatType = Annotated[str, _float_dtype]
# Ranges, stored as (low, high). One number x stands for the Shifts (-x, x).
Interval = Annotated[tuple[float, float], given(checks.interval, 0)]
Ratios = Annotated[tuple[float, float], given(checks.interval, 1e-6)]
Shares = Annotated[tuple[float, float], _shares]
Shifts = Annotated[float | Sequence[float], symmetric]
