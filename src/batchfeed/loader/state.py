"""The saved form of a loader's position. docs/resume.md describes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchfeed.core.errors import StateError
from batchfeed.order.samplers import Bookmark, Grid

VERSION = 2


def save(identity: Mapping[str, Any], data: str, place: Bookmark, looks: int) -> dict[str, Any]:
    """Build a state: the position `place`, and the `identity` and `data` that must match it."""
    return {
        "version": VERSION,
        **identity,
        "data": data,
        "epoch": place.epoch,
        "offset": max(place.offset, 0),
        "carry": max(-place.offset, 0),
        "looks": looks,
        "grid_size": place.grid.size,
        "grid_head": place.grid.head,
    }


def load(state: Any, identity: Mapping[str, Any], epoch_length: int) -> tuple[str, Bookmark, int]:
    """The `data`, `place` and `looks` that `save` was given, for a state of this `identity`."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise StateError(f"this is not the state_dict() of a batchfeed loader: {state!r:.200}")
    if state["version"] not in (1, VERSION):
        raise StateError(
            f"the state has format version {state['version']!r}; this batchfeed reads 1 and 2"
        )
    differences = [
        f"{name} is {state.get(name)!r} in the state but {value!r} here"
        for name, value in identity.items()
        if state.get(name) != value
    ]
    if differences:
        raise StateError(f"the state belongs to another stream: {'; '.join(differences)}")
    state = {"looks": 0, "grid_size": 0, "grid_head": 0, **state}  # version 1 may lack these
    names = ("epoch", "offset", "carry", "looks", "grid_size", "grid_head")
    epoch, offset, carry, looks, size, head = counts = [_count(state, name) for name in names]
    is_outside = offset >= epoch_length or carry > epoch * epoch_length or head >= max(size, 1)
    if is_outside or (offset and carry) or looks > epoch:
        raise StateError(f"the state is damaged: {dict(zip(names, counts, strict=True))}")
    return str(state.get("data") or ""), Bookmark(epoch, offset - carry, Grid(size, head)), looks


def _count(state: Mapping[str, Any], name: str) -> int:
    value: Any = state.get(name)
    # Checkpoint libraries may hand integers back as NumPy scalars or tensors.
    value = value.item() if hasattr(value, "item") else value
    if type(value) is not int or not 0 <= value < 2**62:
        raise StateError(f"the state is damaged: its {name} is {value!r}")
    return value
