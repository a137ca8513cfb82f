"""A list of ops, checked and grouped into the stages that every step runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

from batchfeed.core.kinds import BOXES, BY_NAME, LABEL, MASK, Kind, Kinds
from batchfeed.ops.base import Geometric, Op, Selection
from batchfeed.ops.containers import Choice, Views
from batchfeed.ops.conversion import converted
from batchfeed.ops.functions import Function, Plain
from batchfeed.ops.values import DetectorNormalize, Normalize
from batchfeed.recipes.classification import IMAGENET_MEAN, IMAGENET_STD
from batchfeed.sources.base import FieldNames


class Condition(NamedTuple):
    """The condition that `choice` sends a row down `branch`. `tag` seeds the choice's draws."""

    tag: str
    choice: Choice
    branch: int


@dataclass(frozen=True)
class Entry:
    """An op, a function or Views, with the conditions that containers such as RandomApply set.

    `tag` seeds its draws. It is the class's name and a count within that class, as in
    "RandomCrop#0", so that adding an op of another class leaves its draws alone.
    """

    tag: str
    op: Any
    conditions: tuple[Condition, ...] = ()
    views: Mapping[str, Stages] = field(default_factory=dict)
    decodes_once: bool = False  # whether all views share one decode, however few they are


class Work(Enum):
    """What a stage does."""

    OPS = auto()  # plans ops, which fuse into one native job
    FUNCTIONS = auto()  # calls users' functions on finished samples
    VIEWS = auto()  # runs other stages once for each view


@dataclass(frozen=True)
class Stage:
    """Entries that run together. Only the first may need pixels that are finished."""

    work: Work
    entries: tuple[Entry, ...]

    @cached_property
    def changes(self) -> frozenset[Kind]:
        """The kinds of field that its ops change."""
        return frozenset(kind for e in self.entries for kind in getattr(e.op, "changes", ()))

    @cached_property
    def mover(self) -> Any:
        """The first op or function that moves pixels, if there is one."""
        return next((entry.op for entry in self.entries if moves(entry.op)), None)


def moves(op: Any) -> bool:
    """Whether annotations must follow what `op` does to an image."""
    if isinstance(op, Op):
        return isinstance(op, Geometric) or op.partners > 0
    return bool(getattr(op, "moves", False))


@dataclass(frozen=True)
class Stages:
    """A list of ops, checked and grouped into stages.

    Attributes:
        stages: The stages, in the order in which they run.
        selections: The ops that choose frames, and so run before any picture is opened.
        fields: What to read from the source.
        skipped: The ops that change nothing that `keys` names.
        kinds: The kinds of the fields.
    """

    stages: tuple[Stage, ...]
    selections: tuple[Entry, ...]
    fields: FieldNames
    skipped: tuple[Op, ...]
    kinds: Kinds

    @classmethod
    def of(cls, ops: Any, keys: Sequence[str] | None = None, kinds: Kinds = BY_NAME) -> Stages:
        entries = list(_entries(ops, Counter(), ()))
        _check_order(entries)
        live, skipped, fields = _needed(entries, keys, kinds)
        early = next((i for i, e in enumerate(live) if _work(e) is Work.FUNCTIONS), len(live))
        selections = tuple(entry for entry in live[:early] if isinstance(entry.op, Selection))
        rest = [entry for entry in live if not any(entry is chosen for chosen in selections)]
        result = cls(_grouped(rest), selections, fields, tuple(skipped), kinds)
        if any(getattr(entry.op, "binary_masks", False) for entry in result.entries()):
            return replace(result, kinds=replace(kinds, ignore=0))
        return result

    def entries(self) -> Iterator[Entry]:
        """All entries in order, those inside views included."""
        yield from self.selections
        for stage in self.stages:
            for entry in stage.entries:
                yield entry
                for view in entry.views.values():
                    yield from view.entries()

    @cached_property
    def runs_python(self) -> bool:
        return any(isinstance(entry.op, Function) for entry in self.entries())

    @cached_property
    def mixes(self) -> list[int]:
        """The number of partners of each op that has some."""
        return [count for entry in self.entries() if (count := getattr(entry.op, "partners", 0))]

    def for_detectors(self, pixels: str) -> Stages:
        """These stages, ending in images that are "plain" (0..1), "bytes" or "normalized".

        That replaces a recipe's default. A `Normalize` of the user's own stays.
        """
        ops = [entry.op for entry in self.entries() if isinstance(entry.op, Op)]
        if final := next((op for op in ops if op.ends_boxes), None):
            raise ValueError(f"this collate takes plain boxes; remove {type(final).__name__}")
        layouts = {op.layout for op in ops if isinstance(op, Normalize)}
        if "HWC" in layouts:
            raise ValueError("this collate's models take (C, H, W); give Normalize that layout")
        entries = [entry for stage in self.stages for entry in stage.entries]
        if not layouts:
            entries.append(Entry("Normalize#0", DetectorNormalize(IMAGENET_MEAN, IMAGENET_STD)))
        for place, entry in enumerate(entries):
            if isinstance(op := entry.op, DetectorNormalize) and pixels != "normalized":
                entries[place] = replace(
                    entry, op=op.as_bytes() if pixels == "bytes" else op.plain()
                )
        return replace(self, stages=_grouped(entries))


