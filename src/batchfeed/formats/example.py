"""TensorFlow's Example and SequenceExample messages: parsed many at a time, and written."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchfeed import _native
from batchfeed.core.columns import Column, Ragged, offsets_of
from batchfeed.core.errors import native_causes
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers

# A kind is the number of its field in the Feature message.
NONE, BYTES, FLOAT, INT64 = range(4)
KINDS = ("none", "bytes", "float", "int64")


class Name(NamedTuple):
    text: str
    is_list: bool = False  # one of a SequenceExample's feature lists


@dataclass
class Values:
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
    names: Sequence[Name],
    executor: Executor,
    strict: bool = False,
    to_join: Collection[Name] = (),
) -> tuple[dict[Name, Values], dict[int, BaseException]]:
    """The named features of whole TFRecord records, and the cause for each bad record.

    Bad records have no values. If `strict`, a record with another feature is bad.
    """
    encoded = [(_utf8(text), is_list) for text, is_list in names]
    places = [place for place, name in enumerate(names) if name in to_join]
    columns, faults = _native.parse_examples(executor.lane, frames, encoded, strict, places)
    values = {name: Values(*parts) for name, parts in zip(names, columns, strict=True)}
    return values, native_causes(faults)


def names_in(frames: _native.Blobs) -> list[Name]:
    found = _native.example_names(frames)
    return [Name(text.decode(errors="surrogateescape"), is_list) for text, is_list in found]


def serialize(
    features: Mapping[str, Any], feature_lists: Mapping[str, Iterable[Any]] | None = None
) -> bytes:
    """An Example or, with `feature_lists`, a SequenceExample.

    A value is a string, bytes, a number, or a list or array of one of those. Arrays are flattened.
    Floats are stored as float32 and integers as int64, the only numbers that the format has.
    """
    message = _sized(1, _map({name: _feature(name, value) for name, value in features.items()}))
    if feature_lists is not None:
        lists = {
            name: b"".join(_sized(1, _feature(name, step)) for step in steps)
            for name, steps in feature_lists.items()
        }
        message += _sized(2, _map(lists))
    return message


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _map(entries: Mapping[str, bytes]) -> bytes:
    pairs = sorted(entries.items())
    return b"".join(_sized(1, _sized(1, _utf8(name)) + _sized(2, value)) for name, value in pairs)


def _feature(name: str, value: Any) -> bytes:
    strings = (str, bytes, bytearray, memoryview)
    if isinstance(value, strings):
        value = [value]
    elif isinstance(value, np.ndarray) and value.dtype.kind in "SUO":
        value = value.ravel().tolist()
    if isinstance(value, (list, tuple)) and not value:
        return b""  # no kind, which TensorFlow takes for any
    if isinstance(value, (list, tuple)) and all(isinstance(item, strings) for item in value):
        items = (_utf8(item) if isinstance(item, str) else bytes(item) for item in value)
        return _sized(BYTES, b"".join(_sized(1, item) for item in items))
    array = np.asarray(value).ravel()
    if array.dtype.kind == "f":
        kind, run = FLOAT, array.astype("<f4").tobytes()
    elif array.dtype.kind in "biu" and int(array.max(initial=0)) < 2**63:
        kind, run = INT64, b"".join(map(_varint, array.astype(np.int64).view(np.uint64).tolist()))
    else:
        raise TypeError(f"the feature {name!r} must hold strings, floats or int64s, not {value!r}")
    return _sized(kind, run and _sized(1, run))


def _sized(number: int, content: bytes) -> bytes:
    return b"%c%b%b" % (number << 3 | 2, _varint(len(content)), content)


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)
