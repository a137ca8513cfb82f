"""What sources share whose samples are packed into a few large files, as records or as rows."""

from __future__ import annotations

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.depth import SAMPLE, SetDepth
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core import checks
from batchfeed.core.columns import Columns
from batchfeed.core.errors import Fault, FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.kinds import BY_NAME, MASK, MASKS, Kind, Kinds, default_kind
from batchfeed.core.progress import progress
from batchfeed.core.retry import retry
from batchfeed.core.types import Array, Integers
from batchfeed.sources.alignment import picture_sizes
from batchfeed.sources.base import FieldNames
from batchfeed.sources.mask_values import mask_decoding
from batchfeed.sources.names import refuse_repeats
from batchfeed.sources.stored import StoredSource
from batchfeed.storage.derived import derived

READERS = 8  # threads of a pass over all samples, which mostly wait for the disk
MASK_SAMPLE = 512  # masks, at most, that show what a set's values mean
_ORIENTING = ("image", "mask", "masks")  # fields that decide together which way up they are
_NAMES_OF_KINDS = {
    "target": r".*(depth|disparity)(?!.*mask).*",
    "mask": r"(.*[-_. ])?(mask|seg|segmentation|label|annotation|gt|trimap)s?(_?map)?",
    "image": r".*(image|img|photo|picture).*|jpe?g|png|webp|x",
}


class Decodings(dict[str, Decoding]):
    """How image files are decoded. It holds fields with a mode of their own; others go by kind."""

    def __init__(self, usual: Decoding, binary: bool | None = None) -> None:
        self.usual = usual
        self.binary = binary if binary is None else checks.flag("binary", binary)

    def __missing__(self, field: str) -> Decoding:
        return self.for_kind(default_kind(field))

    def for_kind(self, kind: Kind) -> Decoding:
        mode = "binary" if kind == MASKS and self.binary is not False else kind.mode
        return self.in_mode(mode) if mode else self.usual

    def in_mode(self, mode: str) -> Decoding:
        return Decoding(mode, self.usual.exif, self.usual.max_pixels)


