"""Writers of one file each."""

from __future__ import annotations

import numbers
import os
import tarfile
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, TypeVar

from batchfeed.core import checks
from batchfeed.sources.records.tfrecord import checksum
from batchfeed.storage import listing
from batchfeed.storage.derived import atomic
from batchfeed.storage.listing import Path
from batchfeed.storage.urls import is_url
from batchfeed.writers.examples import serialize

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_Self = TypeVar("_Self", bound="_Writer")


class _Writer:
    """Writes under a hidden name. `close` publishes the file; an error in `with` discards it."""

    def __init__(self, path: Path, compression: str | None) -> None:
        self.path = local_path(path)
        self._compressor = None
        if compression is not None:
            self._compressor = zlib.compressobj(wbits=_WINDOW_BITS[compression])
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        self._stack = ExitStack()
        self._file = self._stack.enter_context(atomic(self.path))

    def _put(self, *pieces: bytes) -> None:
        if self._file.closed:
            raise ValueError(f"the writer of {self.path} is closed")
        try:
            for piece in pieces:
                self._file.write(self._compressor.compress(piece) if self._compressor else piece)
        except BaseException as error:  # half a record must never be published
            self.__exit__(type(error), error, error.__traceback__)
            raise

    def _ending(self) -> bytes:
        return b""

    def close(self) -> None:
        if not self._file.closed:
            with self._stack:
                self._put(self._ending())
                if self._compressor:
                    self._file.write(self._compressor.flush())

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: Any) -> None:
        if kind is None:
            self.close()
        else:
            self._stack.__exit__(kind, *error)


def local_path(path: Path) -> str:
    if is_url(absolute := listing.absolute(path)):
        raise ValueError(f"cannot write to {absolute}; write to a local folder, and upload that")
    return absolute


def checked_compression(compression: Any, options: tuple[str, ...]) -> str | None:
    if compression in (None, ""):
        return None
    name = compression.lower() if isinstance(compression, str) else compression
    return checks.choice("compression", name, options)


class TFRecordWriter(_Writer):
    """One TFRecord file. Use it in `with`, or call `close`.

    Args:
        path: Where the file appears when it is closed.
        compression: None, "gzip" or "zlib".
    """

    def __init__(self, path: Path, compression: str | None = None) -> None:
        super().__init__(path, checked_compression(compression, ("gzip", "zlib")))

    def write(self, record: bytes | Mapping[str, Any]) -> None:
        """Add bytes as they are, or a dict of features as an Example; see `bf.writers.example`."""
        if isinstance(record, Mapping):
            record = serialize(record)
        data = bytes(memoryview(record))
        length = len(data).to_bytes(8, "little")
        self._put(length, checksum(length), data, checksum(data))


class TarWriter(_Writer):
    """One WebDataset shard. Use it in `with`, or call `close`.

    Args:
        path: Where the file appears when it is closed.
        compression: None or "gzip"; by default "gzip" if the name ends in .gz or .tgz.
        comment: Goes into a pax header, which tar programs pass over.
    """

    def __init__(self, path: Path, compression: str | None = None, *, comment: str = "") -> None:
        if compression is None and os.fspath(path).endswith((".gz", ".tgz")):
            compression = "gzip"
        super().__init__(path, checked_compression(compression, ("gzip",)))
        self._last_name: str | None = None
        if comment:
            self._put(tarfile.TarInfo.create_pax_global_header({"comment": comment}))

    def write(self, name: str, members: Mapping[str, bytes | str | int]) -> None:
        """Add a sample: `write("000017", {"jpg": data, "cls": 3})`."""
        parts = name.split("/")
        if "." in parts[-1] or any(not part or part[0] == "." or "\0" in part for part in parts):
            raise ValueError(f"a sample's name is a relative path without an extension: {name!r}")
        if name == self._last_name:
            raise ValueError(f"two samples in a row are called {name!r}, and would read as one")
        extensions = {extension.lower() for extension in members}
        if not members or len(extensions) < len(members) or any(map(_is_odd, extensions)):
            raise ValueError(f"a sample needs distinct, plain extensions, not {list(members)}")
        pieces: list[bytes] = []
        for extension, value in members.items():
            data = _content(extension, value)
            member = tarfile.TarInfo(f"{name}.{extension}")
            member.size = len(data)
            pieces += [member.tobuf(tarfile.PAX_FORMAT), data, bytes(-len(data) % 512)]
        self._put(*pieces)
        self._last_name = name

    def _ending(self) -> bytes:
        return bytes(1024)


def _is_odd(extension: str) -> bool:
    return not extension or "/" in extension or "\0" in extension


def _content(extension: str, value: Any) -> bytes:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, (str, numbers.Integral)):
        return str(value).encode(errors="surrogateescape")
    raise TypeError(f"the member {extension!r} must be bytes, text or an integer, not {value!r}")
