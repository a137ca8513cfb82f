"""Columns that describe objects. Sets do not state the format of their boxes, so it is inferred."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.columns import Columns, Ragged, numeric
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array
from batchfeed.sources.alignment import BOX_FORMATS, as_corners
from batchfeed.sources.names import pick

# The names that sets use for each field. Of several, the first wins.
_NAMES = {
    "boxes": ("boxes", "bbox", "bboxes", "box", "bounding_box", "bounding_boxes"),
    "labels": (
        *("labels", "label", "category", "categories", "category_id", "category_ids"),
        *("class", "classes", "class_id", "class_ids", "class_labels", "names"),
    ),
    "crowd": ("crowd", "iscrowd", "is_crowd"),
    "difficult": ("difficult", "is_difficult"),
}
_CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x_min", "y_min", "x_max", "y_max"))
_SLIPS = 0.05  # the share of boxes that may leave their image in the right format
_CHOICE = (
    "pass box_format='xywh' (COCO's: the top left and a size), 'xyxy' (corners), 'cxcywh' (YOLO's: "
    "the centre and a size) or 'yxyx' (TensorFlow's)"
)


class ObjectColumns:
    """A struct of lists, a list of structs, or a column for each property.

    Attributes:
        paths: The column of each field, and its member if it is in a struct.
        box_format: None until it is chosen, and if no box was seen.
        are_fractions: Whether boxes are stored as fractions of their image.
    """

    def __init__(self, paths: dict[str, tuple[str, ...]], area: tuple[str, ...] | None) -> None:
        self.paths, self._area = paths, area
        self.box_format: str | None = None
        self.are_fractions = False

    @classmethod
    def among(
        cls,
        columns: Mapping[str, str],
        members: Mapping[str, Sequence[str]],
        lists: Collection[str] = (),
    ) -> ObjectColumns | None:
        """The columns of objects, if any, given each field's column and each struct's members.

        One of the columns `lists` has a value for each object, so it goes before the image's own.
        """
        choices: list[dict[str, tuple[str, ...]]]
        choices = [{name: (c, name) for name in members.get(c, ())} for c in columns.values()]
        for own in choices:
            if any({*names} <= {*own} for names in _CORNERS):
                own.setdefault("boxes", next(iter(own.values()))[:1])
            if "name" in own:
                own.setdefault("names", own["name"])
        choices.append({name: (column,) for name, column in columns.items()})
        for own in choices:
            listed = [name for name, path in own.items() if path[0] in lists]
            found = {f: pick(listed, names) or pick([*own], names) for f, names in _NAMES.items()}
            if found["boxes"]:
                paths = {field: own[name] for field, name in found.items() if name}
                return cls(paths, own.get("area"))
        return None

    @property
    def columns(self) -> list[str]:
        paths = [*self.paths.values(), *filter(None, [self._area])]
        return list(dict.fromkeys(path[0] for path in paths))

    @staticmethod
    def member(cell: Any, name: str) -> Any:
        try:
            if cell is None or isinstance(cell, dict):
                return (cell or {}).get(name)
            return [item.get(name) for item in cell]
        except (AttributeError, TypeError):
            raise FormatError(f"its objects are {cell!r:.80}", kind="box") from None

    def _items(self, row: Mapping[str, Any], path: tuple[str, ...]) -> Any:
        """A value for each object."""
        items = self.member(row[path[0]], path[1]) if path[1:] else row[path[0]]
        return [] if items is None else items if isinstance(items, (list, np.ndarray)) else [items]

    def _boxes(self, row: Mapping[str, Any]) -> tuple[Array, bool]:
        """The numbers as stored, and whether names say that they are corners."""
        items, is_named = self._items(row, self.paths["boxes"]), False
        keys = {*items[0]} if len(items) and isinstance(items[0], dict) else set()
        if names := next((names for names in _CORNERS if {*names} <= keys), None):
            sides = numeric([self.member(items, name) for name in names])
            items, is_named = items if sides is None else sides.reshape(4, -1).T, True
        with suppress(ValueError, TypeError, OverflowError):
            boxes = np.array(items, np.float64)
            is_shaped = not len(boxes) or boxes.shape in ((4,), (len(boxes), 4))
            if is_shaped and (np.abs(boxes) < 1e30).all():
                return boxes.reshape(-1, 4), is_named
        raise FormatError(f"a box is four finite numbers, but it has {items!r:.80}", kind="box")

    def choose_format(
        self, given: str | None, examples: Iterable[tuple[Mapping[str, Any], Array]], path: str
    ) -> None:
        """`examples` are the columns and the size (zeros if unknown) of some samples."""
        self.box_format = given and checks.choice("box_format", given, BOX_FORMATS)
        rows = [np.zeros((0, 7))]
        for row, size in examples:
            with suppress(FormatError):  # it is reported when its own turn comes
                boxes, is_named = self._boxes(row)
                self.box_format = self.box_format or ("xyxy" if is_named else None)
                areas = numeric(self._items(row, self._area)) if self._area else None
                if areas is None or areas.shape != (len(boxes),):
                    areas = np.full(len(boxes), np.nan)
                rows.append(np.column_stack([boxes, np.tile(size, (len(boxes), 1)), areas]))
        if not len(table := np.concatenate(rows)):
            return
        self.are_fractions = bool(np.median(table[:, 2:4]) <= 1 and table[:, :4].max() < 4)
        if self.box_format is None:
            fitting = _fitting(table[:, :4], table[:, 4:6], table[:, 6], self.are_fractions)
            if len(fitting) != 1:
                first = table[0, :4].round(3).tolist()
                verdict = f"could be {' or '.join(fitting)}" if fitting else "fit no format"
                cause = f"its boxes, such as {first}, {verdict}"
                raise FormatError.of(Fault(path, cause, kind="box"), remedy=_CHOICE)
            self.box_format = fitting[0]

    def fields(
        self, values: Mapping[str, Any], count: int, number: Callable[[Any], Array]
    ) -> Columns:
        """`number` turns stored classes into labels. Raises RowFaults."""

        def one(place: int) -> dict[str, Array]:
            row = {name: values[name][place] for name in columns}
            found = {"boxes": (boxes := self._boxes(row)[0])}
            if len(boxes) and self.box_format is None:
                raise FormatError(f"the format of its boxes is unknown; {_CHOICE}", kind="box")
            for name, path in list(self.paths.items())[1:]:
                items = self._items(row, path)
                if not path[1:] and np.isscalar(row[path[0]]):  # it holds for the whole image
                    items = items * len(boxes)
                if len(items) != len(boxes):
                    cause = f"it has {len(boxes)} boxes, but {len(items)} of {path[-1]!r}"
                    raise FormatError(cause, kind="box")
                found[name] = number(items) if name == "labels" else np.array(items, bool)
            return found

        columns = self.columns
        rows = Executor().map(one, count)
        fields = {name: Ragged.of([row[name] for row in rows]) for name in self.paths}
        boxes = fields["boxes"]
        boxes.values = as_corners(boxes.values, self.box_format).astype(np.float32)
        labels = Ragged(np.zeros(len(boxes.values), np.int64), boxes.offsets)  # of a single class
        return {"labels": labels, **fields}

    @property
    def made(self) -> list[str]:
        """The names of its fields."""
        return list(dict.fromkeys(["boxes", "labels", *self.paths]))


def _fitting(boxes: Array, sizes: Array, areas: Array, are_fractions: bool) -> list[str]:
    """The formats that the evidence leaves open.

    In a wrong format, many boxes are inside out or leave their image. A few do so in the right one
    too, so a format is ruled out only if it does far worse than the best.
    """
    limits = np.ones_like(sizes) if are_fractions else np.where(sizes > 0, sizes, np.inf)
    limits = limits[:, [1, 0, 1, 0]]
    slack = np.where(np.isfinite(limits), limits / 100, 0) + (0 if are_fractions else 1)
    bad, agree = {}, []
    for name in BOX_FORMATS:
        corners = as_corners(boxes, name)
        sides = corners[:, 2:] - corners[:, :2]
        outside = ((corners < -slack) | (corners > limits + slack)).any(axis=1)
        inside_out = (sides < 0).any(axis=1)
        bad[name] = int(np.where(inside_out, 3, outside).sum())  # the former is rarely a slip
        if np.isclose(sides.prod(axis=1), areas, rtol=0.01).mean() > 0.9:
            agree.append(name)
    best, slips = min(bad.values()), _SLIPS * len(boxes)
    if best > 4 * slips + 1:
        return []
    found = [n for n in BOX_FORMATS if bad[n] < 3 * best + 3 or bad[n] <= slips]
    found = [name for name in found if name in agree] or found
    # In pixels, the rarer twin of a format needs evidence of its own: TensorFlow's order and
    # YOLO's centres come as fractions, and a stated area comes from COCO's files.
    twins = {"yxyx": "xyxy"} | ({} if np.isnan(areas).all() else {"cxcywh": "xywh"})
    for rare, usual in () if are_fractions else twins.items():
        if rare in found and usual in found and bad[usual] <= bad[rare]:
            found.remove(rare)
    return found
