"""Windows of large images, with their annotations."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from batchfeed.codecs.decoding import MAP_MODES
from batchfeed.codecs.encoded import Encoded, EncodedColumn
from batchfeed.codecs.pictures import for_kind, open_track
from batchfeed.codecs.rasters.base import Raster, Rectangle
from batchfeed.codecs.rasters.files import Rasters, UnreadColumn
from batchfeed.core import checks, geometry, objects
from batchfeed.core.columns import (
    Column,
    Columns,
    Grouped,
    Ragged,
    numeric,
    offsets_of,
    rows_of,
    take,
)
from batchfeed.core.errors import FormatError, RowFaults, naming_field
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import BOXES, LABEL, MASK, PLAIN, ROTATED_BOXES, Kind, Kinds
from batchfeed.core.types import Array, Integers
from batchfeed.sources.adapter import as_source
from batchfeed.sources.base import FieldNames, Source, wants
from batchfeed.sources.combinators import Combined, passed_on

_OWN = ("scene", "scene_size", "window")


class Tiles(Combined):
    """Each image of `source` as windows, row by row, with the annotations that they show.

    Of a TIFF, only the tiles or strips under a window are read, and `max_pixels` applies to those.
    The last window of a row or column ends at the image's edge. Only an image that is smaller than
    a window is padded. Besides the source's fields, a sample has `scene` (its image's index in
    `source`), `scene_size` (height, width) and `window` (x1, y1, x2, y2 in that image).

    Args:
        source: Any source of images.
        size: (height, width) of a window, or one number for a square.
        overlap: The pixels that neighbours share, likewise.
        min_visibility: The least share of an object's area that a window must show to keep it.
    """

    classes = passed_on("classes")

    def __init__(
        self,
        source: Any,
        size: int | Sequence[int],
        overlap: int | Sequence[int] = 0,
        *,
        min_visibility: float = 0.0,
    ) -> None:
        self._source: Any = as_source(source)
        self._sources = [self._source]
        if self._source.has_order:
            raise TypeError(f"give Tiles to a {type(source).__name__}, and not the reverse")
        self.size = checks.size("size", size)
        shared = [
            checks.integer("overlap", n, 0) for n in checks.several("overlap", overlap, (1, 2))
        ]
        self._overlap, self._stride = max(shared), np.subtract(self.size, shared)
        if (self._stride < 1).any():
            raise ValueError(f"overlap must be less than size, but they are {overlap} and {size}")
        self._min_visibility = checks.probability("min_visibility", min_visibility)
        self._scene_sizes = _sizes_of(self._source)
        self._grids = 1 - (self.size - self._scene_sizes).clip(max=0) // self._stride
        self.blocks = self._starts = offsets_of(self._grids.prod(axis=1))
        self._rasters = Rasters()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __repr__(self) -> str:
        return f"Tiles({len(self)} windows of {self._source!r})"

    def windows(self, indices: Any = None) -> tuple[Integers, Integers]:
        """The `scene` and the `window` of these samples, or of all, without reading them."""
        indices = np.arange(len(self)) if indices is None else np.asarray(indices)
        scenes = self._starts.searchsorted(indices, "right") - 1
        places = np.column_stack(np.divmod(indices - self._starts[scenes], self._grids[scenes, 1]))
        ends = np.minimum(places * self._stride + self.size, self._scene_sizes[scenes])
        return scenes, np.hstack([(ends - self.size).clip(0)[:, ::-1], ends[:, ::-1]])

    def key(self, index: int) -> str:
        (scene,), (window,) = self.windows([index])
        return _key(self._source.key(int(scene)), scene, window)

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        scenes, windows = self.windows(indices)
        kinds = Kinds.of(self, executor.kinds.declared)
        whole, owners = self._read_scenes(scenes, fields, kinds, executor)
        sizes, columns = self._scene_sizes[scenes], dict[str, Column]()
        in_order = bool((np.diff(indices) > 0).all())
        for name, column in whole.items():
            if isinstance(column, Grouped) or not _is_picture(name, column, kinds, sizes[0]):
                columns[name] = take(column, owners)
                continue
            files = getattr(column, "names", ())
            with naming_field(name, files and [files[owner] for owner in owners]):
                pictures = _opened(column, kinds[name], owners, executor)
                columns[name] = self._cut(name, pictures, windows, sizes, in_order, kinds, executor)
        self._move_objects(columns, windows, kinds)
        columns |= dict(zip(_OWN, (scenes, sizes, windows), strict=True))
        if wants(fields, "key"):
            names = rows_of(columns.get("key", [])) or map(self._source.key, scenes.tolist())
            columns["key"] = list(map(_key, names, scenes.tolist(), windows.tolist()))
        return {name: c for name, c in columns.items() if wants(fields, name) or name == "label"}

    def _read_scenes(
        self, scenes: Integers, fields: FieldNames, kinds: Kinds, executor: Executor
    ) -> tuple[Columns, Integers]:
        """Each image once, its files unread; and the place of each of `scenes` among them."""
        distinct, firsts, owners = np.unique(scenes, return_index=True, return_inverse=True)
        if fields is not None:
            has_objects = any(kinds[name].ragged for name in fields)
            fields = fields - {"stated", *_OWN} | kinds.names_for(
                [BOXES, ROTATED_BOXES] * has_objects
            )
        self._rasters = self._rasters.for_this_process()
        lazy = copy.copy(executor.for_rows(firsts))
        lazy.caches = (*lazy.caches, self._rasters)
        try:
            return self._source.read(distinct, fields, lazy), owners
        except RowFaults as faults:
            raise _for_windows(faults, owners) from None

    def _cut(
        self,
        name: str,
        pictures: list[Any],
        windows: Integers,
        sizes: Integers,
        in_order: bool,
        kinds: Kinds,
        executor: Executor,
    ) -> Column:
        cache, boxes = self._rasters.segments(name), [Rectangle(*one) for one in windows.tolist()]
        # Windows that need no conversion are put together right in their batch.
        form, *others = {getattr(picture, "plain", None) for picture in pictures}
        stack, gathered = None, dict[int, Any]()
        if form and not others and (sizes >= self.size).all():
            stack = np.empty((len(boxes), *self.size, form[0]), form[1])
        overlap = self._overlap if in_order else None

        def gather(raster: Raster, rows: list[int], executor: Executor) -> None:
            _check_size(raster.size, sizes[rows[0]])
            values = [None if stack is None else stack[row] for row in rows]
            raster.gather([boxes[row] for row in rows], overlap, cache, executor, values)
            gathered.update(zip(rows, values, strict=True))

        for raster in {one for one in pictures if isinstance(one, Raster) and one.is_parallel}:
            # After a failure, each window gets its own error or its pixels below.
            with suppress(FormatError, OSError, ImportError):
                gather(raster, [row for row, one in enumerate(pictures) if one is raster], executor)
        if stack is not None and len(gathered) == len(stack):
            return stack

        def cut(row: int) -> Array:
            picture, box, size, axis = pictures[row], boxes[row], tuple(sizes[row].tolist()), 0
            if isinstance(picture, Raster):
                if row not in gathered:
                    gather(picture, [row], Executor())
                pixels = picture.pixels(gathered.pop(row))
                pixels = pixels[..., 0] if picture.decoding.mode in MAP_MODES else pixels
            else:
                axis = int(kinds[name].framed or (picture.shape[:2] != size and picture.ndim > 2))
                if not len(picture):
                    return np.zeros((0, *self.size), picture.dtype)
                _check_size(picture.shape[axis : axis + 2], size)
                span = slice(box.top, box.bottom), slice(box.left, box.right)
                pixels = np.array(picture[(*[slice(None)] * axis, *span)])
            if pixels.shape[axis : axis + 2] == self.size:
                return pixels
            is_mask = kinds[name] == MASK or (kinds[name] == LABEL and pixels.ndim == 2)
            is_mask &= pixels.dtype.kind != "f"
            pixels = pixels.astype(np.promote_types(pixels.dtype, np.uint8)) if is_mask else pixels
            room = np.zeros((pixels.ndim, 2), np.int64)
            room[axis : axis + 2, 1] = np.subtract(self.size, pixels.shape[axis : axis + 2])
            return np.pad(pixels, room, constant_values=kinds.ignore if is_mask else 0)

        return executor.map(cut, len(boxes))

    def _move_objects(self, columns: Columns, windows: Integers, kinds: Kinds) -> None:
        if not objects.has_coordinates(columns, kinds):
            return
        if (boxes := objects.boxes_of(columns, kinds)) is not None:
            own = windows[boxes.owners]
            apart = (boxes.values[:, 2:] < own[:, :2]) | (boxes.values[:, :2] > own[:, 2:])
            objects.keep(columns, {}, np.asarray(~apart.any(axis=1)), kinds)
        shifts = geometry.scale_and_shift(len(windows), shift=(-windows[:, 0], -windows[:, 1]))
        objects.move(columns, shifts, np.tile(self.size, (len(windows), 1)), kinds)
        if (boxes := objects.boxes_of(columns, kinds)) is not None:
            shares, sides = objects.visibility(boxes), boxes.values[:, 2:] - boxes.values[:, :2]
            if isinstance(areas := columns.get("area"), Ragged):
                columns["area"] = Ragged((areas.values * shares).astype(np.float32), areas.offsets)
            shows = (sides >= 1).all(axis=1) & (shares >= self._min_visibility)
            objects.keep(columns, {}, shows | (shares > 0.999), kinds)
        columns |= objects.settled(columns)

    @cached_property
    def kinds(self) -> Mapping[str, str]:
        return {**self._source.kinds, **dict.fromkeys(_OWN, PLAIN.name)}

    @property
    def labels(self) -> Integers:
        return np.repeat(self._source.labels, np.diff(self._starts), axis=0)

    @property
    def sizes(self) -> Integers:
        return np.tile(self.size, (len(self), 1))


def _key(name: str | None, scene: int, window: Sequence[int]) -> str:
    return f"{scene if name is None else name}#{window[0]},{window[1]}"


def _sizes_of(source: Source) -> Integers:
    if (sizes := getattr(source, "sizes", None)) is not None:
        return np.array(sizes, np.int64).reshape(-1, 2)
    sizes = np.zeros((len(source), 2), np.int64)
    for index in np.arange(len(source))[:, None]:
        with source.naming_faults(index):
            images = source.read(index, frozenset({"image"}), Executor()).get("image")
            if images is None or (track := open_track("image", images, Executor())) is None:
                raise ValueError(f"Tiles needs samples with an 'image', unlike those of {source!r}")
        sizes[index] = track.size
    return sizes


def _is_picture(name: str, column: Column, kinds: Kinds, size: Integers) -> bool:
    """Whether a field is cut like the image. Raises for one that may hold coordinates."""
    if isinstance(column, EncodedColumn) or isinstance(first := column[0], (Encoded, Raster)):
        return True
    shape = getattr(numeric(first), "shape", ())
    if kinds[name].picture or kinds[name] not in (PLAIN, LABEL) or kinds.is_declared(name):
        return kinds[name].picture and len(shape) >= 2
    if tuple(size) in (shape[:2], shape[1:3]):
        return True
    if len(shape) >= 2 or isinstance(first, Mapping):
        raise ValueError(
            f"Tiles does not know whether {name!r} lies in the image. Declare its kind, as in "
            f"kinds={{{name!r}: 'boxes'}}, or as 'plain' to pass it on; or leave it out of `keys`"
        )
    return False


def _opened(column: Column, kind: Kind, owners: Integers, executor: Executor) -> list[Any]:
    """For each window, the raster or the pixels of its image."""
    kind = kind if kind.picture else PLAIN
    try:
        column = for_kind(column, kind) if isinstance(column, EncodedColumn) else column
        if isinstance(column, UnreadColumn):
            rows: list[Any] = column.rasters(executor)
        else:
            rows = executor.map(lambda row: _decoded(column[row], kind), len(column))
    except RowFaults as faults:
        raise _for_windows(faults, owners) from None
    return [rows[owner] for owner in owners.tolist()]


def _decoded(value: Any, kind: Kind) -> Any:
    if not isinstance(value, Encoded):
        return value if isinstance(value, Raster) else np.asarray(value)
    return np.asarray(for_kind(EncodedColumn.of(value), kind)[0])


def _for_windows(faults: RowFaults, owners: Integers) -> RowFaults:
    """The fault of an image is that of all its windows."""
    rows = np.flatnonzero(np.isin(owners, list(faults.causes))).tolist()
    return RowFaults({row: copy.copy(faults.causes[owners[row]]) for row in rows}, faults.op)


def _check_size(found: Sequence[int], size: Sequence[int]) -> None:
    if tuple(found) != tuple(size):
        raise FormatError(
            f"it is {found[1]}x{found[0]} pixels, but its windows were laid out for "
            f"{size[1]}x{size[0]}",
            kind="size",
        )
