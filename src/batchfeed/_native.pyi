"""The C++ core (native/bindings). Arrays must be contiguous and of the stated dtype."""

import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Faults: TypeAlias = list[tuple[int, str, int]]  # row, cause, errno (0 for bad content)
_Keys: TypeAlias = NDArray[np.uint64]
_Integers: TypeAlias = NDArray[np.int64]

SIMD: str  # "avx512", "avx2", "sse4", "neon" or "portable"
INSTRUCTIONS: dict[str, tuple[str, ...]]  # each one's parameters; a last "*name" takes the rest

# Names, in the order of the core's numbers.
INTERPOLATIONS: tuple[str, ...]
CONVENTIONS: tuple[str | None, ...]
BORDERS: tuple[str, ...]
DTYPES: tuple[str, ...]
MODES: tuple[str, ...]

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
    def lengths(self) -> _Integers: ...
    def slices(self, starts: _Integers, stops: _Integers) -> Blobs:
        """A part of each row, without copying."""
    def joined(self, lane: Lane, /) -> NDArray[np.uint8]:
        """A copy of all rows, end to end."""
    def tolist(self) -> list[bytes]: ...
    def texts(self) -> list[str]:
        """Each row as UTF-8, with surrogates for the bytes that are not."""
    @staticmethod
    def concat(parts: Sequence[Blobs], /) -> Blobs: ...

def unzip(lane: Lane, members: Blobs, facts: _Integers, /) -> tuple[Blobs, _Faults]:
    """The checked content of zip members. `facts` has each one's method, two sizes and CRC."""

def read_files(
    lane: Lane,
    paths: list[str] | list[os.PathLike[str]],
    limit: int,
    clip: bool,
    /,
    cache: PixelCache | None = None,
) -> tuple[Blobs, _Faults]:
    """Read whole files. One of over `limit` bytes is cut there if `clip`, and a fault if not.

    A file whose pixels `cache` has is read only if its bytes are asked for.
    """

class Scan:
    """One pass over a "tfrecord", "recordio" or "tar" file, which finds its entries."""

    def __init__(self, path: str, format: str, /) -> None: ...
    def run(self, lane: Lane, /) -> _Faults: ...
    @property
    def progress(self) -> int:
        """The bytes of the file that are done. Any thread may ask."""
    def take_entries(
        self,
    ) -> tuple[_Integers, NDArray[np.uint32], list[tuple[int, str]], bytes, bytes]:
        """Offsets, lengths, (entry, cause) for the damaged ones, names and a tar's comment.

        A damaged entry has length 0. Each name ends in NUL.
        """
    def take_restarts(self) -> tuple[_Integers, NDArray[np.uint8]]:
        """The restart points of a compressed file, three numbers each, and their windows."""

def release_memory() -> None:
    """Give the system the freed memory that the allocator keeps for threads that have ended."""

class Shards:
    """Files whose content is read by extent. File i has the points `firsts[i]:firsts[i + 1]`.

    `versions` holds each file's `version_of` in turn; reading a file that has others, or
    is gone, is a fault with ESTALE. It is None for files that cannot change.
    """

    def __init__(
        self,
        paths: list[str],
        firsts: _Integers,
        points: _Integers,
        windows: NDArray[np.uint8],
        versions: _Integers | None = None,
    ) -> None: ...
    def read(
        self,
        lane: Lane,
        files: _Integers,
        offsets: _Integers,
        lengths: _Integers,
        zipped: _Integers | None = None,
    ) -> tuple[Blobs, _Faults]:
        """With `zipped`, the extents are zip members, and `unzip` is done at once."""

def masked_crc(data: bytes, /) -> int:
    """The CRC-32C of `data`, as TFRecord files store it."""

def portable_crc32c(data: bytes, /) -> int:
    """The plain CRC-32C, computed as on a CPU without an instruction for it."""

def unframe(lane: Lane, format: str, frames: Blobs, /) -> tuple[Blobs, _Faults]:
    """The checked payloads of whole "tfrecord" or "recordio" records."""

