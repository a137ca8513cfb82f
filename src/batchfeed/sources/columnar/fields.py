"""What stored columns hold, and the field that each becomes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from batchfeed.sources.columnar.objects import ObjectColumns
from batchfeed.sources.names import some
from batchfeed.sources.packed import checked_names, kind_by_name

Choice: TypeAlias = "Sequence[str] | Mapping[str, str] | None"

LABELS = ("label", "labels", "fine_label", "class", "cls", "class_id", "category", "target", "y")


@dataclass(frozen=True)
class ColumnType:
    """What a column holds.

    Attributes:
        type: "picture", "bytes", "whole" (a number), "text", "list" (of those two) or "other".
        names: Those of its classes, if it has any.
        members: What a struct holds, or each struct in a list.
    """

    type: str
    names: Sequence[str] = ()
    members: Mapping[str, ColumnType] = field(default_factory=dict)

    @classmethod
    def like(cls, values: Iterable[Any]) -> ColumnType:
        """From examples, such as JSON values."""
        found = [value for value in values if value is not None]
        if found and all(isinstance(value, list) for value in found):
            item = cls.like(item for value in found for item in value)
            return cls("list") if item.type in ("whole", "text") else cls("other", (), item.members)
        if found and all(isinstance(value, dict) for value in found):
            names = dict.fromkeys(name for value in found for name in value)
            return cls("other", (), {n: cls.like(one.get(n) for one in found) for n in names})
        types = {{int: "whole", str: "text"}.get(type(value), "other") for value in found}
        return cls(types.pop() if len(types) == 1 else "other")


def is_picture(name: str, column: ColumnType) -> bool:
    return column.type == "picture" or (column.type == "bytes" and bool(kind_by_name(name)))


def fields_of(stored: Mapping[str, ColumnType], choice: Choice, path: str) -> dict[str, str]:
    """The column of each field, given the option `columns`."""
    usual = _usual_fields(stored)
    if choice is None:
        return usual
    is_mapping = isinstance(choice, Mapping)
    names = checked_names("columns", [*choice.values()] if isinstance(choice, Mapping) else choice)
    for name in names:
        if name not in stored and (is_mapping or name not in usual):
            raise ValueError(f"{path} has no column {name!r}, only {some([*stored], 30)}")
    if isinstance(choice, Mapping):
        return dict(choice)
    return _usual_fields({c: stored[c] for c in (n if n in stored else usual[n] for n in names)})


def _usual_fields(stored: Mapping[str, ColumnType]) -> dict[str, str]:
    """Columns keep their names, except the one that is plainly `image`, `mask` or `label`."""
    pictures = [name for name, column in stored.items() if is_picture(name, column)]
    pictures = pictures or [
        n for n in ("content", "data", "bytes") if stored.get(n) == ColumnType("bytes")
    ]
    masks = [name for name in pictures if kind_by_name(name) == "mask"]
    photos = [name for name in pictures if kind_by_name(name) in ("image", None)]
    has_boxes = ObjectColumns.among({name: name for name in stored}, {}) is not None
    classes = [
        name
        for name, column in stored.items()
        if (column.type in ("whole", "text") and (column.names or name.lower() in LABELS))
        or (column.type == "list" and not has_boxes and (column.names or name == "labels"))
    ]
    ranks = {name: LABELS.index(name.lower()) for name in classes if name.lower() in LABELS}
    classes = [min(ranks, key=ranks.__getitem__)] if ranks else classes
    if classes and stored[classes[0]].type == "text" and ranks[classes[0]] > 0:
        classes = []  # only `label` says plainly that a text is a class
    renamed = {"image": photos, "mask": masks if photos else [], "label": classes}
    fields = {found[0]: n for n, found in renamed.items() if len(found) == 1 and n not in stored}
    return {fields.get(name, name): name for name in stored}
