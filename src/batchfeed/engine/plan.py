"""A list of ops, checked and grouped into stages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from batchfeed.core.fields import MEASURES, kind_of
from batchfeed.ops.base import Geometric, Op
from batchfeed.ops.containers import Choice, Views
from batchfeed.ops.functions import Function, Plain
from batchfeed.ops.transforms import wrapped
from batchfeed.ops.values import Normalize
from batchfeed.sources.base import Fields


class Condition(NamedTuple):
    """That `choice`, whose draws have `tag`, sent a row down `branch`."""

    tag: str
    choice: Choice
    branch: int


@dataclass(frozen=True)
class Entry:
    """An op, a function or Views, with the conditions of the containers that it came in.

    `tag` keys its draws. It is the class's name and which of that class this is, so that adding
    an op of another class leaves its draws alone.
    """

    tag: str
    op: Any
    conditions: tuple[Condition, ...] = ()
    views: dict[str, Plan] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    """Ops that are fused into one native job, then functions that get its pixels."""

    ops: tuple[Entry, ...] = ()
    functions: tuple[Entry, ...] = ()


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]  # only the last has no functions
    fields: Fields  # what to read from the source
    skipped: tuple[Op, ...]  # ops that change nothing that `keys` names

    @classmethod
    def of(cls, ops: Any, keys: Sequence[str] | None) -> Plan:
        entries = list(_entries(ops, Counter(), ()))
        _check_order(entries)
        fields = None if keys is None else frozenset(keys)
        if fields is not None and MEASURES.intersection(map(kind_of, fields)):
            fields |= Geometric.reads
        live: list[Entry] = []
        skipped: list[Op] = []
        for entry in reversed(entries):
            if isinstance(entry.op, Views):
                fields = _before_views(entry, fields)
            elif isinstance(entry.op, Function):
                fields = None
            elif fields is not None and not entry.op.changes & set(map(kind_of, fields)):
                skipped.insert(0, entry.op)
                continue
            elif fields is not None:
                fields |= entry.op.reads
            live.insert(0, entry)

        stages = [Stage()]
        for in_python, group in groupby(live, lambda entry: isinstance(entry.op, Function)):
            if in_python:
                stages[-1:] = [Stage(stages[-1].ops, tuple(group)), Stage()]
            else:
                stages[-1] = Stage(tuple(group))
        return cls(tuple(stages), fields, tuple(skipped))

    def entries(self) -> Iterator[Entry]:
        """All of them in order, those of views included."""
        for stage in self.stages:
            for entry in (*stage.ops, *stage.functions):
                yield entry
                for view in entry.views.values():
                    yield from view.entries()

    @property
    def runs_python(self) -> bool:
        return any(isinstance(entry.op, Function) for entry in self.entries())

    @cached_property
    def mixes(self) -> list[int]:
        """The number of partners of each op that has some."""
        return [count for entry in self.entries() if (count := getattr(entry.op, "partners", 0))]


def _entries(ops: Any, seen: Counter[str], conditions: tuple[Condition, ...]) -> Iterator[Entry]:
    """Recipes may be nested in the list, and one op may stand for a list."""
    ops = wrapped(ops)
    if isinstance(ops, type):
        name = ops.__name__
        raise TypeError(f"{name} is a class; an op is made by calling it: {name}(...)")
    if getattr(ops, "__module__", "").startswith("batchfeed.recipes"):
        raise TypeError(f"{ops.__name__} is a recipe; call it to get its ops: {ops.__name__}()")
    if not isinstance(ops, (Op, Function, Choice, Views)):
        if callable(ops):
            ops = Plain(ops)
        elif isinstance(ops, Iterable) and not isinstance(ops, (str, bytes, dict, set)):
            for op in ops:
                yield from _entries(op, seen, conditions)
            return
        else:
            raise TypeError(f"an op is one of bf.ops or a function, not {ops!r}")

    name = type(ops).__name__
    tag = f"{name}#{seen[name]}"
    seen[name] += 1
    if isinstance(ops, Choice):
        for number, branch in enumerate(ops.branches):
            yield from _entries(branch, seen, (*conditions, Condition(tag, ops, number)))
    elif conditions and not getattr(ops, "conditional", isinstance(ops, Function)):
        outer = type(conditions[-1].choice).__name__
        raise ValueError(f"{name} must apply to all samples alike, so it cannot be in {outer}")
    elif isinstance(ops, Views):
        yield Entry(tag, ops, views={view: Plan.of(own, None) for view, own in ops.views})
    else:
        yield Entry(tag, ops, conditions)


def _before_views(entry: Entry, fields: Fields) -> Fields:
    """What is to be read for `image.a` is `image`."""
    if fields is None or any(view.runs_python for view in entry.views.values()):
        return None
    stems = {name.removesuffix(f".{view}") for name in fields for view in entry.views}
    return fields | stems | Geometric.reads


def _check_order(entries: Iterable[Entry], limits: dict[str, str] | None = None) -> None:
    """`limits` gathers what can no longer be done, and the op that is the reason."""
    limits = {} if limits is None else limits
    for entry in entries:
        op, name = entry.op, type(entry.op).__name__
        if isinstance(op, Op):
            does = {
                "pixels": not op.follows_normalize,
                "boxes": "boxes" in op.reads,
                "geometry": isinstance(op, Geometric),
            }
            for action in limits.keys() & {action for action in does if does[action]}:
                raise ValueError(f"{name} cannot follow {limits[action]}; move it before")
            if isinstance(op, Normalize):
                limits["pixels"] = name
            if op.ends_boxes:
                limits["boxes"] = name
        if entry.views:
            before = dict(limits)
            for view in entry.views.values():
                _check_order(view.entries(), own := dict(before))
                limits |= own
            limits["geometry"] = "Views"
