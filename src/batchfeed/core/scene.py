"""`Scene`: the samples of one step as ops see them, before any pixels are decoded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from batchfeed.core import checks, geometry, objects
from batchfeed.core.columns import Columns, Ragged
from batchfeed.core.errors import FormatError, refuse
from batchfeed.core.instructions import BORDERS, CONVENTIONS, INTERPOLATIONS, Instruction, in_order
from batchfeed.core.kinds import IGNORE, MASK, KeypointPairs, Kind, Motion
from batchfeed.core.program import DeferredFields, Program
from batchfeed.core.tracks import FLOATS, UINT8, Track
from batchfeed.core.types import Array, Flags, Floats, Integers

# Two values, such as height and width, each one number for all rows or an array of one for each.
Pair: TypeAlias = "tuple[int | Array, int | Array] | Array"


class Border(NamedTuple):
    """What lies beyond the edges of the pictures.

    Attributes:
        mode: "constant", "edge", "reflect" or "symmetric".
        fill: Under "constant", the value of images: one, or one for each channel.
        mask_fill: Under "constant", the class of masks.
    """

    mode: str = "constant"
    fill: float | Sequence[float | Array] = 0
    mask_fill: float = IGNORE


_BLACK = Border()


class Scene:
    """The samples (rows) of one step while ops plan their changes. No pixel is decoded yet.

    Arguments are one number for all rows, or an array of one for each. The geometric methods add
    an instruction to every picture and move all coordinates to match, so an op needs to know
    nothing of the kinds of fields.

    What happens to a row must never depend on the other rows, which differ from rank to rank.

    Attributes:
        kinds: The kind of each field.
        tracks: The pictures.
        columns: All other fields.
        partners: `partners[n]` is (rows, n): the rows that each row is mixed with, n at a time.
        active: The rows that the op applies to, or None for all.
        normalized, resized, transform: As in `Program`.
    """

    def __init__(self, program: Program, partners: Mapping[int, Integers]) -> None:
        self.kinds = program.kinds
        self.tracks = {name: track.copy() for name, track in program.tracks.items()}
        self.columns: Columns = dict(program.columns)
        self.partners = partners
        self.active: Flags | None = None
        self.normalized = dict(program.normalized)
        self.resized = program.resized
        self.transform = program.transform
        self._start = program
        self._deferred = program.deferred
        self._moved = False

    def __len__(self) -> int:
        return self._start.rows

    def program(self) -> Program:
        """Finish planning, and return all that the ops have asked for."""
        self.settle()
        return self._so_far(objects.settled(self.columns))

    def _so_far(self, columns: Columns) -> Program:
        late = [name for deferred in self._deferred for name in deferred.names]
        present = dict.fromkeys([*self.tracks, *columns, *late])
        return replace(
            self._start,
            names=tuple(n for n in dict.fromkeys([*self._start.names, *present]) if n in present),
            tracks=self.tracks,
            columns=columns,
            normalized=self.normalized,
            resized=self.resized,
            transform=self.transform,
            deferred=self._deferred,
        )

    def field(self, kind: Kind) -> str | None:
        """The name of a kind's main field: "boxes" for BOXES, or else the first declared."""
        return self.kinds.main(kind, [*self.tracks, *self.columns])

    def fields(self, kind: Kind) -> list[str]:
        """All fields of a kind."""
        return [name for name in (*self.tracks, *self.columns) if self.kinds[name] == kind]

    def ragged(self, name: str) -> Ragged:
        """A field of boxes, keypoints or relations, checked and packed."""
        return objects.ragged(self.columns, name, self.kinds)

    @property
    def boxes(self) -> Ragged | None:
        """The boxes as they lie after the ops so far: `boxes[row]` is (N, 4)."""
        return objects.boxes_of(self.columns, self.kinds)

    @property
    def has_coordinates(self) -> bool:
        return objects.has_coordinates(self.columns, self.kinds)

    @property
    def lead(self) -> Track:
        """The picture whose size is the sample's size: the image, if there is one."""
        for name, column in self.columns.items():
            if self.kinds[name].coloured:
                found = getattr(column[0], "shape", type(column[0]).__name__)
                raise ValueError(f"{name!r} must be pixels shaped (H, W, C), not {found}")
        if (lead := self.kinds.lead(self.tracks)) is None:
            raise ValueError(
                f"the samples have no image, only the fields {list(self.columns)}; "
                "kinds={name: 'image'} says which of them is one"
            )
        return self.tracks[lead]

    @property
    def size(self) -> Integers:
        """Height and width of each row after the ops so far, as (rows, 2)."""
        return self.lead.size

    @property
    def sizes(self) -> Integers:
        """Like `size`, also where a function has left a normalised image as a plain column."""
        if self.normalized.keys() & self.columns.keys():
            return self._so_far(self.columns).sizes()
        return self.size

    @property
    def images(self) -> list[Track]:
        """The pictures that colour ops change: images and videos."""
        if not self.lead.kind.coloured:
            raise ValueError(f"the samples have no image, only {[*self.tracks, *self.columns]}")
        return [track for track in self.tracks.values() if track.kind.coloured]

    def defer(
        self, names: Sequence[str], make: Callable[[slice, tuple[int, int]], Mapping[str, Array]]
    ) -> None:
        """Add fields once the padded size of each batch is known; see `DeferredFields`.

        Where images are not padded into one array, `make` is called for each row with its own
        size. It runs after all ops, so it must have taken what it needs from the scene by then.
        """
        self._deferred += (DeferredFields(tuple(names), make),)

    @contextmanager
    def only(self, rows: Flags | None) -> Iterator[None]:
        """Apply the block's changes only to the marked rows. None marks all rows."""
        outer = self.active
        if rows is not None:
            self.active = rows if outer is None else rows & outer
        try:
            yield
        finally:
            self.active = outer

    def refuse(self, bad: Flags, cause: Callable[[int], BaseException]) -> None:
        """Fail each active row that is marked `bad`, with the exception `cause(row)`."""
        refuse(bad if self.active is None else bad & self.active, cause)

    def emit(self, track: Track, name: str, *parameters: float | Array) -> None:
        """Add an instruction to one picture, for the active rows."""
        if self.active is None or self.active.any():
            track.instructions.append(Instruction.of(name, *parameters, active=self.active))

    def recolour(self, name: str, *parameters: float | Array, **named: float | Array) -> None:
        """Add an instruction to every image, with its parameters in order or by name."""
        for image in self.images:
            self.emit(image, name, *parameters, *(in_order(name, named) if named else ()))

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
        for track in self.tracks.values():
            mode = _border(track, border.mode)
            self.emit(track, "crop", top, left, *size, mode, *self.fill_of(track, border))
        shift = (-left, -top)
        self.move(size, lambda: geometry.scale_and_shift(len(self), shift=shift), keypoint_pairs=())

    def flip(
        self,
        horizontal: bool | Flags = False,
        vertical: bool | Flags = False,
        keypoint_pairs: KeypointPairs | None = None,
    ) -> None:
        """Mirror the pictures, and swap `keypoint_pairs`, which are by default the source's."""
        height, width = self.size.T
        for track in self.tracks.values():
            self.emit(track, "flip", horizontal, vertical)

        def matrices() -> Floats:
            scale = (1 - 2 * horizontal, 1 - 2 * vertical)
            return geometry.scale_and_shift(
                len(self), scale, (width * horizontal, height * vertical)
            )

        self.move((height, width), matrices, keypoint_pairs=())
        # Also if no row was drawn, so that unknown pairs fail on the first batch.
        if self.has_coordinates and not (horizontal is True and vertical is True):
            mirrored = self.update(np.zeros(len(self), bool), np.not_equal(horizontal, vertical))
            self._swap_keypoints(mirrored, keypoint_pairs)

    def resize(
        self,
        size: Pair,
        interpolation: str = "bilinear",
        antialias: bool = True,
        convention: str | None = None,
    ) -> None:
        """Scale to (height, width)."""
        (height, width), (old_height, old_width) = size, self.size.T
        for track in self.tracks.values():
            method = _interpolation(track, interpolation)
            grid = CONVENTIONS.index(None if track.kind.class_map else convention)
            self.emit(track, "resize", height, width, method, antialias, grid)
        self.resized = True
        scale = (width / old_width, height / old_height)
        self.move(size, lambda: geometry.scale_and_shift(len(self), scale), keypoint_pairs=())

    def transpose(self, keypoint_pairs: KeypointPairs | None = None) -> None:
        """Exchange x and y, which is a mirror too."""
        height, width = self.size.T
        for track in self.tracks.values():
            self.emit(track, "transpose")
        self.resized = True
        self.move(
            (width, height), lambda: geometry.identity(len(self))[:, [1, 0, 2]], keypoint_pairs
        )

    def warp(
        self,
        matrices: Array,
        size: Pair | None = None,
        interpolation: str = "bilinear",
        border: Border = _BLACK,
        keypoint_pairs: KeypointPairs | None = None,
    ) -> None:
        """Map (x, y, 1) by an affine or perspective 3x3 matrix, or by one for each row.

        `size` is that of the result; by default it stays.
        """
        if np.shape(matrices) not in ((3, 3), (1, 3, 3), (len(self), 3, 3)):
            raise ValueError(f"matrices must be (3, 3) or (rows, 3, 3), not {np.shape(matrices)}")
        matrices, size = np.asarray(matrices, np.float64), self.size.T if size is None else size
        entries = matrices.reshape(-1, 9).T
        for track in self.tracks.values():
            method, mode = _interpolation(track, interpolation), _border(track, border.mode)
            self.emit(track, "warp", *size, *entries, method, mode, *self.fill_of(track, border))
        self.move(size, lambda: matrices, keypoint_pairs)

    def fill_of(self, track: Track, border: Border) -> Sequence[float | Array]:
        """The value that fills `track` beyond the picture's edges."""
        if track.kind == MASK:
            return (self.kinds.ignore if border.mask_fill == IGNORE else border.mask_fill,)
        if not track.kind.coloured:
            return (0,)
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

    def move(
        self,
        new_size: Pair,
        matrices: Callable[[], Floats],
        keypoint_pairs: KeypointPairs | None = None,
    ) -> None:
        """Update sizes and annotations, after a geometric instruction was added to every track.

        `matrices` map old coordinates to new ones. They are computed only if something needs them.
        Where they mirror, `keypoint_pairs` change sides; by default the source's.
        """
        if not self._moved:
            self.check_alignment()
        self._moved = True
        size = np.empty((len(self), 2), np.int64)
        size[:, 0], size[:, 1] = new_size
        if self.active is not None:
            size = self.update(self.size, size)
        flows = [track for track in self.tracks.values() if track.kind.motion is Motion.VECTORS]
        if flows or self.transform is not None or self.has_coordinates:
            step = self.update(geometry.identity(len(self)), matrices())
            objects.move(self.columns, step, size, self.kinds)
            may_swap = keypoint_pairs is None or len(keypoint_pairs)
            if may_swap and (mirrored := geometry.mirrors(step)).any():
                self._swap_keypoints(mirrored, keypoint_pairs)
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

    def _swap_keypoints(self, rows: Flags, pairs: KeypointPairs | None) -> None:
        pairs = self.kinds.keypoint_pairs if pairs is None else pairs
        objects.swap_keypoints(self.columns, rows, pairs, self.kinds)

    @property
    def visibility(self) -> Floats:
        """The share of each box's area that this stage's geometry has left."""
        boxes = self.boxes
        return np.ones(0) if boxes is None else objects.visibility(boxes)

    def keep(self, marks: Flags) -> None:
        """Drop the objects of the active rows whose boxes are not marked."""
        if self.active is not None and (boxes := self.boxes) is not None:
            marks = marks | ~self.active[boxes.owners]
        objects.keep(self.columns, self.tracks, marks, self.kinds)

    def settle(self, marks: Flags | None = None) -> None:
        """Drop the objects that geometry has left under a pixel wide or high.

        With `marks`, one for each box, keep exactly those instead.
        """
        if marks is None and self._moved and (boxes := self.boxes) is not None:
            marks = (boxes.values[:, 2:] - boxes.values[:, :2]).min(axis=1) >= 1
        if marks is not None:
            objects.keep(self.columns, self.tracks, marks, self.kinds)
        self._moved = False

    def check_alignment(self) -> None:
        """Fail the rows whose pictures differ in size."""
        lead = self.lead
        for track in self.tracks.values():
            if track is not lead:
                _check_same_size(lead, track)


def _number(option: str, name: str, names: Sequence[str]) -> int:
    return names.index(checks.choice(option, name, names))


def _interpolation(track: Track, name: str) -> int:
    return _number("interpolation", "nearest" if track.kind.class_map else name, INTERPOLATIONS)


def _border(track: Track, name: str) -> int | Integers:
    """A track's border mode, as a number. A map such as depth is always padded with 0, a hole."""
    number = _number("border", name, BORDERS)
    if name == "constant" or not track.kind.holes:
        return number
    is_map = (track.channels == 1) & (track.dtypes != UINT8)
    return np.where(is_map, BORDERS.index("constant"), number)


def _check_same_size(lead: Track, other: Track) -> None:
    def cause(row: int) -> FormatError:
        sizes = ["{1}x{0}".format(*track.size[row]) for track in (lead, other)]
        return FormatError(
            f"{lead.name!r} is {sizes[0]} but {other.name!r} is {sizes[1]}", kind="size"
        )

    refuse((lead.size != other.size).any(axis=1) & (other.frames > 0), cause)
