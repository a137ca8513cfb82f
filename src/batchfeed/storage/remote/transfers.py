"""Many requests at once on fsspec's event loop, each repeated until it succeeds or cannot."""

from __future__ import annotations

import asyncio
import concurrent.futures
import errno
import hashlib
import io
import logging
import os
import random
import time
from asyncio import sleep
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Protocol, TypeVar

import fsspec.asyn

import batchfeed._native as _native
from batchfeed.core.errors import FormatError
from batchfeed.storage import urls
from batchfeed.storage.base import FileRange, too_large
from batchfeed.storage.remote.client import Answer, Client, Transient
from batchfeed.storage.remote.s3 import S3Client
from batchfeed.storage.remote.secrets import Secrets
from batchfeed.storage.remote.status import UNKNOWN, Status
from batchfeed.storage.remote.web import WebClient

T = TypeVar("T")
Meter = Callable[[int | None], Callable[[int], None]]  # starts a progress bar of some total

_LOG = logging.getLogger("batchfeed")
_CLIENTS = {"http": WebClient, "https": WebClient, "s3": S3Client, "s3a": S3Client}
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_SILENCE = 0.05, 10.0, 30.0  # seconds
_FIRST_CONTACT = 3.0  # seconds of patience with a host that cannot be reached: a likely typo
_PICTURE_ENDS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # the last bytes of a JPEG and of a PNG
_AGREEING, _LARGE, _MOST_COPIES = 8, 16 << 20, 64  # see `Transfer.copy`
_jitter = random.SystemRandom()  # leaves the user's random stream alone


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or not int(text):
        raise ValueError(f"{name} must be a whole number above 0, not {text!r}")
    return int(text)


class _Connections:
    """What a process shares among all its sources. Only the loop's thread uses it."""

    def __init__(self) -> None:
        self.slots = asyncio.Semaphore(_setting("BATCHFEED_REQUESTS", 128))
        self._clients: dict[tuple[str, float], list[tuple[Mapping[str, Any], Client]]] = {}

    def client(self, origin: str, options: Mapping[str, Any], silence: float) -> Client:
        protocol = urls.protocol(origin)
        if options and set(options) <= {*fsspec.available_protocols(), *fsspec.registry}:
            options = options.get(protocol, {})
        # One session serves all hosts on the web, and one client all buckets of an account.
        if protocol in _CLIENTS and not (protocol.startswith("s3") and "@" in origin):
            origin = f"{protocol}://"
        clients = self._clients.setdefault((origin, silence), [])
        for own, client in clients:
            if own == options:
                return client
        clients.append((options, _CLIENTS.get(protocol, Client)(origin, options, silence)))
        return clients[-1][1]


_connections: dict[int, _Connections] = {}  # by process: a fork must leave its parent's alone


@dataclass
class _Batch:
    """What the requests of one call to one host share."""

    client: Client
    slots: asyncio.Semaphore
    patience: float  # seconds without progress
    account: Account
    gave_up: str = ""  # why one of them has; the others then do so at once
    last_progress: float = 0.0


class Account(Protocol):
    """What requests need of the `RemoteStore` that makes them: its options and secrets."""

    options: dict[str, Any]
    secrets: Secrets
    has_found: bool
    is_hasty: bool


