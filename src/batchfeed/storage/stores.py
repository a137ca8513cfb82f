"""Single requests to fsspec's file systems. Whoever repeats them is in `transfers`.

A store's methods raise what its library raises, and `judge` says what that means.
"""

from __future__ import annotations

import asyncio
import errno
import hashlib
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from html import unescape
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from batchfeed.core.checks import optional_module
from batchfeed.storage.access import FOLDER, UNKNOWN, Status

SILENCE = 30.0  # seconds without a byte, after which a request is given up
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504, 507, 509, *range(520, 530))
_ERRNOS = {403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_TAGS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")
_CONTENT_RANGE = re.compile(r"bytes ([0-9]+)-[0-9]+/([0-9]+|\*)")
_LINK = re.compile(r"""<a\s[^>]*?href=["']([^"'?#]+)["']""", re.I)


class Passing(Exception):
    """A fault that another try may not meet."""


class Refusal(Exception):
    """A web server's answer that is not a success."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"HTTP {status} {reason}")
        self.status = status


class Answer(NamedTuple):
    start: int  # the offset of its first byte, which is 0 if the server ignores ranges
    status: Status  # of the whole object, as far as the answer tells
    read: Callable[[int], Awaitable[bytes]]
    md5: str | None = None  # of the whole object


def stamp_of(tag: object) -> int:
    text = str(tag or "").removeprefix("W/").strip('"')
    digest = hashlib.blake2b(text.encode(), digest_size=7).digest()
    return int.from_bytes(digest, "little") if text else UNKNOWN


def range_header(start: int, stop: int | None) -> dict[str, str]:
    if start == 0 and stop is None:
        return {}
    return {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}


def placement(content_range: str | None, length: int | None) -> tuple[int, int]:
    """Where an answer starts, and the size of the whole object."""
    if found := _CONTENT_RANGE.fullmatch(content_range or ""):
        return int(found[1]), UNKNOWN if found[2] == "*" else int(found[2])
    return 0, UNKNOWN if length is None else length


def judge_status(status: int, text: str, url: str) -> Exception:
    if status in _PASSING_STATUSES:
        return Passing(text)
    # A range beyond the end means that the object has shrunk.
    return OSError(errno.ESTALE if status == 416 else _ERRNOS.get(status, errno.EIO), text, url)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class Store:
    """Any of fsspec's file systems. Those that block are called on other threads."""

    def __init__(self, protocol: str, options: Mapping[str, Any]) -> None:
        self.protocol = protocol
        self.options = options
        self.has_answered = False
        self.has_md5 = True  # until an object shows that its tag only looks like one
        self.fs = self._connect()

    def _connect(self, **defaults: Any) -> Any:
        import fsspec

        if self.protocol in ("gs", "gcs"):
            optional_module("gcsfs", "gcs", "reading gs:// addresses")
        # fsspec would keep listings for ever, and hand back a client whose credentials are old.
        fresh = {"skip_instance_cache": True, "use_listings_cache": False}
        return fsspec.filesystem(self.protocol, **{**self.options, **defaults, **fresh})

    async def _call(self, method: str, url: str, **arguments: Any) -> Any:
        path = self.fs._strip_protocol(url)
        if self.fs.async_impl:
            return await getattr(self.fs, f"_{method}")(path, **arguments)
        return await asyncio.to_thread(getattr(self.fs, method), path, **arguments)

    async def status(self, url: str) -> Status:
        return _status(await self._call("info", url))

    async def entries(self, url: str) -> list[tuple[str, Status]]:
        own = self.fs._strip_protocol(url).strip("/")
        found = [
            (info["name"].strip("/"), info) for info in await self._call("ls", url, detail=True)
        ]
        if [(path, info["type"]) for path, info in found] == [(own, "file")] and found[0][1][
            "size"
        ]:
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), url)
        # Consoles make a folder by storing an empty object whose name ends in a slash.
        return [
            (path.rpartition("/")[2], FOLDER if info["name"].endswith("/") else _status(info))
            for path, info in found
            if path != own
        ]

    @asynccontextmanager
    async def get(self, url: str, start: int, stop: int | None) -> AsyncIterator[Answer]:
        size = (await self.status(url)).size if stop is None else UNKNOWN
        end, position = size if stop is None else stop, start

        async def read(_: int) -> bytes:
            nonlocal position
            if position >= end:
                return b""
            until = min(end, position + (16 << 20))
            data: bytes = await self._call("cat_file", url, start=position, end=until)
            position += len(data)
            return data

        yield Answer(start, Status(size, UNKNOWN), read)

    def judge(self, error: Exception, url: str) -> Exception:
        """Passing, or the error for the user."""
        import ssl

        if isinstance(error, Passing):
            return error
        if isinstance(error, Refusal):
            return judge_status(error.status, str(error), url)
        if isinstance(error, ssl.SSLCertVerificationError) or "CERTIFICATE_VERIFY" in str(error):
            return OSError(errno.EIO, describe(error), url)
        for kind, number in (
            (FileNotFoundError, errno.ENOENT),
            (NotADirectoryError, errno.ENOTDIR),
            (IsADirectoryError, errno.EISDIR),
            (PermissionError, errno.EACCES),
        ):
            if isinstance(error, kind):
                return OSError(number, os.strerror(number), url)
        if isinstance(status := getattr(error, "code", None), int) and 400 <= status < 600:
            return judge_status(status, describe(error), url)
        if isinstance(error, (ValueError, TypeError, ImportError, MemoryError)):
            return error
        library = type(error).__module__.partition(".")[0]
        if isinstance(error, (OSError, EOFError, asyncio.TimeoutError)) or library == "aiohttp":
            return Passing(describe(error))
        return OSError(errno.EIO, describe(error), url)


