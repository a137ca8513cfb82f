"""What ops ask the native renderer to do.

The one schema is the renderer's: `native/render/` names each instruction's parameters beside its
code, and `INSTRUCTIONS` lists them. A last name that starts with * takes any number of values.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.core.types import Array, Flags, Floats

INSTRUCTIONS = _native.INSTRUCTIONS

# An instruction carries the position in these tuples.
INTERPOLATIONS = _native.INTERPOLATIONS
CONVENTIONS = _native.CONVENTIONS
BORDERS = _native.BORDERS


class Instruction(NamedTuple):
    """One operation of the native renderer, such as "crop", with parameters for each row."""

    name: str
    parameters: Floats  # (rows, count), or (1, count) if all rows share them
    active: Flags | None = None  # the rows that it applies to

    @classmethod
    def of(cls, name: str, *parameters: float | Array, active: Flags | None = None) -> Instruction:
        """Make an instruction. Each parameter is one number, or an array with one for each row."""
        names = _schema(name)
        is_open = bool(names) and names[-1].startswith("*")
        if len(parameters) != len(names) and not (is_open and len(parameters) >= len(names) - 1):
            raise ValueError(f"{name!r} takes {names}, not {len(parameters)} values")
        rows = max((len(p) for p in parameters if isinstance(p, np.ndarray)), default=1)
        table = np.empty((rows, len(parameters)))
        for place, parameter in enumerate(parameters):
            table[:, place] = parameter
        return cls(name, table, active)


def in_order(name: str, parameters: dict[str, float | Array]) -> list[float | Array]:
    """Put parameters that are given by name into the order that the instruction takes."""
    if parameters.keys() != set(names := _schema(name)):
        raise ValueError(f"{name!r} takes {names}, not {tuple(parameters)}")
    return [parameters[parameter] for parameter in names]


def _schema(name: str) -> tuple[str, ...]:
    if name not in INSTRUCTIONS:
        raise ValueError(f"there is no instruction {name!r}, only {sorted(INSTRUCTIONS)}")
    return INSTRUCTIONS[name]
