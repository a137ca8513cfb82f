"""A list of ops, checked and grouped into stages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from batchfeed.core.fields import MEASURES, kind_of
from batchfeed.ops.base import Geometric, Op
from batchfeed.ops.colour import Normalize
from batchfeed.ops.functions import Function, Plain
from batchfeed.sources.base import Fields


@dataclass(frozen=True)
class Stage:
    """Ops that are fused into one native job, then functions that get its pixels.

    Each comes with the tag of its draws: its class's name and which of that class it is, so that
    adding an op of another class leaves its draws alone.
    """

    ops: tuple[tuple[str, Op], ...] = ()
    functions: tuple[tuple[str, Function], ...] = ()


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]  # only the last has no functions
    fields: Fields  # what to read from the source
    skipped: tuple[Op, ...]  # ops that change nothing that `keys` names

    @classmethod
    def of(cls, ops: Any, keys: Sequence[str] | None) -> Plan:
        tagged = list(_tagged(_flattened(ops)))
        _check_order(op for _, op in tagged)
        fields = None if keys is None else frozenset(keys)
        if fields is not None and fields & MEASURES:
            fields |= Geometric.reads
        live: list[tuple[str, Any]] = []
        skipped: list[Op] = []
        for tag, op in reversed(tagged):
            if isinstance(op, Function):
                fields = None
            elif fields is not None and not op.changes & set(map(kind_of, fields)):
                skipped.insert(0, op)
                continue
            elif fields is not None:
                fields |= op.reads
            live.insert(0, (tag, op))

        stages = [Stage()]
        for in_python, group in groupby(live, lambda item: isinstance(item[1], Function)):
            if in_python:
                stages[-1:] = [Stage(stages[-1].ops, tuple(group)), Stage()]
            else:
                stages[-1] = Stage(tuple(group))
        return cls(tuple(stages), fields, tuple(skipped))

    @property
    def runs_python(self) -> bool:
        return len(self.stages) > 1


def _flattened(ops: Any) -> Iterator[Op | Function]:
    """Recipes may be nested in the list, and one op may stand for a list."""
    if isinstance(ops, (Op, Function)):
        yield ops
    elif isinstance(ops, type):
        raise TypeError(
            f"{ops.__name__} is a class; an op is made by calling it: {ops.__name__}(...)"
        )
    elif getattr(ops, "__module__", "").startswith("batchfeed.recipes"):
        raise TypeError(f"{ops.__name__} is a recipe; call it to get its ops: {ops.__name__}()")
    elif callable(ops):
        yield Plain(ops)
    elif isinstance(ops, Iterable) and not isinstance(ops, (str, bytes, dict, set)):
        for op in ops:
            yield from _flattened(op)
    else:
        raise TypeError(f"an op is one of bf.ops or a function, not {ops!r}")


def _tagged(ops: Iterable[Op | Function]) -> Iterator[tuple[str, Op | Function]]:
    seen: Counter[str] = Counter()
    for op in ops:
        name = type(op).__name__
        yield f"{name}#{seen[name]}", op
        seen[name] += 1


def _check_order(ops: Iterable[Op | Function]) -> None:
    normalized = False
    for op in ops:
        if normalized and isinstance(op, Op) and not op.follows_normalize:
            raise ValueError(f"{type(op).__name__} cannot follow Normalize; move it before")
        normalized |= isinstance(op, Normalize)
