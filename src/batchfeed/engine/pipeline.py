"""The description of a stream."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import dropwhile
from typing import Any

from batchfeed.codecs.cache import Cache
from batchfeed.collate import Append, Collate, FieldFunction, Rule
from batchfeed.core.kinds import BOXES, COLOURED, ORIGINAL_SIZE, TRANSFORM, Kinds
from batchfeed.detection.layouts import ModelLayout
from batchfeed.engine.stages import Stages
from batchfeed.ops.base import Op
from batchfeed.ops.conversion.recolouring import Erasings
from batchfeed.ops.mixing import CutMix, MixUp
from batchfeed.ops.patches import RandomErasing
from batchfeed.ops.values import Normalize
from batchfeed.order.samplers import Sequential
from batchfeed.order.schedule import Schedule
from batchfeed.sources.base import Source

_EDITING_OPS = (RandomErasing, Erasings, MixUp, CutMix)


class DeviceWork(IntEnum):
    """What the device that gets the batches does to images that are sent as bytes."""

    NONE = 0
    SCALING = 1
    EDITING = 2  # it also erases, mixes and pads


def stages_for(ops: Any, keys: tuple[str, ...] | None, kinds: Kinds, collate: Collate) -> Stages:
    """The stages that make what `keys` names, and what a model's layout needs besides."""
    if not isinstance(collate, ModelLayout):
        return Stages.of(ops, keys, kinds)
    used = kinds.names_for([*collate.needs.fields, "labels", "crowd"])
    return Stages.of(ops, keys and (*keys, *used), kinds).for_detectors(collate.needs.pixels)


@dataclass(frozen=True)
class Pipeline:
    """All that a step depends on, besides its cursor.

    Attributes:
        extras: Fields of the loader's own, which batches get where they apply. With any, batches
            are dicts even under `keys`.
    """

    source: Source
    stages: Stages
    schedule: Schedule
    keys: tuple[str, ...] | None
    collate: Collate
    replaces: bool
    reduced_decode: bool
    cache: Cache | None = None
    extras: tuple[str, ...] = ()
    device_work: DeviceWork = DeviceWork.NONE

    def __post_init__(self) -> None:
        if self.cache is not None:
            source = self.source
            self.cache.open(lambda: f"{type(source).__qualname__} {len(source)} {source.key(0)}")

    @cached_property
    def layout(self) -> ModelLayout | None:
        """The `collate` that gives a model's own form of batch, if that is what it is."""
        return self.collate if isinstance(self.collate, ModelLayout) else None

    @property
    def rules(self) -> Mapping[str, Rule]:
        return {} if callable(self.collate) else self.collate

    @property
    def runs_python(self) -> bool:
        calls = callable(self.collate) and not self.layout
        calls |= any(isinstance(r, FieldFunction) for r in self.rules.values())
        return self.source.runs_python or self.stages.runs_python or calls

    @property
    def named(self) -> tuple[str, ...]:
        """The names by which the loader's own fields, such as `index`, are asked for."""
        return (self.keys or ()) + self.extras

    @cached_property
    def requested(self) -> frozenset[str]:
        """The names by which a source's costly fields, such as `masks`, are asked for."""
        needed = self.layout.needs.fields if self.layout else ()
        return frozenset([*(self.keys or self.rules), *needed])

    def measures(self, fields: Collection[str]) -> frozenset[str]:
        """The sizes and transforms that batches of samples with these fields are to have."""
        names = {name for name in self.named if self.stages.kinds[name].measure}
        if self.layout or self._may_be_scored(fields):
            names |= {TRANSFORM.name, ORIGINAL_SIZE.name}.difference(fields)
        return frozenset(names)

    def _may_be_scored(self, fields: Collection[str]) -> bool:
        """Whether dict batches have boxes that may have to go back to the original images."""
        stages = self.stages
        if self.keys or callable(self.collate) or not any(stage.mover for stage in stages.stages):
            return False
        kinds = {stages.kinds[name] for name in fields}
        is_known = isinstance(self.schedule.order, Sequential) or {"key", "image_id"} & {*fields}
        is_single = not (stages.mixes or any(entry.views for entry in stages.entries()))
        return bool(BOXES in kinds and kinds & COLOURED and is_known and is_single)

    @cached_property
    def marks_valid(self) -> bool:
        """Whether batches are to have the field `valid`."""
        has_names = self.keys is None or self.layout is not None
        return "valid" in self.named or (has_names and (self.replaces or self.schedule.pads))

    @cached_property
    def channels_last(self) -> bool:
        """Whether images of the shape (C, H, W) are to lie in memory as (H, W, C)."""
        ops = [entry.op for entry in self.stages.entries()]
        return any(isinstance(op, Normalize) and op.layout == "channels_last" for op in ops)

    @cached_property
    def mixes_on_device(self) -> bool:
        """Whether nothing but the device needs the pixels of normalised images."""
        rules = [rule for name, rule in self.rules.items() if self.stages.kinds[name].coloured]
        if callable(self.collate) or any(isinstance(rule, Append) for rule in rules):
            return False
        ops = [entry.op for entry in self.stages.entries()]
        later = list(dropwhile(lambda op: not isinstance(op, Normalize), ops))[1:]
        return self.device_work is DeviceWork.EDITING and all(
            type(op) in _EDITING_OPS
            or (isinstance(op, Op) and not (op.changes & COLOURED or op.partners))
            for op in later
        )
