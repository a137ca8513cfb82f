"""Web servers, with index pages for folders."""

from __future__ import annotations

import email.utils
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

import aiohttp
import yarl
from lxml import etree

from batchfeed.storage import urls
from batchfeed.storage.remote.client import Answer, Client, Page, Refusal, Transient
from batchfeed.storage.remote.status import FOLDER, UNKNOWN, UNSEEN, Status, stamp_of

_CONTENT_RANGE = re.compile(r"bytes ([0-9]+)-[0-9]+/([0-9]+|\*)")
_ADDRESS = re.compile(r"([^/]*//[^/?]*)(.*)", re.DOTALL)
_PLAIN = re.compile(r"[A-Za-z0-9:/._-]*")
_LONE_PERCENT = re.compile(r"%(?![0-9a-fA-F]{2})")
_BARE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_TIME_TAG = re.compile(r'W/.*|"[0-9a-f]{8}-[0-9a-f]+"|')  # weak, nginx's, or none


async def _session(**options: Any) -> aiohttp.ClientSession:
    options["connector"] = options.get("connector") or aiohttp.TCPConnector(limit=0)
    defaults: dict[str, Any] = {"read_bufsize": 1 << 18, "requote_redirect_url": False}
    return aiohttp.ClientSession(**defaults | options)


class WebClient(Client):
    """The client for HTTP. It uses fsspec's session and options, but makes its own requests.

    fsspec's methods would take a whole file for the range that they asked for, and any fault for
    a missing file.
    """

    def connect(self, **overrides: Any) -> Any:
        self._timeout = aiohttp.ClientTimeout(sock_connect=self.silence, sock_read=self.silence)
        return super().connect(get_client=self.options.get("get_client", _session))

    @asynccontextmanager
    async def request(self, method: str, url: Any, headers: dict[str, str]) -> AsyncIterator[Any]:
        options = {"timeout": self._timeout, **self.fs.kwargs, "auto_decompress": False}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"} | headers
        session = await self.fs.set_session()
        url = _as_it_is(url) if isinstance(url, str) else url
        async with session.request(method, url, **options) as response:
            if (status := response.status) not in (200, 206):
                wait = retry_after(response.headers.get("Retry-After"))
                raise Refusal(status, f"HTTP {status} {response.reason}", wait)
            yield response

    async def status(self, url: str) -> Status:
        try:
            async with self.request("HEAD", url, {}) as response:
                if (status := _answer(response).status).size != UNKNOWN:
                    return status
        except Refusal as refusal:
            if refusal.status == 404:
                async with self.request("HEAD", _as_folder(url), {}) as response:
                    return _answer(response).status
            if refusal.status not in (400, 403, 405, 501):  # a signed address allows only GET
                raise
        try:
            async with self.request("GET", url, range_header(0, 1)) as response:
                return _answer(response).status
        except Refusal as refusal:
            if refusal.status != 416:  # which an empty file gives
                raise
            return Status(0)

    async def entries(self, url: str, token: str | None) -> Page:
        """The links of an index page that lead one level down."""
        async with self.request("GET", _as_folder(url), {}) as response:
            if response.content_type != "text/html":
                raise NotADirectoryError
            text, base = await response.text(errors="replace"), str(response.url.with_query(None))
            if (
                not _marks_end(response)
                and "<html" in (low := text.lower())
                and "</html" not in low
            ):
                raise Transient("the index page ends early")
        found, folder = {}, unquote(base)
        for link in _links(text):
            if _BARE_NAME.fullmatch(link) and base.endswith("/"):  # most are, and need no parsing
                found[link] = UNSEEN
                continue
            target = urlsplit(urljoin(base, link))._replace(query="", fragment="").geturl()
            if (target := unquote(target, errors="surrogateescape")).startswith(folder):
                name, slash, below = target.removeprefix(folder).partition("/")
                if name and not below:
                    found[urls.escaped(name)] = FOLDER if slash else UNSEEN
        return list(found.items()), None

    @asynccontextmanager
    async def get(self, url: str, start: int, stop: int | None) -> AsyncIterator[Answer]:
        async with self.request("GET", url, range_header(start, stop)) as response:
            if (answer := _answer(response)).status == FOLDER:
                raise IsADirectoryError
            yield answer


def _links(page: str) -> list[str]:
    links: list[str] = []

    def start(tag: str, attributes: Mapping[str, str]) -> None:
        if tag == "a" and (link := attributes.get("href")):
            links.append(link)

    target: Any = SimpleNamespace(start=start, close=list)  # so that no tree is built
    etree.HTML(page.encode(), etree.HTMLParser(target=target, encoding="utf-8", huge_tree=True))
    return links


def _as_it_is(url: str) -> yarl.URL:
    """An address with as little escaping as possible, since a signature covers its exact text."""
    if _PLAIN.fullmatch(url):
        return yarl.URL(url, encoded=True)
    origin, rest = _ADDRESS.findall(url)[0]
    rest = quote(_LONE_PERCENT.sub("%25", rest), "%/?:@!$&'()*+,;=[]", errors="surrogateescape")
    return yarl.URL((origin if origin.isascii() else str(yarl.URL(origin))) + rest, encoded=True)


def _as_folder(url: str) -> str:
    address, mark, query = url.partition("?")
    return f"{address.rstrip('/')}/{mark}{query}"


def range_header(start: int, stop: int | None) -> dict[str, str]:
    if start == 0 and stop is None:
        return {}
    return {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}


def placement(headers: Mapping[str, str]) -> tuple[int, int]:
    """Where an answer starts, and the size of the whole object."""
    if found := _CONTENT_RANGE.fullmatch(headers.get("content-range", "")):
        return int(found[1]), UNKNOWN if found[2] == "*" else int(found[2])
    return 0, int(headers.get("content-length", UNKNOWN))


def _time_of(date: str | None) -> float | None:
    parsed = email.utils.parsedate_tz(date) if date else None
    return None if parsed is None else email.utils.mktime_tz(parsed)


def retry_after(text: str | None) -> float:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    if text and text.strip().isdecimal():
        return float(text)
    return max((_time_of(text) or 0) - time.time(), 0)


def _marks_end(response: Any) -> bool:
    return response.content_length is not None or "Transfer-Encoding" in response.headers


def _answer(response: Any) -> Answer:
    if response.content_type == "text/html" and response.url.path.endswith("/"):
        return Answer(0, FOLDER, response.content.read)
    headers = response.headers
    first, size = placement(headers)
    tag, modified, is_recent = headers.get("ETag", ""), headers.get("Last-Modified"), False
    if _TIME_TAG.fullmatch(tag) and (then := _time_of(modified)):
        is_recent = (_time_of(headers.get("Date")) or time.time()) - then < 2
    status = Status(size, stamp_of(tag or modified), is_recent)
    return Answer(first, status, response.content.read, marks_end=_marks_end(response))
