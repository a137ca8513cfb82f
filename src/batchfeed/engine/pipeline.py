"""The description of a stream."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from batchfeed.codecs.cache import Cache
from batchfeed.collate import Rule
from batchfeed.core.types import Sample
from batchfeed.engine.plan import Plan
from batchfeed.order.schedule import Schedule
from batchfeed.sources.base import Source

Collate: TypeAlias = Mapping[str, Rule] | Callable[[list[Sample]], Any]


@dataclass(frozen=True)
class Pipeline:
    """All that a step depends on, besides its cursor."""

    source: Source
    plan: Plan
    schedule: Schedule
    keys: tuple[str, ...] | None
    collate: Collate
    replaces: bool
    reduced_decode: bool
    cache: Cache | None = None

    @property
    def runs_python(self) -> bool:
        return self.source.runs_python or self.plan.runs_python or callable(self.collate)
