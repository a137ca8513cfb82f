"""Single requests to a server, through any of fsspec's file systems. `transfers` repeats them."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from errno import EACCES, EIO, EISDIR, ENOENT, ENOTDIR, ESTALE
from typing import Any, NamedTuple

import aiohttp
import fsspec

from batchfeed.core.checks import optional_module
from batchfeed.storage import urls
from batchfeed.storage.base import os_error
from batchfeed.storage.remote.status import FOLDER, UNKNOWN, Status, stamp_of

Page = tuple[list[tuple[str, Status]], str | None]  # entries, and the token of the next page

_BUSY = (408, 425, 429, 500, 502, 503, 504, 507, 509, *range(520, 530))
# 416 is for a range beyond the end: the object has shrunk.
_ERRNOS = {401: EACCES, 403: EACCES, 404: ENOENT, 410: ENOENT, 416: ESTALE}
_TAGS = ("ETag", "etag", "generation", "blob_id", "mtime", "modify", "last_modified", "created")
_PIECE = 16 << 20


class Transient(Exception):
    """Raised for a failure that may not happen again, so that the request is repeated.

    Args:
        wait: The seconds that the server asked for.
        is_unreachable: No connection could be made.
    """

    def __init__(self, text: str, wait: float = 0.0, is_unreachable: bool = False) -> None:
        super().__init__(text)
        self.wait, self.is_unreachable = wait, is_unreachable


class Refusal(Exception):
    """An HTTP answer that is not a success."""

    def __init__(self, status: int, text: str, wait: float = 0.0) -> None:
        super().__init__(text)
        self.status, self.wait = status, wait


class Answer(NamedTuple):
    start: int  # the offset of its first byte, which is 0 if the server ignores ranges
    status: Status  # of the whole object, as far as the answer tells
    read: Callable[[int], Awaitable[bytes]]
    md5: str | None = None  # of the whole object
    marks_end: bool = True  # otherwise a lost connection looks like the end of the body


def describe(error: BaseException) -> str:
    """A library's error as text that holds no secret."""
    return urls.redacted(f"{type(error).__name__}: {error}").removesuffix(": ")


class Client:
    """The connection to one host or bucket. Its methods raise what the library raises.

    They take addresses with their secrets. A file system that blocks is called on other threads.

    Args:
        origin: The protocol and the host, with any login.
        options: For fsspec's file system.
        silence: The seconds without a byte after which a request is given up.
    """

    def __init__(self, origin: str, options: Mapping[str, Any], silence: float) -> None:
        self.origin, self.options, self.silence = origin, options, silence
        self.has_answered = False
        self.has_md5 = True  # until an object shows that its tag only looks like one
        self.fs = self.connect()

    def connect(self, **overrides: Any) -> Any:
        if urls.protocol(self.origin) in ("gs", "gcs"):
            optional_module("gcsfs", "gcs", "reading gs:// addresses")
        # fsspec would keep listings for ever, and hand back a client whose credentials are old.
        fresh = {"skip_instance_cache": True, "use_listings_cache": False}
        return fsspec.core.url_to_fs(self.origin, **{**self.options, **overrides, **fresh})[0]

    async def _call(self, method: str, url: str, **arguments: Any) -> Any:
        path = self.fs._strip_protocol(url)
        if self.fs.async_impl:  # fsspec documents its coroutines under these names
            return await getattr(self.fs, f"_{method}")(path, **arguments)
        return await asyncio.to_thread(getattr(self.fs, method), path, **arguments)

    async def status(self, url: str) -> Status:
        return _status(await self._call("info", url))

    async def entries(self, url: str, token: str | None) -> Page:
        own, found = self.fs._strip_protocol(url).strip("/"), []
        for info in (infos := await self._call("ls", url, detail=True)):
            if (path := info["name"].strip("/")) != own:
                found.append((path.rpartition("/")[2], _status(info)))
            elif len(infos) == 1 and _status(info).size > 0:
                raise NotADirectoryError
        return found, None

    @asynccontextmanager
    async def get(self, url: str, start: int, stop: int | None) -> AsyncIterator[Answer]:
        """Read a range in pieces. The version is checked after each, as fsspec does not tell it."""
        position = start

        async def piece() -> tuple[bytes, Status]:
            nonlocal position
            end = position + _PIECE if stop is None else min(stop, position + _PIECE)
            try:
                data = await self._call("cat_file", url, start=position, end=end)
            except Exception as error:
                if getattr(error, "code", 0) != 416:  # no such range, as in any empty object
                    raise
                data = b""
            position += len(data)
            return data, await self.status(url)

        async def read(_: int) -> bytes:
            data, now = pieces.pop() if pieces else await piece()
            if now != status:
                raise Transient("it changed while it was read")
            return data

        pieces = [await piece()]
        yield Answer(start, status := pieces[0][1], read)

    def judge(self, error: Exception, url: str) -> Exception:
        """Turn a library's error into a `Transient`, or into a user's error without secrets."""
        if isinstance(error, Transient):
            return error
        is_aiohttp = type(error).__module__.startswith("aiohttp")
        if not is_aiohttp and (code := getattr(error, "code", 0)) in range(400, 600):
            error = Refusal(code, describe(error))
        elif type(error) is OSError and str(error).startswith("Forbidden"):  # gcsfs's 403
            error = Refusal(403, str(error).replace("\n", ": "))
        if isinstance(error, Refusal):
            if error.status in _BUSY:
                return Transient(urls.redacted(str(error)), error.wait)
            return OSError(_ERRNOS.get(error.status, EIO), urls.redacted(str(error)), url)
        text = describe(error)
        if isinstance(error, ssl.SSLCertVerificationError) or "CERTIFICATE_VERIFY" in text:
            return OSError(EIO, text, url)
        for number in (ENOENT, ENOTDIR, EISDIR, EACCES):
            if isinstance(error, type(lasting := os_error(number, url))):
                return lasting
        for misuse in (ValueError, TypeError, ImportError, MemoryError):
            if isinstance(error, misuse):
                return misuse(f"cannot read {url}: {text}")
        if isinstance(error, (OSError, EOFError, asyncio.TimeoutError)) or is_aiohttp:
            unreachable = (aiohttp.ClientConnectorError, ConnectionRefusedError)
            return Transient(text, is_unreachable=isinstance(error, unreachable))
        return OSError(EIO, text, url)


def _status(info: Mapping[str, Any]) -> Status:
    # Consoles make a folder by storing an empty object whose name ends in a slash.
    if info["type"] == "directory" or info["name"].endswith("/"):
        return FOLDER
    tag = next(filter(None, map(info.get, _TAGS)), None)
    size = UNKNOWN if info.get("size") is None else int(info["size"])
    return Status(size, stamp_of(tag.timestamp() if isinstance(tag, datetime) else tag))
