"""What ops work on: a step's samples, with their pixels not yet made."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from batchfeed.core import geometry, objects
from batchfeed.core.columns import Column, Columns
from batchfeed.core.errors import FormatError, refuse
from batchfeed.core.fields import CLASS_MAPS, COLOURED, IGNORE, kind_of
from batchfeed.core.instructions import BORDERS, CONVENTIONS, INTERPOLATIONS, Instruction
from batchfeed.core.tracks import FLOATS, Track
from batchfeed.core.types import Array, Flags, Floats, Integers

# Two values, such as height and width, each one number for all rows or an array of one for each.
Pair: TypeAlias = "tuple[int | Array, int | Array] | Array"


class Border(NamedTuple):
    """What lies beyond the edges of the pictures."""

    mode: str = "constant"
    fill: float | Sequence[float] = 0
    mask_fill: int = IGNORE


_BLACK = Border()


class Workshop(Protocol):
    """The engine's side of a scene."""

    def column(self, track: Track) -> Column: ...

    def open(self, name: str, column: Column) -> Track | None: ...


class Deferred(NamedTuple):
    """Fields that depend on a batch's padded size.

    `make(rows, (height, width))` gives them for a run of rows, with a leading batch axis.
    """

    names: tuple[str, ...]
    make: Callable[[slice, tuple[int, int]], Mapping[str, Array]]


