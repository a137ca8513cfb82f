"""Images that are still the bytes of a file, and how they get to the renderer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchfeed import _native
from batchfeed.codecs import foreign
from batchfeed.codecs.decoding import MAP_MODES, MAX_PIXELS, MODES, Decoding
from batchfeed.core.columns import Packed
from batchfeed.core.errors import RowFaults, as_rows, native_causes, raise_faults
from batchfeed.core.executor import Executor
from batchfeed.core.tracks import DTYPES
from batchfeed.core.types import Array, Integers


class Encoded:
    """The bytes of an image file. `np.asarray` decodes them to (H, W, C).

    A source that returns these, not pixels, lets the loader decode only what the ops keep.

    Args:
        data: The file's content, in any supported format.
        mode: "rgb", "gray" or "unchanged" (the file's own depth and bands). Class maps, which are
            (H, W), have "index" (palette indices or grey levels) and "binary" (1 for foreground).
        exif: Whether to turn the image as its EXIF orientation says.
        max_pixels: A header that claims more is refused.
    """

    __slots__ = ("data", "decoding")

    def __init__(
        self,
        data: bytes | bytearray | memoryview,
        mode: str = "rgb",
        exif: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self.data = data if isinstance(data, bytes) else bytes(memoryview(data))
        self.decoding = Decoding(mode, exif, max_pixels)

    def __repr__(self) -> str:
        return f"Encoded({len(self.data)} bytes, mode={self.decoding.mode!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Encoded):
            return NotImplemented
        return (self.data, self.decoding) == (other.data, other.decoding)

    def __hash__(self) -> int:
        return hash(self.data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        executor, pictures = Executor(), _native.Pictures(1)
        try:
            open_encoded(pictures, {0: EncodedColumn.of(self)}, executor)
            *shape, number = pictures.shapes()[0]
            pixels = np.empty((1, *shape), DTYPES[number])
            raise_faults(_native.render(executor.lane, pictures, [], [pixels]))
        except RowFaults as faults:
            cause = faults.causes[0]
            raise cause from cause.__cause__
        return np.asarray(
            pixels[0, 0, ..., 0] if self.decoding.mode in MAP_MODES else pixels[0, 0], dtype
        )


class EncodedColumn(Packed):
    """Many files' bytes, all to be decoded alike. `names` are for error messages."""

    def __init__(self, blobs: _native.Blobs, decoding: Decoding, names: Sequence[str] = ()) -> None:
        self.names = names
        self.blobs = blobs
        self.decoding = decoding

    @classmethod
    def of(cls, image: Encoded) -> EncodedColumn:
        return cls(_native.Blobs([image.data]), image.decoding)

    def __len__(self) -> int:
        return len(self.blobs)

    def __getitem__(self, row: int) -> Encoded:
        return Encoded(self.blobs[row], **vars(self.decoding))

    def take(self, rows: Integers) -> EncodedColumn:
        names = [self.names[row] for row in rows.tolist()] if self.names else ()
        return EncodedColumn(self.blobs.take(rows), self.decoding, names)

    def join(self, others: Sequence[EncodedColumn]) -> EncodedColumn | None:
        if any(other.decoding != self.decoding for other in others):
            return None
        blobs = _native.Blobs.concat([self.blobs, *(other.blobs for other in others)])
        names = [name for part in (self, *others) for name in part.names]
        return EncodedColumn(blobs, self.decoding, names if len(names) == len(blobs) else ())

    def put_into(self, pictures: _native.Pictures, first: int) -> None:
        mode = MODES.index(self.decoding.mode)
        pictures.put_encoded(first, self.blobs, mode, self.decoding.exif, self.decoding.max_pixels)

    def native_sizes(self) -> Integers:
        """Height and width of each row that the native core can tell, and zeros for the rest."""
        pictures = _native.Pictures(len(self))
        self.put_into(pictures, 0)
        pictures.probe(None)
        return pictures.shapes()[:, 1:3]


def contiguous(pixels: Array) -> Array:
    """Pixels that the native core can borrow; copied only if they are strided or byte-swapped."""
    flags = pixels.flags
    if flags.c_contiguous and flags.aligned and pixels.dtype.isnative:
        return pixels
    return np.array(pixels, pixels.dtype.newbyteorder("="), order="C")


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
    if rows:
        places = {first + i: (part, i) for first, part in parts.items() for i in range(len(part))}

        def decode(position: int) -> Array:
            part, row = places[rows[position]]
            data, cache = part.blobs[row], executor.pixel_cache

            def anew() -> Array:
                return contiguous(foreign.decode(data, part.decoding))

            pixels: Array = anew() if cache is None else cache.decoded(data, part.decoding, anew)
            return pixels

        try:
            with as_rows(rows):
                for row, pixels in zip(rows, executor.map(decode, len(rows)), strict=True):
                    pictures.put_pixels(row, pixels[None, None])
        except RowFaults as more:
            causes |= more.causes
    if causes:
        raise RowFaults(causes)