_Bytes: TypeAlias = NDArray[np.uint8]
_Values: TypeAlias = tuple[
    _Integers, _Bytes, _Integers, Blobs, NDArray[np.float32], _Integers, _Bytes | None
]

def snappy_points(lane: Lane, packed: Blobs, /) -> tuple[_Integers, _Faults]:
    """Pairs of offsets, in one row of Snappy elements and in its content, to unpack from."""

def value_ends(
    lane: Lane, page: Blobs, points: _Integers, start: int, count: int, /
) -> tuple[_Integers, _Faults]:
    """`start`, and the ends of values that follow their lengths. Only a packed page has points."""

def unsnap(lane: Lane, packed: Blobs, sizes: _Integers) -> tuple[Blobs, _Faults]:
    """Unpack each row of Snappy elements to its size. A row whose size is 0 stays as it is."""

def parse_examples(
    lane: Lane,
    frames: Blobs,
    names: Sequence[tuple[bytes, bool]],
    strict: bool,
    to_join: Sequence[int],
    /,
) -> tuple[list[_Values], _Faults]:
    """The values of each (name, is a feature list) in whole TFRecord records.

    They are: the steps of each row (0 or 1 for a plain feature), the kind and the value count of
    each step, and all bytes, floats and integers; for the places in `to_join`, also the bytes end
    to end. If `strict`, any other name is a fault.
    """

def example_names(frames: Blobs, /) -> list[tuple[bytes, bool]]:
    """The sorted names in whole TFRecord records, leaving out the damaged records."""

def untar(
    lane: Lane, runs: Blobs, columns: dict[str, int], count: int, /
) -> tuple[list[Blobs], Blobs, list[tuple[int, int]], _Faults]:
    """Deal runs of tar members into `count` columns by extension, and give each run's name.

    The extension "*" takes any member. The third result is (row, column) for each that is absent.
    """

class Pictures:
    """The inputs of `render`, one for each row."""

    def __init__(self, rows: int, /) -> None: ...
    def put_pixels(self, first: int, pixels: NDArray[Any], /) -> None:
        """Borrow (rows, frames, height, width, channels) for the rows from `first` on."""
    def put_encoded(
        self,
        first: int,
        blobs: Blobs,
        mode: int,
        exif: bool,
        max_pixels: int,
        /,
        bits: int = 0,
        levels: NDArray[np.int16] | None = None,
        remedy: str = "",
        colours: NDArray[np.uint32] | None = None,
    ) -> None:
        """`bits` are those that 16-bit files use. `levels` has each level's class, or -1.

        `colours` has, sorted, each colour as 0xRRGGBB00 plus its class.
        """
    def keep_holes(self) -> None:
        """Never blend 0 or NaN with a value, in the rows that have been put."""
    def probe(self, lane: Lane | None, /) -> tuple[list[int], _Faults]:
        """Read headers, and return the rows that Python must decode.

        With a lane, JPEGs without an end marker are decoded on it to see if they are whole.
        """
    def shapes(self) -> _Integers:
        """Frames, height, width, channels and the dtype's number, for each row."""

def any_deep(files: Blobs, /) -> bool:
    """Whether any file may have 16 bits, by its first bytes."""

def show(stored: NDArray[Any], shown: _Bytes, white: int, bits: int, alpha: int) -> _Faults:
    """Scale (H, W, C) pixels to 8 bits and lay them over a background, into `shown`."""

class PixelCache:
    def __init__(self, budget: int, descriptor: int, /) -> None:
        """Take over a memory file of `file_size(budget)`. With -1, no other process shares it."""
    @staticmethod
    def file_size(budget: int, /) -> int: ...
    def find(self, files: Blobs, row: int, variant: bytes, /) -> tuple[_Bytes, str] | None:
        """What `keep` was given: its bytes as (H, W, bytes of a pixel), and its dtype."""
    def size(self, files: Blobs, row: int, variant: bytes, /) -> tuple[int, int] | None:
        """Their height and width, if that spares reading the file. It counts as no hit."""
    def keep(self, files: Blobs, row: int, variant: bytes, pixels: NDArray[Any], /) -> None:
        """Copy a file's (H, W, C) pixels, decoded in the way `variant` names, if there is room."""
    @property
    def counts(self) -> tuple[int, int, int]:
        """Bytes in use by all processes, and this one's hits and misses."""

