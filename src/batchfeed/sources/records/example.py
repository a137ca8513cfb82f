"""TensorFlow's Example and SequenceExample messages, parsed many at a time."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import batchfeed._native as _native
from batchfeed.core.columns import Column, Ragged, offsets_of
from batchfeed.core.errors import native_causes
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers

# A kind is the number of its field in the Feature message.
NONE, BYTES, FLOAT, INT64 = range(4)
KINDS = ("none", "bytes", "float", "int64")


class FeatureName(NamedTuple):
    text: str
    is_list: bool = False  # one of a SequenceExample's feature lists


@dataclass
class FeatureValues:
    """One feature of many records. A step is one Feature message: a list of values of one kind."""

    steps: Integers  # in each record; 0 or 1 unless this is a feature list
    kinds: Array  # of each step
    counts: Integers  # of each step
    blobs: _native.Blobs
    floats: Array
    integers: Integers
    joined: Array | None  # the blobs end to end, if `parse` was asked for that

    def __post_init__(self) -> None:
        self.integers = self.integers.view(np.int64)  # not C's "long long", which is a type apart
        self._has_one_step_each = len(self.counts) == len(self.steps) and self.steps.all()

    def per_record(self, of_steps: Array) -> Integers:
        """Sums over each record's steps."""
        if self._has_one_step_each:
            return of_steps.astype(np.int64, copy=False)
        return np.diff(offsets_of(of_steps)[offsets_of(self.steps)])

    def of_kind(self, kind: int) -> Array | list[bytes]:
        if kind == BYTES:
            return self.blobs.tolist()
        return self.floats if kind == FLOAT else self.integers

    def as_stored(self, is_list: bool, usual: int) -> Column:
        """Numbers as 1-D arrays and bytes as lists; for a feature list, a list of those.

        What is absent or has no kind is empty, and of the `usual` kind.
        """
        usual = usual or BYTES
        if not is_list and usual != BYTES and ((self.kinds == usual) | (self.kinds == NONE)).all():
            return Ragged(np.asarray(self.of_kind(usual)), offsets_of(self.per_record(self.counts)))
        pools = {kind: self.of_kind(kind) for kind in (BYTES, FLOAT, INT64)}
        used, steps = dict.fromkeys(pools, 0), []
        for kind, count in zip(self.kinds.tolist(), self.counts.tolist(), strict=True):
            kind = kind or usual
            steps.append(pools[kind][used[kind] : used[kind] + count])
            used[kind] += count
        rows = runs(steps, self.steps)
        return rows if is_list else [row[0] if row else pools[usual][:0] for row in rows]


def runs(items: list[Any], counts: Integers) -> list[Any]:
    """`items` cut into lists of those lengths."""
    ends = offsets_of(counts).tolist()
    return [items[ends[i] : ends[i + 1]] for i in range(len(counts))]


def parse(
    frames: _native.Blobs,
    names: Sequence[FeatureName],
    executor: Executor,
    strict: bool = False,
    to_join: Collection[FeatureName] = (),
) -> tuple[dict[FeatureName, FeatureValues], dict[int, BaseException]]:
    """The named features of whole TFRecord records, and the cause for each bad record.

    Bad records have no values. If `strict`, a record with another feature is bad.
    """
    encoded = [(text.encode(errors="surrogateescape"), is_list) for text, is_list in names]
    places = [place for place, name in enumerate(names) if name in to_join]
    columns, faults = _native.parse_examples(executor.lane, frames, encoded, strict, places)
    values = {name: FeatureValues(*parts) for name, parts in zip(names, columns, strict=True)}
    return values, native_causes(faults)


def names_in(frames: _native.Blobs) -> list[FeatureName]:
    found = _native.example_names(frames)
    return [FeatureName(text.decode(errors="surrogateescape"), is_list) for text, is_list in found]
