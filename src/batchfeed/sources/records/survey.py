"""What a sample of a set's Examples holds. The index keeps it, and schemas are fitted to it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from batchfeed.core.executor import Executor
from batchfeed.formats import example
from batchfeed.formats.example import BYTES, INT64, KINDS, Name, Values
from batchfeed.sources.records.index import Facts, RecordIndex

_RECORDS = 4096
_BYTES = 32 << 20
_FEATURES = 4096

# The feature in which `bf.writers` describes a shard.
DESCRIPTION = "batchfeed/description"


class Seen(NamedTuple):
    """One feature, over the sampled records."""

    name: str
    is_list: bool
    kind: int  # the commonest
    single: bool  # whether each step that has a kind has one value
    total: int  # values
    first: int  # the first integer, or the length of the first bytes
    head: str  # the start of the first bytes, as Latin-1

    @property
    def type(self) -> str:
        return f"sequence of {KINDS[self.kind]}" if self.is_list else KINDS[self.kind]


def probe(index: RecordIndex) -> Facts:
    frames = index.sample(_RECORDS, _BYTES)
    names = example.names_in(frames)[:_FEATURES]
    columns, causes = example.parse(frames, names, Executor())
    notes = columns.pop(Name(DESCRIPTION), None)
    trouble = str(causes[0]) if 0 < len(causes) == len(frames) else ""
    return {
        "features": [_summary(name, values) for name, values in columns.items()],
        "description": notes.blobs.texts()[0] if notes and len(notes.blobs) else "",
        "trouble": trouble if len(frames) else index.oversize(),
    }


def _summary(name: Name, values: Values) -> Seen:
    votes = np.bincount(values.kinds, minlength=len(KINDS))
    kind = int(votes[1:].argmax() + 1) if votes[1:].any() else 0
    first, head = 0, ""
    if kind == BYTES and len(values.blobs):
        data = values.blobs[int((values.blobs.lengths() > 0).argmax())]
        first, head = len(data), data[:16].decode("latin-1")
    elif kind == INT64 and len(values.integers):
        first = int(values.integers[0])
    single = bool(kind and (values.counts[values.kinds > 0] == 1).all())
    return Seen(*name, kind, single, int(values.counts.sum()), first, head)


class Survey(dict[str, Seen]):
    """By name. A feature list that shares its name with a feature is called "lists/NAME"."""

    def __init__(self, facts: dict[str, Any]) -> None:
        found = [Seen(*values) for values in facts["features"]]
        plain = {seen.name for seen in found if not seen.is_list}
        for seen in found:
            self["lists/" * (seen.is_list and seen.name in plain) + seen.name] = seen
        self.trouble: str = facts["trouble"]

    def stored_name(self, name: str) -> Name:
        return Name(self[name].name, self[name].is_list) if name in self else Name(name)

    def first_of(self, *names: str, kind: int | None = None) -> str | None:
        """The first of these plain features that the records have."""
        known = (name for name in names if name in self and not self[name].is_list)
        return next((name for name in known if kind in (None, self[name].kind)), None)

    def __str__(self) -> str:
        if self.trouble:
            return f"no readable Example ({self.trouble})"
        return ", ".join(f"{name} ({seen.type})" for name, seen in self.items()) or "no features"