def _entries(ops: Any, seen: Counter[str], conditions: tuple[Condition, ...]) -> Iterator[Entry]:
    """Flatten ops into entries. Lists may be nested, and one op may stand for a list."""
    ops = converted(ops, conditional=bool(conditions))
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
        views = {view: Stages.of(own) for view, own in ops.views}
        if late := [entry.op for view in views.values() for entry in view.selections]:
            raise ValueError(
                f"{type(late[0]).__name__}: it chooses what is decoded, so move it before "
                "functions and Views"
            )
        yield Entry(tag, ops, views=views)
    else:
        yield Entry(tag, ops, conditions)


def _check_order(entries: Iterable[Entry], limits: dict[str, str] | None = None) -> None:
    """Refuse an impossible order of ops. `limits` has each barred action, and the op to blame."""
    limits = {} if limits is None else limits
    for entry in entries:
        op, name = entry.op, type(entry.op).__name__
        if isinstance(op, Op):
            does = {
                "pixels": not op.follows_normalize,
                "boxes": BOXES in op.reads,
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


def _needed(
    entries: list[Entry], keys: Sequence[str] | None, kinds: Kinds
) -> tuple[list[Entry], list[Op], FieldNames]:
    """Works back from `keys` to the entries that matter, the other ops, and the fields to read."""
    fields = None if keys is None else frozenset(keys)
    if fields is not None and any(kinds[name].measure for name in fields):
        fields |= kinds.names_for(Geometric.reads)
    live: list[Entry] = []
    skipped: list[Op] = []
    for entry in reversed(entries):
        if isinstance(entry.op, Function) or any(v.runs_python for v in entry.views.values()):
            fields = None
        elif fields is not None and entry.views:  # what is to be read for `image.a` is `image`
            fields |= {name.removesuffix(f".{view}") for name in fields for view in entry.views}
            fields |= kinds.names_for(Geometric.reads)
        elif fields is not None:
            if not entry.op.changes & _titles(fields, kinds):
                skipped.insert(0, entry.op)
                continue
            fields |= kinds.names_for(entry.op.reads)
        live.insert(0, entry)
    return live, skipped, fields


def _titles(fields: Iterable[str], kinds: Kinds) -> set[Kind | str]:
    """The kinds and the names under which an op may say that it changes these fields."""
    found = {kinds[name] for name in fields}
    if LABEL in found and any(kind.picture for kind in found):
        found.add(MASK)  # the label may turn out to be the picture's mask
    return {*found, *fields, *(name.partition(".")[0] for name in fields)}


def _work(entry: Entry) -> Work:
    if isinstance(entry.op, Function):
        return Work.FUNCTIONS
    return Work.VIEWS if entry.views else Work.OPS


def _grouped(entries: Iterable[Entry]) -> tuple[Stage, ...]:
    stages: list[Stage] = []
    for entry in entries:
        work = _work(entry)
        begins = work is Work.VIEWS or (
            work is Work.OPS and (entry.op.partners or entry.op.in_numpy)
        )
        if begins or not stages or stages[-1].work is not work:
            stages.append(Stage(work, (entry,)))
        else:
            stages[-1] = Stage(work, (*stages[-1].entries, entry))
    return tuple(stages)
