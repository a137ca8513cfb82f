"""Arguments that several ops share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from batchfeed.core import checks
from batchfeed.core.instructions import INTERPOLATIONS

T = TypeVar("T", bound=float)
Size = int | Sequence[int]
Fill = float | Sequence[float]


def pair(values: T | Sequence[T]) -> tuple[T, T]:
    """Two values, from two or from one that stands for both."""
    return (values[0], values[-1]) if isinstance(values, Sequence) else (values, values)


def checked_filter(interpolation: Any, antialias: Any) -> dict[str, Any]:
    name = getattr(interpolation, "value", interpolation)  # torchvision's InterpolationMode
    name = "nearest" if name == "nearest-exact" else name
    return {
        "interpolation": checks.choice("interpolation", name, INTERPOLATIONS),
        "antialias": checks.flag("antialias", antialias),
    }


def checked_fills(fill: Any, mask_fill: Any) -> dict[str, Any]:
    values = tuple(checks.number("fill", value) for value in checks.several("fill", fill))
    return {
        "fill": values if len(values) > 1 else values[0],
        "mask_fill": checks.integer("mask_fill", mask_fill),
    }


def symmetric(
    name: str, value: Any, centre: float = 0, least: float | None = None
) -> tuple[float, float]:
    """A range, given as (low, high) or as its reach on both sides of `centre`."""
    if len(checks.several(name, value, (1, 2))) == 2:
        return checks.interval(name, value, least)
    reach = checks.number(name, checks.several(name, value)[0], 0)
    return (centre - reach if least is None else max(centre - reach, least)), centre + reach