def run(
    verb: str, calls: Sequence[tuple[Any, ...]], account: Account, lane: _native.Lane | None
) -> list[Any]:
    """Call the method `verb` of `Transfer` for each address. Returns each result or error."""
    patience = _setting("BATCHFEED_RETRY_SECONDS", 120)
    silence = min(max(patience / 2, 1), _LONGEST_SILENCE)

    async def one(request: Transfer, arguments: list[Any]) -> Any:
        try:
            return await getattr(request, verb)(*arguments)
        except (OSError, FormatError) as error:
            return error

    async def everything() -> list[Any]:
        if (shared := _connections.get(os.getpid())) is None:
            shared = _connections[os.getpid()] = _Connections()
        batches: dict[str, _Batch] = {}
        tasks = []
        try:
            for url, *arguments in calls:
                target = account.secrets.restored(url)
                if (origin := "/".join(target.split("/", 3)[:3])) not in batches:
                    client = shared.client(origin, account.options, silence)
                    batches[origin] = _Batch(client, shared.slots, patience, account)
                request = Transfer(batches[origin], url, target)
                tasks.append(asyncio.ensure_future(one(request, arguments)))
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    future = asyncio.run_coroutine_threadsafe(everything(), loop := fsspec.asyn.get_loop())
    try:
        while concurrent.futures.wait([future], 0.05).not_done:
            if lane is not None and lane.cancelled:
                raise _native.Cancelled
        return future.result()
    finally:
        if future.cancel():  # the caller may close its files only once the loop has seen this
            concurrent.futures.wait([asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop)], 5)


class _Final(Exception):
    """Wraps an error of our own, so that `Client.judge` does not see it and nothing is retried."""