class PackedSource(StoredSource):
    """A subclass reads the fields of stored rows. This class does what is the same for all formats.

    It chooses the fields, decides for the whole set how its pictures are decoded, gives each fault
    its place, and finds `labels` and `sizes` by reading all samples.

    Attributes:
        files: The paths that hold the samples.
    """

    files: list[str]
    _noun: str  # for its samples
    _classes: list[str] | None = None
    _on_request: frozenset[str] = frozenset()
    _fractions: Collection[str] = ()  # the fields whose boxes need the image's size
    _rows: Integers | None = None  # the stored row of each sample, unless all rows are samples
    _identity: Any = None  # JSON values that change with the files; None keeps out of the cache

    @abstractmethod
    def _read(self, rows: Integers, names: list[str], executor: Executor) -> Columns:
        """Those of the fields `names` that it has; `key` may be left out. Raises RowFaults."""

    @abstractmethod
    def _places(self, rows: Integers) -> list[tuple[str, int]]:
        """The file of each row, and its number there."""

    @abstractmethod
    def _sample(self, count: int) -> Integers:
        """Up to about `count` rows from all over the set, and always the same ones."""

    @abstractmethod
    def _step(self, field: str) -> int:
        """How many samples a pass over one field reads at a time."""

    def _set_fields(
        self, fields: Iterable[str], pictures: Collection[str], decodings: Decodings, meaning: Any
    ) -> None:
        """The last step of opening. It reads some masks, to learn what their values mean.

        Args:
            fields: Those that a sample has.
            pictures: The fields that are stored as image files.
            decodings: How to decode those.
            meaning: JSON values that tell this source's labels and sizes from another's.
        """
        self._fields, self._decodings = tuple(dict.fromkeys(fields)), decodings
        self._mask_decodings: dict[str, Decoding] = {}
        self._depths: dict[str, SetDepth] = {}
        usual = set(self._fields) - self._on_request if "image" in pictures else set()
        self._orienting = [name for name in _ORIENTING if name in usual]
        self._meaning = [meaning, repr((decodings.usual, decodings)), self._orienting]
        for name in self._fields:
            if name in pictures and default_kind(name) == MASK:
                self._decoding_of(name, BY_NAME)

    def __repr__(self) -> str:
        first, *others = self.files
        more = f" and {len(others)} more file{'s' * (len(others) > 1)}" if others else ""
        return f"{type(self).__name__}({len(self)} {self._noun} in {first}{more})"

    @property
    def on_request(self) -> frozenset[str]:
        return self._on_request

    @property
    def classes(self) -> list[str]:
        if self._classes is None:
            raise AttributeError(f"{self!r} has no class names")
        return list(self._classes)

    def key(self, index: int) -> str:
        return self._keys(self._stored_rows(np.array([index])))[0]

    def _keys(self, rows: Integers) -> list[str]:
        return [f"{file}#{number}" for file, number in self._places(rows)]

    def _stored_rows(self, indices: Integers) -> Integers:
        return indices if self._rows is None else self._rows[indices]

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        wanted = set(self._fields) - self._on_request if fields is None else fields
        names = [name for name in self._fields if name in wanted]
        if "key" in wanted and "key" not in names:
            names.append("key")
        needed, rows = names, self._stored_rows(indices)
        is_scaled = any(name in names for name in self._fractions)
        if is_scaled or any(name in names for name in _ORIENTING):
            needed = list(dict.fromkeys([*names, *self._orienting, *["image"] * is_scaled]))
        with self._locating(rows):
            columns = self._read(rows, needed, executor)
        if "key" in names and "key" not in columns:
            columns["key"] = self._keys(rows)
        for name in names:
            if isinstance(files := columns[name], EncodedColumn):
                columns[name] = self._as_decided(name, files, executor)
        return {name: columns[name] for name in names}

    def _fault(self, row: int, cause: str) -> Fault:
        ((file, number),) = self._places(np.array([row]))
        return Fault(file, cause, f"row {number}")

    @contextmanager
    def _locating(self, rows: Integers) -> Iterator[None]:
        """Give each fault its file and place. Causes are replaced, as rows may share one."""
        try:
            yield
        except RowFaults as faults:
            for row, cause in faults.causes.items():
                known = getattr(cause, "faults", ())
                fault = self._fault(rows[row], known[0].cause if known else str(cause))
                place = f"at {fault.place} of {os.path.basename(fault.file)}"
                if isinstance(cause, FormatError):
                    message, fault = f"{place}: {fault.cause}", fault._replace(kind=cause.kind)
                    faults.causes[row] = FormatError(message, faults=[fault], kind=cause.kind)
                elif isinstance(cause, OSError) and cause.strerror:
                    other = None if cause.filename == fault.file else cause.filename
                    faults.causes[row] = OSError(cause.errno, f"{place}: {cause.strerror}", other)
            raise

    def _readable(
        self, read: Callable[[Integers], dict[str, Any]], rows: Integers
    ) -> tuple[Integers, dict[str, Any]]:
        """The rows that are not damaged, and what `read` gives. A fault of the machine raises."""
        return retry(
            lambda left: (left, read(left) if len(left) else {}),
            rows,
            key=lambda _, row: self._keys(np.array([row]))[0],
            mend=lambda left, errors: np.delete(left, list(errors)),
        )

    def _kind_of(self, name: str, kinds: Kinds) -> Kind:
        """As the loader declares it, or else as this source does."""
        return kinds[name] if kinds.is_declared(name) else Kinds(self.kinds)[name]

    def _as_decided(self, name: str, files: EncodedColumn, executor: Executor) -> EncodedColumn:
        """The same files, with the decoding and the bit depth that hold for the whole set."""
        if (decoding := self._decoding_of(name, executor.kinds)) is not files.decoding:
            files = files.with_decoding(decoding)
        if not _native.any_deep(files.blobs):
            return files
        if name not in self._depths:
            self._depths[name] = SetDepth(partial(self._files_in, name, self._sample(SAMPLE)))
        return self._depths[name].applied(files, executor, is_deep=True)

    def _decoding_of(self, name: str, kinds: Kinds) -> Decoding:
        decodings = self._decodings
        if name in decodings:
            return decodings[name]
        if (kind := self._kind_of(name, kinds)) != MASK:
            return decodings.for_kind(kind)
        if name not in self._mask_decodings:
            rows, executor = self._sample(MASK_SAMPLE), Executor()
            executor.kinds = kinds

            def read(picks: Integers) -> Iterator[bytes]:
                for files in self._files_in(name, rows[picks], executor):
                    yield from files.tolist()

            try:
                decided = mask_decoding(read, len(rows), decodings.usual, decodings.binary)
            except FormatError as error:
                raise FormatError.of(Fault(self.files[0], str(error))) from None
            self._mask_decodings[name] = decided
        return self._mask_decodings[name]

    def _files_in(self, name: str, rows: Integers, executor: Executor) -> Iterator[_native.Blobs]:
        """A field's image files in those rows, a few at a time, without the unreadable ones."""
        for start in range(0, len(rows), 16):
            part = rows[start : start + 16]
            files = self._readable(lambda left: self._read(left, [name], executor), part)[1]
            if isinstance(column := files.get(name), EncodedColumn):
                yield column.blobs

    @cached_property
    def labels(self) -> Integers:
        """The `label` of each sample. The first use reads them all, and is cached."""
        return self._gathered("label", "labels", lambda column, _: np.asarray(column))

    @cached_property
    def sizes(self) -> Integers:
        """Height and width of each `image`. The first use reads them all, and is cached."""
        return self._gathered("image", "sizes", picture_sizes)

    def _gathered(self, field: str, what: str, value: Callable[[Any, Executor], Array]) -> Array:
        if field not in self._fields:
            raise AttributeError(f"{self!r} has no {what}: its samples have no {field!r}")

        def build() -> Array:
            executor = Executor(_native.Lane(_native.Pool(READERS), 0))
            step, parts = self._step(field), []
            with progress(len(self), what) as advance:
                for start in range(0, len(self), step):
                    indices = np.arange(start, min(start + step, len(self)))
                    with self.naming_faults(indices):
                        column = self.read(indices, frozenset({field}), executor)[field]
                        parts.append(value(column, executor))
                    advance(len(indices))
            return np.concatenate(parts or [np.zeros(0, np.int64)])

        with self.reading():
            return self._cached(what, self._meaning, build)

    def _cached(self, what: str, meaning: Any, build: Callable[[], Array]) -> Array:
        """The result of a pass over all rows, from the cache unless files or `meaning` differ."""
        if self._identity is None:
            return build()
        kind, subject = f"packed-{what}-1", [self.files, meaning]
        return derived(kind, subject, self._identity, lambda: {what: build()})[what]


def kind_by_name(name: str) -> str | None:
    """The kind of picture that the name of a column or a member suggests."""
    kinds = (kind for kind, names in _NAMES_OF_KINDS.items() if re.fullmatch(names, name, re.I))
    return next(kinds, None)


def checked_names(option: str, names: Any) -> list[str]:
    values = list(names) if isinstance(names, (list, tuple)) else None
    if not values or not all(isinstance(name, str) for name in values):
        raise TypeError(f"{option} must be a list of names, not {names!r}")
    refuse_repeats(option, values)
    return values