class EntryIndex:
    def __init__(self, parts: list[tuple[str, NDArray[np.uint64]]]) -> None:
        """Each part is a file's path, and the key, offset and size of its records, (N, 3)."""
    def __len__(self) -> int: ...

def survey_jpegs(
    lane: Lane, files: Blobs, index: EntryIndex, /
) -> tuple[list[int], list[tuple[int, bytes]], _Faults]:
    """For each file 0 (unsuited), 1 (in the index) or 2 (new), and the new ones' records."""

def render(
    lane: Lane,
    pictures: Pictures,
    instructions: Sequence[tuple[str, NDArray[np.float64], NDArray[np.bool_] | None]],
    outputs: Sequence[NDArray[Any]],
    *,
    planar: bool = False,
    bfloat16: bool = False,
    padding: float = 0.0,
    allow_reduction: bool = True,
    cache: PixelCache | None = None,
    index: EntryIndex | None = None,
) -> _Faults:
    """Run the instructions on each picture, and store the results in consecutive output rows.

    Outputs are (rows, frames, height, width, channels), or (rows, frames, channels, height,
    width) if `planar`. What a smaller picture leaves uncovered is set to `padding`.
    """

def move_outlines(
    outlines: NDArray[np.float64], matrices: NDArray[np.float64], sizes: _Integers
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Convex (N, corners, 2) polygons, moved and clipped, and the share that is left of each."""

_Polygons: TypeAlias = tuple[NDArray[Any], ...]  # the fields of core.polygons.Polygons

def polygon_extents(polygons: _Polygons, axes: NDArray[np.float64]) -> NDArray[np.float64]:
    """(N, 6): the box in the frame of each unit axis, the share that shows, and its area."""

def polygon_vertices(polygons: _Polygons) -> tuple[NDArray[np.float32], _Integers]:
    """The x and y of what shows, with NaN between parts, and each object's offset."""

def polygon_runs(polygons: _Polygons) -> tuple[NDArray[np.int32], _Integers]:
    """The row, start and stop of each run of pixels, and each object's offset."""

def outlines_of_runs(
    runs: NDArray[np.int32], offsets: _Integers
) -> tuple[NDArray[np.float32], _Integers]:
    """The reverse of polygon_runs, in the form of polygon_vertices."""

def draw_polygons(
    polygons: _Polygons, planes: _Integers, values: _Integers, output: NDArray[Any]
) -> None:
    """Fill each in turn with its value, in its plane of a uint8 or int32 (P, H, W) array."""

def match(
    overlaps: NDArray[Any],
    offsets: _Integers,
    firsts: _Integers,
    ignored: NDArray[np.bool_],
    crowd: NDArray[np.bool_],
    thresholds: NDArray[Any],
) -> NDArray[np.uint8]:
    """Outcomes by row of `ignored`, threshold and detection; see native/detection/matching.h."""

def unpack_tiff(
    lane: Lane,
    packed: Blobs,
    compression: int,
    has_predictor: bool,
    rows: _Integers,
    output: NDArray[Any],
) -> NDArray[np.bool_]:
    """Fill the first `rows` of each (H, W, C) tile or strip, and say for which that worked."""

def number_lists(texts: list[Any]) -> tuple[NDArray[np.float64], _Integers] | None:
    """The numbers of lists in valid JSON, and how many each has; None if one holds more."""

def choose_anchors(
    anchors: NDArray[Any],
    boxes: NDArray[Any],
    offsets: _Integers,
    sizes: _Integers,
    keys: _Integers,
    positive_iou: float,
    negative_iou: float,
    keep_best: bool,
    samples: int,
    most_positives: int,
) -> _Integers:
    """A row of (image, anchor, the image's box or -1) for each sampled float32 anchor."""

def suppress(boxes: NDArray[Any], labels: _Integers, threshold: float, most: int) -> _Integers:
    """The places of the float32 boxes, given best first, that survive suppression."""