def _status(info: Mapping[str, Any]) -> Status:
    if info["type"] == "directory":
        return FOLDER
    size = UNKNOWN if info.get("size") is None else int(info["size"])
    return Status(size, stamp_of(next(filter(None, map(info.get, _TAGS)), None)))


async def _session(**options: Any) -> Any:
    import aiohttp

    options.setdefault("read_bufsize", 1 << 18)
    options["connector"] = options.get("connector") or aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(**options)


class WebStore(Store):
    """fsspec's session, with requests of our own.

    Its own methods take a whole file for the range that they asked for, and any fault for a
    missing file.
    """

    def _connect(self, **defaults: Any) -> Any:
        aiohttp = optional_module("aiohttp", "remote", f"reading {self.protocol}:// addresses")
        self._timeout = aiohttp.ClientTimeout(None, sock_connect=SILENCE, sock_read=SILENCE)
        return super()._connect(get_client=self.options.get("get_client", _session))

    @asynccontextmanager
    async def request(self, method: str, url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
        options = {"timeout": self._timeout, **self.fs.kwargs, "auto_decompress": False}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"} | headers
        session = await self.fs.set_session()
        async with session.request(method, self.fs.encode_url(url), **options) as response:
            if response.status not in (200, 206):
                raise Refusal(response.status, response.reason)
            yield response

    async def status(self, url: str) -> Status:
        try:
            async with self.request("HEAD", url, {}) as response:
                if (status := _web_status(response)[1]).size != UNKNOWN:
                    return status
        except Refusal as refusal:
            if refusal.status == 404 and "?" not in url:
                async with self.request("HEAD", url + "/", {}) as response:
                    return _web_status(response)[1]
            if refusal.status not in (400, 403, 405, 501):  # a signed address allows only GET
                raise
        async with self.request("GET", url, range_header(0, 1)) as response:
            return _web_status(response)[1]

    async def entries(self, url: str) -> list[tuple[str, Status]]:
        """The links of an index page that lead one level down."""
        async with self.request("GET", url + "/", {}) as response:
            if response.content_type != "text/html":
                raise NotADirectoryError
            page, base = await response.text(errors="replace"), str(response.url)
        found = {}
        for link in _LINK.findall(page):
            if (target := unquote(urljoin(base, unescape(link)))).startswith(unquote(base)):
                name, slash, below = target.removeprefix(unquote(base)).partition("/")
                if name and not below:
                    name = re.sub("[%?#]", lambda sign: f"%{ord(sign[0]):02X}", name)
                    found[name] = FOLDER if slash else Status(UNKNOWN, UNKNOWN)
        return list(found.items())

    @asynccontextmanager
    async def get(self, url: str, start: int, stop: int | None) -> AsyncIterator[Answer]:
        async with self.request("GET", url, range_header(start, stop)) as response:
            first, status = _web_status(response)
            if status == FOLDER:
                raise IsADirectoryError
            yield Answer(first, status, response.content.read)


def _web_status(response: Any) -> tuple[int, Status]:
    headers = response.headers
    if response.content_type == "text/html" and response.url.path.endswith("/"):
        return 0, FOLDER
    first, size = placement(headers.get("Content-Range"), response.content_length)
    return first, Status(size, stamp_of(headers.get("ETag") or headers.get("Last-Modified")))
