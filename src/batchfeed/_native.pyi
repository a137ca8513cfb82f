"""The C++ core (native/bindings). Arrays must be contiguous and of the stated dtype."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Faults: TypeAlias = list[tuple[int, str, int]]  # row, cause, errno (0 for bad content)
_Keys: TypeAlias = NDArray[np.uint64]
_Integers: TypeAlias = NDArray[np.int64]

JPEG: str | None  # libjpeg-turbo's version, if it is built in
PNG: str | None  # libpng's
SIMD: str  # "avx2" or "portable"

class Cancelled(BaseException): ...

class Pool:
    def __init__(self, threads: int, /) -> None: ...
    def close(self) -> None:
        """Cancel the rows that have not begun, and join the threads."""
    def abandon(self) -> None:
        """Never destroy this pool: after a fork it has no threads to join."""

class Lane:
    """One step's way into a pool, or into the calling thread. Low numbers go first."""

    def __init__(self, pool: Pool | None, number: int) -> None: ...
    def cancel(self) -> None: ...
    @property
    def cancelled(self) -> bool: ...
    @property
    def seconds(self) -> tuple[float, float, float]:
        """Time spent reading, decoding and rendering, summed over threads."""

def fold(keys: _Keys, value: int) -> _Keys: ...
def fold_each(keys: _Keys, values: _Integers) -> _Keys: ...
def uniform(keys: _Keys, first: int, count: int) -> NDArray[np.float64]:
    """Draws `first` to `first + count - 1` of each key, in [0, 1)."""

def noise(keys: _Keys, first: int, count: int) -> NDArray[np.float32]:
    """As `uniform`, but two float32 numbers come from each draw."""

def permute(keys: _Keys, positions: _Integers, size: int) -> _Integers:
    """Where each key's permutation of `range(size)` sends the position beside it."""

class Blobs:
    """Byte strings outside Python's heap."""

    def __init__(self, values: Sequence[bytes], /) -> None: ...
    def __len__(self) -> int: ...
    def __getitem__(self, row: int, /) -> bytes: ...
    def take(self, rows: _Integers) -> Blobs: ...
    @staticmethod
    def concat(parts: Sequence[Blobs], /) -> Blobs: ...

def read_files(
    lane: Lane, paths: list[str] | list[os.PathLike[str]], limit: int, clip: bool, /
) -> tuple[Blobs, _Faults]:
    """Read whole files. One of over `limit` bytes is cut there if `clip`, and a fault if not."""

class Pictures:
    """The inputs of `render`, one for each row."""

    def __init__(self, rows: int, /) -> None: ...
    def put_pixels(self, first: int, pixels: NDArray[Any], /) -> None:
        """Borrow (rows, frames, height, width, channels) for the rows from `first` on."""
    def put_encoded(
        self, first: int, blobs: Blobs, mode: int, exif: bool, max_pixels: int, /
    ) -> None: ...
    def probe(self, lane: Lane | None, /) -> tuple[list[int], _Faults]:
        """Read headers, and return the rows that Python must decode.

        With a lane, JPEGs without an end marker are decoded on it to see if they are whole.
        """
    def shapes(self) -> _Integers:
        """Frames, height, width, channels and the dtype's number, for each row."""

def render(
    lane: Lane,
    pictures: Pictures,
    instructions: Sequence[tuple[str, NDArray[np.float64], NDArray[np.bool_] | None]],
    outputs: Sequence[NDArray[Any]],
    *,
    normalization: tuple[Sequence[float], Sequence[float], float] | None = None,
    planar: bool = False,
    padding: float = 0.0,
    allow_reduction: bool = True,
) -> _Faults:
    """Run the instructions on each picture, and store the results in consecutive output rows.

    Outputs are (rows, frames, height, width, channels), or (rows, frames, channels, height,
    width) if `planar`. What a smaller picture leaves uncovered is set to `padding`.
    """
