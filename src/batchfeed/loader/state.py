"""The saved form of a cursor. docs/resume.md describes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchfeed.core.errors import StateError
from batchfeed.order.buckets import Grid
from batchfeed.order.schedule import Cursor

VERSION = 1


def save(cursor: Cursor, identity: Mapping[str, Any]) -> dict[str, Any]:
    """`identity` holds what must be equal for the cursor to mean the same place."""
    return {
        "version": VERSION,
        **identity,
        "epoch": cursor.epoch,
        "offset": max(cursor.offset, 0),
        "carry": max(-cursor.offset, 0),
    }


def load(state: Any, identity: Mapping[str, Any], epoch_length: int) -> Cursor:
    if not isinstance(state, Mapping) or "version" not in state:
        raise StateError(f"this is not the state_dict() of a batchfeed loader: {state!r:.200}")
    if state["version"] != VERSION:
        raise StateError(
            f"the state has format version {state['version']!r}; this batchfeed reads {VERSION}"
        )
    differences = [
        f"{name} is {state.get(name)!r} in the state but {value!r} here"
        for name, value in identity.items()
        if state.get(name) != value
    ]
    if differences:
        raise StateError(f"the state belongs to another stream: {'; '.join(differences)}")
    epoch, offset, carry = (_count(state, name) for name in ("epoch", "offset", "carry"))
    if offset >= epoch_length or (offset and carry) or carry > epoch * epoch_length:
        raise StateError(f"the state is damaged: epoch {epoch}, offset {offset}, carry {carry}")
    return Cursor(epoch, offset - carry)


def save_grid(grid: Grid | None) -> dict[str, int]:
    """What a state holds besides, if the order depends on the global batch."""
    size, head = grid or (0, 0)
    return {"grid_size": size, "grid_head": head}


def load_grid(state: Mapping[str, Any]) -> Grid | None:
    size, head = _count(state, "grid_size"), _count(state, "grid_head")
    if head >= max(size, 1):
        raise StateError(f"the state is damaged: grid_size {size}, grid_head {head}")
    return Grid(size, head) if size else None


def _count(state: Mapping[str, Any], name: str) -> int:
    value: Any = state.get(name)
    # Checkpoint libraries may hand integers back as NumPy scalars or tensors.
    value = value.item() if hasattr(value, "item") else value
    if type(value) is not int or not 0 <= value < 2**62:
        raise StateError(f"the state is damaged: its {name} is {value!r}")
    return value
