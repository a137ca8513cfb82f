"""Parquet and Arrow files, as groups of rows. pyarrow reads all but the places of images."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from batchfeed.core import checks, limits
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.types import Array, Integers
from batchfeed.sources.columnar import pages
from batchfeed.sources.columnar.groups import MEMORY, DataFiles, Groups
from batchfeed.storage.derived import derived
from batchfeed.storage.ranged_file import RangedFile

_FOOTER = 16 << 10  # holds most footers
_TINY = 8 << 10  # images this small take longer to unpack one by one than to decode
_BATCH = 16 << 20  # bytes that pyarrow gives at a time
_SMALL_BATCH = 256 << 10  # bytes of a record batch that are quicker to read at once
_NEXT, _ARROW = b"\xff\xff\xff\xff", b"ARROW1\0\0"
_POINTER = "it is a pointer of Git LFS, not the data; fetch that with `git lfs pull`"


def pyarrow() -> Any:
    checks.optional_module("pyarrow.parquet", "parquet", "reading Parquet and Arrow files")
    return checks.optional_module("pyarrow", "parquet", "reading Parquet and Arrow files")


@contextmanager
def _blaming(path: str, place: str) -> Iterator[None]:
    """Name the file in pyarrow's errors for bad content, which may be OSErrors without a number."""
    try:
        yield
    except (pyarrow().ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise FormatError.of(Fault(path, f"{place} is damaged: {str(error).strip()}")) from None


class ArrowFiles(ABC):
    """Files of one format.

    Attributes:
        schemas: Each file's, as pyarrow has it.
    """

    files: DataFiles
    groups: Groups
    schemas: list[Any]

    @abstractmethod
    def batches(self, group: int, columns: list[str]) -> Iterator[Any]:
        """A group's rows, in record batches that have at least those columns."""

    @abstractmethod
    def places(self, group: int, column: str) -> Integers:
        """Where a column's byte strings lie, or those of its member `bytes`: see `pages`."""

    @abstractmethod
    def stretches(self, group: int, columns: list[str]) -> list[tuple[int, int, int]]:
        """The file, offset and length of the bytes that hold those columns."""

    def _refusal(self, file: int, cause: str) -> FormatError:
        head = self.files.read(file, 0, min(self.files.sizes[file], 64))
        is_pointer = head.startswith(b"version https://git-lfs")
        return FormatError.of(Fault(self.files.paths[file], _POINTER if is_pointer else cause))


class ParquetFiles(ArrowFiles):
    """Opening reads the footers alone."""

    def __init__(self, files: DataFiles) -> None:
        self.files, self.schemas, self._footers = files, [], list[Any]()
        for numbers in np.array_split(np.arange(len(files.paths)), len(files.paths) // 256 + 1):
            self._read_footers(numbers)
        self._row_groups = [
            (file, number)
            for file, footer in enumerate(self._footers)
            for number in range(footer.num_row_groups)
        ]
        counts = [self._footers[f].row_group(n).num_rows for f, n in self._row_groups]
        self.groups = Groups([file for file, _ in self._row_groups], counts)

    def _read_footers(self, numbers: Integers) -> None:
        pa, sizes = pyarrow(), self.files.sizes[numbers]
        lengths = np.minimum(sizes, _FOOTER)
        tails = self.files.ranges(numbers, sizes - lengths, lengths).tolist()
        needed = np.array([int.from_bytes(tail[-8:-4], "little") + 8 for tail in tails])
        for file, tail, size, length in zip(numbers, tails, sizes, needed, strict=True):
            if not tail.endswith(b"PAR1") or length > size:
                cause = f"it has no Parquet footer before its end at byte {size}: it is cut short"
                is_locked = tail.endswith(b"PARE")
                raise self._refusal(file, "it is encrypted" if is_locked else f"{cause} or damaged")
            limits.unpacked().check(length, f"the footer of {self.files.paths[file]} is")
        rests = self.files.ranges(numbers, sizes - needed, np.maximum(needed - lengths, 0))
        for place, file in enumerate(numbers):
            with _blaming(self.files.paths[file], "its footer"):
                footer = pa.parquet.read_metadata(pa.BufferReader(rests[place] + tails[place]))
                self.schemas.append(footer.schema.to_arrow_schema())
            self._footers.append(footer)

    def batches(self, group: int, columns: list[str]) -> Iterator[Any]:
        file, number = self._row_groups[group]
        footer, seen = self._footers[file], 0
        row_group = footer.row_group(number)
        step = row_group.num_rows * _BATCH // max(row_group.total_byte_size, 1) + 1
        with _blaming(self.files.paths[file], f"row group {number}"):
            reader = pyarrow().parquet.ParquetFile(
                RangedFile(partial(self.files.read, file), int(self.files.sizes[file])),
                metadata=footer,
                buffer_size=_BATCH // 4 if row_group.total_byte_size > 4 * _BATCH else 0,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            for batch in reader.iter_batches(min(step, 1 << 16), [number], columns, False):
                if (seen := seen + len(batch)) <= row_group.num_rows:
                    yield batch
            if seen != row_group.num_rows:
                raise OSError(f"it has {seen} of its {row_group.num_rows} rows")

    def places(self, group: int, column: str) -> Integers:
        file, number = self._row_groups[group]
        footer, count = self._footers[file], int(self.groups.counts[group])
        paths = [footer.schema.column(leaf).path for leaf in range(footer.num_columns)]
        leaf = paths.index(column if column in paths else f"{column}.bytes")
        chunk = footer.row_group(number).column(leaf)
        is_snappy = chunk.compression == "SNAPPY"
        is_tiny = chunk.total_uncompressed_size < _TINY * count and self.files.sizes.sum() < MEMORY
        if is_tiny if is_snappy else chunk.compression != "UNCOMPRESSED":
            return pages.no_places(count, pages.UNPLACED)
        level = footer.schema.column(leaf).max_definition_level
        return pages.places_in_pages(
            partial(self.files.ranges, file), _extent(chunk), count, level, is_snappy
        )

    def stretches(self, group: int, columns: list[str]) -> list[tuple[int, int, int]]:
        file, number = self._row_groups[group]
        row_group, names = self._footers[file].row_group(number), tuple(f"{c}." for c in columns)
        chunks = map(row_group.column, range(row_group.num_columns))
        wanted = [_extent(one) for one in chunks if f"{one.path_in_schema}.".startswith(names)]
        start = min((one.start for one in wanted), default=0)
        length = max((one.stop for one in wanted), default=0) - start
        if length <= 1.1 * sum(map(len, wanted)):
            return [(file, start, length)]
        return [(file, one.start, len(one)) for one in wanted]


def _extent(chunk: Any) -> range:
    start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
    return range(start, start + chunk.total_compressed_size)


class IpcFiles(ArrowFiles):
    """Arrow's streams, as `save_to_disk` writes them, and its files. A record batch is a group.

    A stream has no footer, so opening steps from header to header, once, and caches the result.
    """

    _SCHEMA, _BATCH = 1, 3  # kinds of message; the others hold dictionaries

    def __init__(self, files: DataFiles) -> None:
        self.files, self.schemas = files, []
        self._messages: list[Array] = []  # of each file: kind, offset, length and rows
        self._batches: list[tuple[int, int]] = []
        for file, (path, version) in enumerate(zip(files.paths, files.versions, strict=True)):
            messages = derived("arrow-messages-1", path, version, partial(self._scan, file))["all"]
            self._messages.append(messages)
            self._batches += [(file, int(n)) for n in np.flatnonzero(messages[:, 0] == self._BATCH)]
            with _blaming(path, "its schema"):
                head = _framed(files.read(file, *messages[0, 1:3]))
                self.schemas.append(pyarrow().ipc.open_stream(head).schema)
        counts = [self._messages[file][number, 3] for file, number in self._batches]
        self.groups = Groups([file for file, _ in self._batches], counts)

    def _scan(self, file: int) -> dict[str, Array]:
        size, messages = int(self.files.sizes[file]), []
        head = self.files.read(file, 0, min(size, 12))
        at = len(_ARROW) * (is_file := head.startswith(_ARROW))
        if is_file and not head.endswith(_NEXT):  # Polars leaves out the length of the schema
            at = self._first_listed(file)
            messages.append((self._SCHEMA, len(_ARROW), at - len(_ARROW), 0))
        while (head := self.files.read(file, at, min(size - at, 4096)))[:8] != _NEXT + bytes(4):
            try:
                mark, length = struct.unpack_from("<4sI", head)
                if mark != _NEXT or at + 8 + length > size:
                    raise ValueError
                head = head if 8 + length <= len(head) else self.files.read(file, at, 8 + length)
                kind, body, rows, _ = _message(head[8 : 8 + length])
                if body < 0 or rows < 0 or at + 8 + length + body > size:
                    raise ValueError
            except (struct.error, ValueError):
                cause = f"it is cut short or damaged at byte {at}, or is no Arrow file"
                raise self._refusal(file, cause) from None
            messages.append((kind, at, 8 + length + body, rows))
            at += 8 + length + body
        if not messages:
            raise self._refusal(file, "it has no schema")
        if is_file:  # its dictionaries hold for all rows, and may come after them
            messages.sort(key=lambda message: message[0] == self._BATCH)
        return {"all": np.array(messages, np.int64)}

    def _first_listed(self, file: int) -> int:
        """Where the dictionaries and record batches begin, going by the footer."""
        end = int(self.files.sizes[file]) - 10  # before the footer's length and a mark
        length = int.from_bytes(self.files.read(file, max(end, 0), 4), "little")
        with suppress(struct.error):
            if length <= end - 16:
                limits.unpacked().check(length, f"the footer of {self.files.paths[file]} is")
                footer = _FlatBuffer(self.files.read(file, end - length, length))
                lists = filter(None, (footer.inner(footer.root, slot) for slot in (2, 3)))
                firsts = [footer.number("q", at + 4) for at in lists if footer.number("I", at)]
                if len(_ARROW) < (first := min(firsts, default=end - length - 8)) < end:
                    return first
        raise self._refusal(file, f"it is cut short or damaged at byte {max(end, 0)}")

    def _column(self, group: int, name: str, is_whole: bool) -> tuple[Any, int]:
        """A column of a record batch, and what turns its addresses into offsets in the file.

        Only its own buffers are read. If not `is_whole`, it holds byte strings, and only their
        offsets are.
        """
        pa, (file, number) = pyarrow(), self._batches[group]
        earlier, (_, offset, length, _) = (
            self._messages[file][:number],
            self._messages[file][number],
        )
        limits.unpacked().check(length, f"the record batch at byte {offset} is")
        before = earlier[earlier[:, 0] != self._BATCH]
        prefix = b"".join(map(_framed, self.files.ranges(file, *before[:, 1:3].T).tolist()))
        memory = np.zeros(len(prefix) + length, np.uint8)
        memory[: len(prefix)] = np.frombuffer(prefix, np.uint8)
        buffer = pa.py_buffer(memory)
        shift = int(offset - len(prefix) - buffer.address)

        def fill(start: int, size: int) -> None:
            data = self.files.read(file, start, size := min(size, offset + length - start))
            memory[start - offset + len(prefix) :][:size] = np.frombuffer(data, np.uint8)

        def parsed() -> Any:
            column = pa.ipc.open_stream(buffer).read_next_batch().column(name)
            return column if is_whole else byte_strings(column)

        with _blaming(self.files.paths[file], f"the record batch at byte {offset}"):
            head = self.files.read(file, offset, min(length, _FOOTER))
            size = 8 + int.from_bytes(head[4:8], "little")
            if size > len(head) or length < _SMALL_BATCH or _message(head[8:size])[3]:
                fill(offset, length)
            else:
                fill(offset, size)
                column = pa.ipc.open_stream(buffer).read_next_batch().column(name)
                is_placed = not is_whole and _has_offsets(strings := byte_strings(column))
                unread = strings.buffers()[2:] if is_placed else []
                skipped = {part.address for part in filter(None, unread)}
                for part in filter(None, column.buffers()):
                    if part.address not in skipped and offset <= part.address + shift:
                        fill(part.address + shift, part.size)
            (column := parsed()).validate(full=True)
        return column, shift

    def batches(self, group: int, columns: list[str]) -> Iterator[Any]:
        arrays = [self._column(group, name, True)[0] for name in columns]
        yield pyarrow().record_batch(arrays, names=columns)

    def stretches(self, group: int, columns: list[str]) -> list[tuple[int, int, int]]:
        file, number = self._batches[group]
        _, offset, length, _ = self._messages[file][number].tolist()
        return [(file, offset, length)]

    def places(self, group: int, column: str) -> Integers:
        (values, shift), types = self._column(group, column, False), pyarrow().types
        ((_, offset, length),) = self.stretches(group, [column])
        is_large = types.is_large_binary(values.type)
        if not _has_offsets(values) or not len(values):
            return pages.no_places(len(values), pages.UNPLACED)
        _, offsets, data = values.buffers()
        if data is None or not offset <= (start := data.address + shift) <= offset + length:
            return pages.no_places(len(values), pages.UNPLACED)  # the batch is compressed
        ends = np.frombuffer(offsets, "<i8" if is_large else "<i4", len(values) + 1).astype(
            np.int64
        )
        places = pages.no_places(len(values), 0)
        places[:, pages.OFFSET] = start + ends[:-1]
        places[:, pages.LENGTH] = places[:, pages.SIZE] = np.diff(ends)
        places[np.asarray(values.is_null())] = pages.no_places(1, pages.NULL)
        return places


def byte_strings(column: Any) -> Any:
    """An Arrow array of byte strings, or the member `bytes` of an array of structs."""
    if not pyarrow().types.is_struct(column.type):
        return column
    return column.flatten()[column.type.get_field_index("bytes")]


def _has_offsets(strings: Any) -> bool:
    """Polars stores views instead, which cannot be checked without the bytes."""
    return strings.type in (pyarrow().binary(), pyarrow().large_binary())


def _framed(message: bytes) -> bytes:
    """A message as a stream has it: after a mark and its length."""
    if message.startswith(_NEXT):
        return message
    message += bytes(-len(message) % 8)
    return _NEXT + struct.pack("<I", len(message)) + message


class _FlatBuffer:
    """Arrow's headers and footers. A place of None stands for a field that is left out."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.root = self.number("I", 0)

    def number(self, code: str, at: int | None) -> int:
        return 0 if at is None else int(struct.unpack_from(f"<{code}", self._data, at)[0])

    def field(self, table: int, slot: int) -> int | None:
        """The offsets of a table's fields are listed at a distance before it."""
        slots, entry = table - self.number("i", table), 4 + 2 * slot
        offset = self.number("H", slots + entry) if entry < self.number("H", slots) else 0
        return table + offset if offset else None

    def inner(self, table: int, slot: int) -> int:
        """The place of the table or the list that a field points to, or 0."""
        if (at := self.field(table, slot)) is None:
            return 0
        return at + self.number("I", at)


def _message(header: bytes) -> tuple[int, int, int, bool]:
    """A message's kind, body length, rows and compression, which pyarrow tells only with a body."""
    flat = _FlatBuffer(header)
    kind = flat.number("B", flat.field(flat.root, 1))
    body = flat.number("q", flat.field(flat.root, 3))
    if kind != IpcFiles._BATCH:
        return kind, body, 0, False
    batch = flat.inner(flat.root, 2)
    return kind, body, flat.number("q", flat.field(batch, 0)), flat.field(batch, 3) is not None