class Transfer:
    """The requests for one address. `target` is the address with its secrets, for the client."""

    _received = _furthest = 0  # bytes of the present copy, and of the longest one
    _progress = 0.0  # the time when the latter last grew
    _tail = b""  # the last bytes that arrived
    _md5: Any = None  # of the present copy, if the server gives a sum to compare with
    _wrong_sums: tuple[str, ...] = ()
    _advance: Callable[[int], None] | None = None

    def __init__(self, batch: _Batch, url: str, target: str) -> None:
        self._batch, self._client, self._url, self._target = batch, batch.client, url, target

    async def status(self) -> Status:
        return await self._repeat(partial(self._client.status, self._target))

    async def entries(self) -> list[tuple[str, Status]]:
        """Each page of a listing is tried again by itself."""
        found, token = await self._repeat(partial(self._client.entries, self._target, None))
        while token:
            page, token = await self._repeat(partial(self._client.entries, self._target, token))
            found += page
        return found

    async def read(self, part: FileRange, status: Status) -> bytes:
        await self.copy(part, status, file := io.BytesIO())
        return file.getvalue()

    async def copy(
        self, part: FileRange, status: Status, file: IO[bytes], meter: Meter | None = None
    ) -> None:
        """Write a part of an object, which must still have `status`, into an empty file.

        Where a server gives no length and just hangs up, a cut body looks like a whole one. Unless
        it ends as a picture does, it is then fetched until the longest copy has come several times.
        """
        self._status, self._meter = status, meter
        lengths: list[int] = []
        while part.stop is None or part.stop > part.start:
            if await self._repeat(partial(self._attempt, part, file)):
                return
            lengths.append(length := self._received)
            needed = (
                1 if self._tail.endswith(_PICTURE_ENDS) else 2 if length > _LARGE else _AGREEING
            )
            if length == max(lengths) and lengths.count(length) >= needed:
                return
            if len(lengths) >= _MOST_COPIES:
                raise ConnectionError(errno.ECONNABORTED, "Its copies differ in length", self._url)
            self._rewind(file)

    async def _attempt(self, part: FileRange, file: IO[bytes]) -> bool:
        """Go on from the last byte that arrived. Gives whether the end is certain."""
        if self._received and self._status.stamp == UNKNOWN:  # the rest might be another version's
            self._rewind(file)
        async with self._client.get(self._target, part.start + self._received, part.stop) as answer:
            size = self._agree(answer, part)
            if self._meter and not self._advance:
                self._advance = self._meter(None if size == UNKNOWN else size)
            is_whole = part.start == 0 and part.stop in (None, size)
            md5 = answer.md5 if is_whole and self._client.has_md5 else None
            if md5 and self._md5 is None:
                self._md5 = hashlib.md5(usedforsecurity=False)
            end = part.stop if size == UNKNOWN else min(part.stop or size, size)
            position = await self._receive(answer, part, end, file)
        if end is not None and position < end and size != UNKNOWN:
            raise Transient(f"the answer ended at byte {position}, before byte {end}")
        if md5 and (found := self._md5.hexdigest()) != md5:
            if found not in self._wrong_sums:
                self._wrong_sums += (found,)
                self._rewind(file)
                raise Transient(f"the copy's MD5 checksum is {found}, not {md5}")
            self._client.has_md5 = False  # damage does not repeat itself
        return answer.marks_end or (end is not None and position >= end)

    def _rewind(self, file: IO[bytes]) -> None:
        file.seek(0)
        file.truncate()
        self._received, self._tail, self._md5 = 0, b"", None

    def _agree(self, answer: Answer, part: FileRange) -> int:
        """Check that an answer is about the expected version and range. Gives the object's size."""
        sizes, stamps, _ = zip(self._status, answer.status, strict=True)
        if UNKNOWN != min(sizes) != max(sizes) or UNKNOWN != min(stamps) != max(stamps):
            reason = "It has changed since the source was opened"
            raise _Final(OSError(errno.ESTALE, reason, self._url))
        if answer.start != part.start + self._received and (part.start or answer.start):
            reason = "The server does not serve byte ranges; copy the file with `batchfeed fetch`"
            raise _Final(OSError(errno.ESPIPE, reason, self._url))
        self._status = Status(max(sizes), max(stamps))
        return self._status.size

    async def _receive(
        self, answer: Answer, part: FileRange, end: int | None, file: IO[bytes]
    ) -> int:
        """Write what is new in an answer. Gives the offset at which it ended."""
        position = answer.start
        while True:
            if part.limit is not None and max(self._status.size, position) > part.limit:
                raise _Final(too_large(part.limit))
            if (end is not None and position >= end) or not (chunk := await answer.read(1 << 20)):
                return position
            # A server without ranges repeats what is here, and goes on beyond what is wanted.
            new = chunk[part.start + self._received - position :]
            new = new if end is None else new[: end - part.start - self._received]
            try:
                file.write(new)
            except OSError as error:
                raise _Final(error) from None
            if self._md5:
                self._md5.update(new)
            position, self._received = position + len(chunk), self._received + len(new)
            self._tail = self._tail[-8:] + new[-8:]
            if self._received > self._furthest:
                if self._advance:
                    self._advance(self._received - self._furthest)
                self._furthest, self._progress = self._received, time.monotonic()

    async def _repeat(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Retry `attempt` within one slot of the request limit, so that no retry has to queue."""
        async with self._batch.slots:
            return await self._persist(attempt)

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Retry `attempt` with growing pauses, until it has made no progress for too long."""
        batch, tries, pause, began = self._batch, 0, _FIRST_PAUSE, time.monotonic()
        while not batch.gave_up:
            try:
                started = time.monotonic()
                result = await attempt()
                self._client.has_answered, batch.last_progress = True, time.monotonic()
                return result
            except _Final as final:
                fault = final.args[0]
            except Exception as error:
                fault = self._client.judge(error, self._url)
            if not isinstance(fault, Transient):
                raise fault  # outside the handler, so that the library's error is not chained
            tries, now = tries + 1, time.monotonic()
            patience = batch.patience
            if batch.account.is_hasty and not fault.wait:
                patience = 0
            elif fault.is_unreachable and not (batch.account.has_found or self._furthest):
                patience = min(patience, _FIRST_CONTACT)
            if (left := max(began, self._progress) + patience - now) <= 0:
                reason = f"Gave up after {tries} tries: {fault}" if patience else str(fault)
                if now - batch.last_progress >= patience:
                    batch.gave_up = reason
                raise ConnectionError(errno.ECONNABORTED, reason, self._url)
            _LOG.info("%s is tried again: %s", self._url, str(fault))
            pause = _FIRST_PAUSE if self._progress > started else pause
            await sleep(min(fault.wait + pause * _jitter.uniform(0.5, 1.5), left))
            pause = min(2 * pause, _LONGEST_PAUSE)
        raise ConnectionError(errno.ECONNABORTED, batch.gave_up, self._url)
