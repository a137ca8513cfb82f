"""Images that are still the bytes of a file, and how they get to the renderer."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs import foreign
from batchfeed.codecs.decoding import MAP_MODES, MAX_PIXELS, MODES, Decoding, contiguous
from batchfeed.core.columns import Packed
from batchfeed.core.errors import (
    FormatError,
    RowFaults,
    as_rows,
    first_cause,
    native_causes,
    raise_faults,
    refuse,
)
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Flags, Integers


class Encoded:
    """The bytes of an image file. `np.asarray` decodes them to (H, W, C).

    A source that returns these, not pixels, lets the loader decode only what the ops keep.

    Args:
        data: The file's content, in any supported format.
        mode: "rgb", "gray" or "unchanged" (the file's own depth and bands). "rgb:12" and the like
            name the bits that a 16-bit file uses. Class maps, which are (H, W), have "index"
            (palette indices or grey levels) and "binary" (1 for foreground).
        exif: Whether to turn the image upright, as its orientation tag says.
        max_pixels: A header that claims more is refused.
    """

    __slots__ = ("data", "decoding")

    def __init__(
        self,
        data: bytes | bytearray | memoryview,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self.data = data if isinstance(data, bytes) else bytes(memoryview(data))
        self.decoding = Decoding(mode, exif, max_pixels)

    def __repr__(self) -> str:
        return f"Encoded({len(self.data)} bytes, mode={self.decoding.full_mode!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Encoded):
            return NotImplemented
        return (self.data, self.decoding) == (other.data, other.decoding)

    def __hash__(self) -> int:
        return hash(self.data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        pixels = EncodedColumn.of(self).stacked()[0]
        return np.asarray(pixels[..., 0] if self.decoding.mode in MAP_MODES else pixels, dtype)


class EncodedColumn(Packed):
    """The bytes of many image files, all to be decoded alike.

    Args:
        blobs: The files.
        decoding: How to decode them.
        names: Their paths, for error messages.
        unturned: The rows that stay as stored, whatever their orientation tag says.
    """

    def __init__(
        self,
        blobs: _native.Blobs,
        decoding: Decoding,
        names: Sequence[str] = (),
        unturned: Flags | None = None,
    ) -> None:
        self.blobs = blobs
        self.decoding = decoding
        self.names = names
        self.unturned = unturned
        self._sizes: Integers | None = None

    @classmethod
    def of(cls, image: Encoded) -> EncodedColumn:
        return cls(_native.Blobs([image.data]), image.decoding)

    def __len__(self) -> int:
        return len(self.blobs)

    def __getitem__(self, row: int) -> Encoded:
        image = Encoded(self.blobs[row])
        image.decoding = self.decoding_of(row)
        return image

    def changed(self, **attributes: Any) -> EncodedColumn:
        """A column of the same type, with other values for these attributes."""
        vars(column := copy.copy(self)).update(attributes, _sizes=None)
        return column

    def with_decoding(self, decoding: Decoding) -> EncodedColumn:
        return self.changed(decoding=decoding)

    def decoding_of(self, row: int) -> Decoding:
        if self.unturned is not None and self.unturned[row]:
            return replace(self.decoding, exif=False)
        return self.decoding

    def take(self, rows: Integers) -> EncodedColumn:
        names = [self.names[row] for row in rows.tolist()] if self.names else ()
        unturned = None if self.unturned is None else self.unturned[rows]
        return self.changed(blobs=self.blobs.take(rows), names=names, unturned=unturned)

    def join(self, others: Sequence[EncodedColumn]) -> EncodedColumn | None:
        parts = [self, *others]
        if any(other.decoding != self.decoding for other in others):
            return None
        blobs = _native.Blobs.concat([part.blobs for part in parts])
        names = [name for part in parts for name in part.names]
        joined = EncodedColumn(blobs, self.decoding, names if len(names) == len(blobs) else ())
        if any(part.unturned is not None for part in parts):
            joined.unturned = np.concatenate(
                [np.zeros(len(p), bool) if p.unturned is None else p.unturned for p in parts]
            )
        return joined

    def put_into(self, pictures: _native.Pictures, first: int) -> None:
        """Hand the files to the native core, as the rows of `pictures` from `first` on."""
        decoding, table = self.decoding, self.decoding.table
        mode = MODES.index(decoding.mode)
        rest: tuple[Any, ...] = (decoding.max_pixels, decoding.bits)
        if table and table.by == "level":
            rest += (table.levels, table.remedy)
        elif table and table.by == "colour":
            rest += (None, table.remedy, table.colours)
        pictures.put_encoded(first, self.blobs, mode, decoding.exif, *rest)
        if self.unturned is not None:
            for row in np.flatnonzero(self.unturned)[:, None]:
                pictures.put_encoded(first + row.item(), self.blobs.take(row), mode, False, *rest)

    def probed(self) -> _native.Pictures:
        """The files with their headers read. Those that the core cannot read have no size."""
        self.put_into(pictures := _native.Pictures(len(self)), 0)
        pictures.probe(None)
        return pictures

    def native_sizes(self) -> Integers:
        """Height and width of each row that the native core can tell, and zeros for the rest."""
        return self.probed().shapes()[:, 1:3]

    def sizes(self, executor: Executor, strict: bool = True) -> Integers:
        """Height and width of each row as it will be decoded, from its header.

        A header that cannot be read raises RowFaults if `strict`, and else gives zeros.
        """
        if self._sizes is not None:
            return self._sizes
        sizes = self.native_sizes()
        unknown = np.flatnonzero(sizes[:, 0] == 0).tolist()

        def size(place: int) -> tuple[int, int]:
            row, cache = unknown[place], executor.cache(_native.PixelCache)
            if cache and (known := cache.size(self.blobs, row, _variant(self.decoding_of(row)))):
                return known
            try:
                return foreign.size_of(self.blobs[row], self.decoding_of(row))
            except FormatError:
                if strict:
                    raise
                return 0, 0

        if unknown:
            with as_rows(unknown):
                sizes[unknown] = executor.map(size, len(unknown))
        if sizes.all():
            self._sizes = sizes
        return sizes

    def fitting(self, recorded: Integers, executor: Executor) -> EncodedColumn:
        """The files, with EXIF ignored for those whose recorded size fits only the stored pixels.

        `recorded` is (N, 2): the height and width that annotations, a mask or a record's header
        give for each row, or zeros. Ask the result for its `sizes` to find those that fit neither
        way.
        """
        if not self.decoding.exif:
            return self
        sizes = self.sizes(executor, strict=False)
        unturned = (sizes == recorded[:, ::-1]).all(axis=1) & (sizes[:, 0] != sizes[:, 1])
        if not unturned.any():
            return self
        if self.unturned is not None:
            unturned |= self.unturned
        return self.changed(unturned=unturned)

    def stacked(self, names: Sequence[str] = ()) -> Array:
        """All rows, which must have one shape, decoded on this thread to (N, H, W, C).

        The first fault is raised as it is, after its row's name if there are `names`.
        """
        if not len(self):
            return np.zeros((0, 1, 1, 3), np.uint8)
        executor, pictures = Executor(), _native.Pictures(len(self))

        def form(row: int) -> str:
            _, height, width, channels, dtype = shapes[row]
            return f"{width}x{height} with {channels} {np.dtype(_native.DTYPES[dtype])} channels"

        with first_cause(names):
            open_encoded(pictures, {0: self}, executor)
            shapes = pictures.shapes()
            refuse(
                (shapes != shapes[0]).any(axis=1),
                lambda row: FormatError(f"it is {form(row)}, but {names[0]} is {form(0)}"),
            )
            pixels = np.empty((len(self), *shapes[0, :4].tolist()), _native.DTYPES[shapes[0, 4]])
            raise_faults(_native.render(executor.lane, pictures, [], [pixels]))
        return pixels[:, 0]


def open_encoded(
    pictures: _native.Pictures, parts: dict[int, EncodedColumn], executor: Executor
) -> None:
    """Put each part at its row of `pictures`, ready to render.

    The native core reads headers now and decodes while it renders. Formats that it does not
    know are decoded here.
    """
    for first, part in parts.items():
        part.put_into(pictures, first)
    rows, faults = pictures.probe(executor.lane)
    causes = native_causes(faults)
    for first, part in parts.items():
        if part.decoding.table and part.decoding.table.by == "shade":
            rows = sorted({*rows, *range(first, first + len(part))} - causes.keys())
    if rows:
        places = {first + i: (part, i) for first, part in parts.items() for i in range(len(part))}
        cache = executor.cache(_native.PixelCache)

        def decode(position: int) -> Array:
            part, row = places[rows[position]]
            return _decoded_in_python(part.blobs, row, part.decoding_of(row), cache)

        try:
            with as_rows(rows):
                for row, pixels in zip(rows, executor.map(decode, len(rows)), strict=True):
                    pictures.put_pixels(row, pixels[None, None])
        except RowFaults as more:
            causes |= more.causes
    if causes:
        raise RowFaults(causes)


def _decoded_in_python(
    files: _native.Blobs, row: int, decoding: Decoding, cache: _native.PixelCache | None
) -> Array:
    variant = _variant(decoding) if cache else b""
    if cache and (kept := cache.find(files, row, variant)):
        return kept[0].view(kept[1])
    pixels = contiguous(foreign.decode(files[row], decoding))
    if cache:
        cache.keep(files, row, variant, pixels)
    return pixels


def _variant(decoding: Decoding) -> bytes:
    """The name of a decoding in the pixel cache, which is the same in every process."""
    return ascii(decoding).encode()
