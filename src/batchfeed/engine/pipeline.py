"""The description of a stream."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import dropwhile
from typing import Any, TypeAlias

from batchfeed.codecs.cache import Cache
from batchfeed.collate import Append, FieldFunction, Rule, Torchvision
from batchfeed.core.kinds import BOXES, COLOURED, ORIGINAL_SIZE, TRANSFORM
from batchfeed.core.types import Sample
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

Collate: TypeAlias = Mapping[str, Rule] | Callable[[list[Sample]], Any]

_EDITING_OPS = (RandomErasing, Erasings, MixUp, CutMix)


class DeviceWork(IntEnum):
    """What the device that gets the batches does to images that are sent as bytes."""

    NONE = 0
    SCALING = 1
    EDITING = 2  # it also erases, mixes and pads


@dataclass(frozen=True)
class Pipeline:
    """All that a step depends on, besides its cursor."""

    source: Source
    stages: Stages
    schedule: Schedule
    keys: tuple[str, ...] | None
    collate: Collate
    replaces: bool
    reduced_decode: bool
    cache: Cache | None = None
    extras: tuple[str, ...] = ()  # of the loader's own fields, those that dict batches are to have
    device_work: DeviceWork = DeviceWork.NONE

    def __post_init__(self) -> None:
        if isinstance(self.collate, Torchvision):
            object.__setattr__(self, "stages", self.stages.for_detectors())
        elif isinstance(self.collate, ModelLayout):
            object.__setattr__(self, "stages", self.stages.for_detectors(self.collate.pixels))
        if self.cache is not None:
            source = self.source
            self.cache.open(lambda: f"{type(source).__qualname__} {len(source)} {source.key(0)}")

    @property
    def runs_python(self) -> bool:
        calls = callable(self.collate) and not isinstance(self.collate, ModelLayout)
        calls |= any(isinstance(r, FieldFunction) for r in self.rules.values())
        return self.source.runs_python or self.stages.runs_python or calls

    @property
    def named(self) -> tuple[str, ...]:
        """The fields that were asked for by name."""
        return self.keys or self.extras

    @property
    def rules(self) -> Mapping[str, Rule]:
        if isinstance(self.collate, ModelLayout):  # a rule asks the source for its field
            return dict.fromkeys(self.collate.needs, Append())
        return {} if callable(self.collate) else self.collate

    def measures(self, fields: Collection[str]) -> frozenset[str]:
        """The sizes and transforms that batches of samples with these fields are to have."""
        names = {name for name in self.named if self.stages.kinds[name].measure}
        if isinstance(self.collate, ModelLayout) or self._may_be_scored(fields):
            names |= {TRANSFORM.name, ORIGINAL_SIZE.name}.difference(fields)
        return frozenset(names)

    def _may_be_scored(self, fields: Collection[str]) -> bool:
        """Whether detections may have to be brought back to the original images."""
        stages = self.stages
        if not any(stage.mover for stage in stages.stages):
            return False
        if callable(self.collate) or self.keys is not None:
            return isinstance(self.collate, Torchvision)
        kinds = {stages.kinds[name] for name in fields}
        is_known = isinstance(self.schedule.order, Sequential) or {"key", "image_id"} & {*fields}
        is_single = not (stages.mixes or any(entry.views for entry in stages.entries()))
        return bool(BOXES in kinds and kinds & COLOURED and is_known and is_single)

    @cached_property
    def marks_valid(self) -> bool:
        """Whether batches are to have the field `valid`."""
        if "valid" in self.named:
            return True
        is_named = self.keys is None or isinstance(self.collate, (Torchvision, ModelLayout))
        return is_named and (self.replaces or self.schedule.pads)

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