class Scene:
    """Many rows at once. Arguments are one number for all rows, or an array of one for each.

    Geometric methods add an instruction to every picture field and move all coordinates to
    match, so an op needs to know nothing of the kinds of fields.

    What happens to a row must never depend on the other rows, which differ from rank to rank.
    """

    def __init__(
        self,
        columns: Columns,
        tracks: dict[str, Track],
        transform: Floats | None,
        partners: Mapping[int, Integers],
        workshop: Workshop,
        rows: int,
    ) -> None:
        self.columns = columns  # all fields but the pictures
        self.tracks = tracks
        self.transform = transform  # from original coordinates; None if nobody asked for it
        self.partners = partners  # for an op with n partners, the (rows, n) rows that they are
        self.workshop = workshop
        self.active: Flags | None = None
        self.resized = False
        self.normalized: dict[str, bool] = {}  # for each such image, whether it is planar
        self.deferred: list[Deferred] = []
        self._rows = rows
        self._moved = False

    def __len__(self) -> int:
        return self._rows

    @property
    def lead(self) -> Track:
        """The picture that sets the size."""
        for name, column in self.columns.items():
            if kind_of(name) in COLOURED:
                found = getattr(column[0], "shape", type(column[0]).__name__)
                raise ValueError(f"{name!r} must be pixels shaped (H, W, C), not {found}")
        if not self.tracks:
            raise ValueError(f"the samples have no image, only the fields {list(self.columns)}")
        return min(self.tracks.values(), key=lambda t: (t.name != "image", t.kind not in COLOURED))

    @property
    def size(self) -> Integers:
        """Height and width of each row."""
        return self.lead.size

    @property
    def images(self) -> list[Track]:
        """The pictures that have colours."""
        if self.lead.kind not in COLOURED:
            raise ValueError(f"the samples have no image, only {[*self.tracks, *self.columns]}")
        return [track for track in self.tracks.values() if track.kind in COLOURED]

    def render(self, name: str) -> Column:
        """Make a field's pixels now, for an op that computes with them in NumPy.

        The result is one array if all rows have one shape, and belongs to the op. From here on
        the field is a plain column, which geometric and colour ops no longer accept.
        """
        if name in self.tracks:
            self.settle()
            self.columns[name] = self.workshop.column(self.tracks.pop(name))
        return self.columns[name]

    def share(self, name: str) -> Track:
        """Make a field's pixels now and go on from those, so that other rows can use them."""
        track = self.tracks[name]
        if track.decoded is None or track.instructions:
            plain = track.copy()
            plain.planar, plain.stored = False, None
            fresh = self.workshop.open(name, self.workshop.column(plain))
            assert fresh is not None
            fresh.planar, fresh.stored = track.planar, track.stored
            self.tracks[name] = fresh
        return self.tracks[name]

    def defer(
        self, names: Sequence[str], make: Callable[[slice, tuple[int, int]], Mapping[str, Array]]
    ) -> None:
        """Add fields once the padded size of each batch is known; see `Deferred`.

        Where images are not padded into one array, `make` is called for each row with its own
        size. It runs after all ops, so it must have taken what it needs from the scene by then.
        """
        self.deferred.append(Deferred(tuple(names), make))

    @contextmanager
    def only(self, rows: Flags) -> Iterator[None]:
        """Leave all other rows as they are."""
        outer = self.active
        self.active = rows if outer is None else rows & outer
        try:
            yield
        finally:
            self.active = outer

    def refuse(self, bad: Flags, cause: Callable[[int], BaseException]) -> None:
        """Fail the active rows among those marked `bad`."""
        refuse(bad if self.active is None else bad & self.active, cause)

    def emit(self, track: Track, name: str, *parameters: float | Array) -> None:
        if self.active is None or self.active.any():
            track.instructions.append(Instruction.of(name, *parameters, active=self.active))

    def recolour(self, name: str, *parameters: float | Array) -> None:
        """Add an instruction to every image."""
        for image in self.images:
            self.emit(image, name, *parameters)

    def update(self, old: Array, new: float | Array) -> Array:
        """A copy of `old` with the active rows set to those of `new`."""
        result = np.empty_like(old)
        result[...] = new
        if self.active is not None:
            result[~self.active] = old[~self.active]
        return result

    def crop(self, corner: Pair, size: Pair, border: Border = _BLACK) -> None:
        """Cut out a rectangle, which may reach past the edges. `corner` is (top, left)."""
        top, left = corner
        mode = BORDERS.index(border.mode)
        for track in self.tracks.values():
            self.emit(track, "crop", top, left, *size, mode, *self.fill_of(track, border))
        self.move(size, lambda: geometry.scale_and_shift(len(self), shift=(-left, -top)))

    def flip(
        self,
        horizontal: bool | Flags = False,
        vertical: bool | Flags = False,
        keypoint_pairs: Sequence[tuple[int, int]] = (),
    ) -> None:
        height, width = self.size.T
        for track in self.tracks.values():
            self.emit(track, "flip", horizontal, vertical)

        def matrices() -> Floats:
            scale = (1 - 2 * horizontal, 1 - 2 * vertical)
            return geometry.scale_and_shift(
                len(self), scale, (width * horizontal, height * vertical)
            )

        self.move((height, width), matrices)
        if keypoint_pairs:
            mirrored = self.update(np.zeros(len(self), bool), np.not_equal(horizontal, vertical))
            objects.swap_keypoints(self.columns, mirrored, keypoint_pairs)

    def resize(
        self, size: Pair, interpolation: str, antialias: bool, convention: str | None = None
    ) -> None:
        (height, width), (old_height, old_width) = size, self.size.T
        for track in self.tracks.values():
            is_map = track.kind in CLASS_MAPS
            method = INTERPOLATIONS.index("nearest" if is_map else interpolation)
            grid = CONVENTIONS.index(None if is_map else convention)
            self.emit(track, "resize", height, width, method, antialias, grid)
        self.resized = True
        scale = (width / old_width, height / old_height)
        self.move(size, lambda: geometry.scale_and_shift(len(self), scale))

    def transpose(self) -> None:
        """Exchange x and y."""
        height, width = self.size.T
        for track in self.tracks.values():
            self.emit(track, "transpose")
        self.resized = True
        self.move((width, height), lambda: geometry.identity(len(self))[:, [1, 0, 2]])

    def warp(self, matrices: Floats, size: Pair, interpolation: str, border: Border) -> None:
        """Map old coordinates by affine or perspective `matrices` onto a canvas of `size`."""
        mode, entries = BORDERS.index(border.mode), matrices.reshape(-1, 9).T
        for track in self.tracks.values():
            method = INTERPOLATIONS.index("nearest" if track.kind in CLASS_MAPS else interpolation)
            self.emit(track, "warp", *size, *entries, method, mode, *self.fill_of(track, border))
        self.move(size, lambda: matrices)

    def fill_of(self, track: Track, border: Border) -> Sequence[float]:
        """What shows in `track` where there is no picture."""
        if track.kind not in COLOURED:
            return (border.mask_fill if track.kind == "mask" else 0,)
        fill = border.fill if isinstance(border.fill, Sequence) else (border.fill,)
        if len(fill) > 1:
            self.refuse(
                track.channels != len(fill),
                lambda row: ValueError(
                    f"fill has {len(fill)} values, but {track.name!r} has "
                    f"{track.channels[row]} channels"
                ),
            )
        return fill

    def move(self, new_size: Pair, matrices: Callable[[], Floats]) -> None:
        """Account for a geometric instruction that has been emitted to every track.

        `matrices` map old coordinates to new ones. They are computed only if something needs them.
        """
        if not self._moved:
            self._check_alignment()
        self._moved = True
        size = np.empty((len(self), 2), np.int64)
        size[:, 0], size[:, 1] = new_size
        if self.active is not None:
            size = self.update(self.size, size)
        flows = [track for track in self.tracks.values() if track.kind == "flow"]
        if flows or self.transform is not None or objects.has_coordinates(self.columns):
            step = self.update(geometry.identity(len(self)), matrices())
            objects.move(self.columns, step, size)
            for flow in flows:
                self._move_vectors(flow, step)
            if self.transform is not None:
                self.transform = geometry.compose(step, self.transform)
        for track in self.tracks.values():
            track.size = size

    def _move_vectors(self, flow: Track, matrices: Floats) -> None:
        """Optical flow holds displacements, which turn, mirror and scale with the picture."""
        self.refuse(
            (flow.channels != 2) | ~np.isin(flow.dtypes, FLOATS),
            lambda row: ValueError(f"{flow.name!r} must be floats shaped (T, H, W, 2)"),
        )
        self.refuse(
            np.abs(matrices[:, 2, :2]).max(axis=1) > 0,
            lambda row: ValueError("optical flow cannot follow a perspective"),
        )
        linear = matrices[:, :2, :2].reshape(-1, 4)
        with self.only(np.abs(linear - [1, 0, 0, 1]).max(axis=1) > 0):
            self.emit(flow, "move_vectors", *linear.T)

    @property
    def visibility(self) -> Floats:
        """The share of each box's area that this stage's geometry has left."""
        return objects.visibility(self.columns)

    def keep(self, marks: Flags) -> None:
        """Drop the objects of the active rows whose boxes are not marked."""
        if self.active is not None:
            marks = marks | ~self.active[objects.ragged(self.columns, "boxes").owners]
        objects.keep(self.columns, self.tracks, marks)

    def settle(self, marks: Flags | None = None) -> None:
        """Drop the objects that geometry has left under a pixel wide or high.

        With `marks`, one for each box, keep exactly those instead.
        """
        if marks is None and self._moved and "boxes" in self.columns:
            boxes = objects.ragged(self.columns, "boxes").values
            marks = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= 1
        if marks is not None:
            objects.keep(self.columns, self.tracks, marks)
        self._moved = False

    def finish(self) -> None:
        """End a stage: after this, `columns` holds only real fields."""
        self.settle()
        objects.forget_notes(self.columns)

    def _check_alignment(self) -> None:
        lead = self.lead
        for track in self.tracks.values():
            if track is not lead:
                _check_same_size(lead, track)


def _check_same_size(lead: Track, other: Track) -> None:
    def cause(row: int) -> FormatError:
        sizes = ["{1}x{0}".format(*track.size[row]) for track in (lead, other)]
        return FormatError(f"{lead.name!r} is {sizes[0]} but {other.name!r} is {sizes[1]}")

    refuse((lead.size != other.size).any(axis=1) & (other.frames > 0), cause)
