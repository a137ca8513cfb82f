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
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import IO, Any, TypeVar

from batchfeed import _native
from batchfeed.core.checks import optional_module
from batchfeed.core.errors import FormatError
from batchfeed.storage import urls
from batchfeed.storage.access import UNKNOWN, Part, Status
from batchfeed.storage.s3 import S3Store
from batchfeed.storage.stores import Answer, Passing, Store, WebStore

T = TypeVar("T")
Options = Mapping[str, Any]

_LOG = logging.getLogger("batchfeed")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0  # seconds
_FIRST_CONTACT = 3.0  # seconds of patience with a store that has never answered: a likely typo
_KINDS = {"http": WebStore, "https": WebStore, "s3": S3Store, "s3a": S3Store}
_jitter = random.SystemRandom()  # leaves the user's random stream alone


def _setting(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or not int(text):
        raise ValueError(f"{name} must be a whole number above 0, not {text!r}")
    return int(text)


class _Process:
    """What a process shares among all its sources. Only the loop's thread uses it."""

    def __init__(self) -> None:
        self.slots = asyncio.Semaphore(_setting("BATCHFEED_REQUESTS", 128))
        self.stores: list[Store] = []

    def store(self, url: str, options: Options) -> Store:
        protocol = urls.protocol(url)
        if options and all(name in _protocols() for name in options):
            options = options.get(protocol, {})
        for store in self.stores:
            if store.protocol == protocol and store.options == options:
                return store
        self.stores.append(_KINDS.get(protocol, Store)(protocol, options))
        return self.stores[-1]


def _protocols() -> set[str]:
    from fsspec.registry import known_implementations, registry

    return {*known_implementations, *registry}


_processes: dict[int, _Process] = {}  # after a fork, the parent's clients must be left alone


def each(
    work: Callable[[Request, Any], Awaitable[T]],
    items: Sequence[tuple[str, Any]],
    options: Options,
    lane: _native.Lane | None = None,
) -> list[T | Exception]:
    """The result or the error of `work(request, argument)` for each address and argument."""
    if not items:
        return []
    patience = _setting("BATCHFEED_RETRY_SECONDS", 120)

    async def one(request: Request, argument: Any) -> T | Exception:
        try:
            return await work(request, argument)
        except (OSError, FormatError) as error:
            return error

    async def everything() -> list[T | Exception]:
        if (process := _processes.get(os.getpid())) is None:
            process = _processes[os.getpid()] = _Process()
        stores = {urls.protocol(url): url for url, _ in items}
        found = {protocol: process.store(url, options) for protocol, url in stores.items()}
        requests = [Request(found[urls.protocol(u)], u, process.slots, patience) for u, _ in items]
        tasks = [
            asyncio.ensure_future(one(request, argument))
            for request, (_, argument) in zip(requests, items, strict=True)
        ]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    optional_module("fsspec", "remote", f"reading {items[0][0]}")
    return _wait(everything(), lane)


def _wait(work: Coroutine[Any, Any, T], lane: _native.Lane | None) -> T:
    from fsspec.asyn import get_loop

    future = asyncio.run_coroutine_threadsafe(work, get_loop())
    try:
        while concurrent.futures.wait([future], 0.05).not_done:
            if lane is not None and lane.cancelled:
                raise _native.Cancelled
        return future.result()
    finally:
        future.cancel()


class _Final(Exception):
    """Carries an error of our own past the store's judgement."""


class Request:
    """The work on one address."""

    def __init__(self, store: Store, url: str, slots: asyncio.Semaphore, patience: float) -> None:
        self._store, self._url, self._slots, self._patience = store, url, slots, patience
        self._received = 0

    async def status(self, _: None) -> Status:
        return await self._repeat(lambda: self._store.status(self._url), is_a_look=True)

    async def entries(self, _: None) -> list[tuple[str, Status]]:
        return await self._repeat(lambda: self._store.entries(self._url), is_a_look=True)

    async def read(self, part: Part) -> bytes:
        await self.copy((part, file := io.BytesIO()))
        return file.getvalue()

    async def copy(self, order: tuple[Part, IO[bytes]]) -> None:
        """Write a part into an empty file. After a fault it goes on where it stopped."""
        part, file = order
        known, digest, sums = part.status, hashlib.md5(usedforsecurity=False), set[str]()

        async def attempt() -> None:
            nonlocal known, digest
            async with self._store.get(self._url, part.start + self._received, part.stop) as answer:
                known = self._agreed(known, answer, part)
                is_whole = part.start == 0 and part.stop in (None, known.size)
                md5 = answer.md5 if is_whole and self._store.has_md5 else None
                await self._receive(answer, part, known.size, file, digest if md5 else None)
            if md5 and (found := digest.hexdigest()) != md5:
                if found in sums:  # damage does not repeat itself
                    self._store.has_md5 = False
                    return
                sums.add(found)
                file.seek(0)
                file.truncate()
                self._received, digest = 0, hashlib.md5(usedforsecurity=False)
                raise Passing(f"the copy's MD5 checksum is {found}, not {md5}")

        if part.stop is None or part.stop > part.start:
            await self._repeat(attempt)

    def _agreed(self, known: Status, answer: Answer, part: Part) -> Status:
        pairs = list(zip(known, answer.status, strict=True))
        if any(UNKNOWN not in pair and pair[0] != pair[1] for pair in pairs):
            reason = "It has changed since the source was opened"
            raise _Final(OSError(errno.ESTALE, reason, self._url))
        if answer.start != part.start + self._received and (part.start or answer.start):
            reason = "The server does not serve byte ranges; copy the file with `batchfeed fetch`"
            raise _Final(OSError(errno.ESPIPE, reason, self._url))
        return Status(*map(max, pairs))

    async def _receive(
        self, answer: Answer, part: Part, size: int, file: IO[bytes], digest: Any
    ) -> None:
        ends = [end for end in (part.stop, size) if end is not None and end != UNKNOWN]
        position, end = answer.start, min(ends, default=None)
        while True:
            if part.limit is not None and max(size, position) > part.limit:
                raise _Final(FormatError(f"it is larger than the limit of {part.limit} bytes"))
            if (end is not None and position >= end) or not (chunk := await answer.read(1 << 20)):
                break
            # A server without ranges repeats what is here, and goes on beyond what is wanted.
            new = chunk[part.start + self._received - position :]
            new = new if end is None else new[: end - part.start - self._received]
            try:
                file.write(new)
            except OSError as error:
                raise _Final(error) from None
            if digest is not None:
                digest.update(new)
            position, self._received = position + len(chunk), self._received + len(new)
        if end is not None and position < end:
            raise Passing(f"the answer ended at byte {position}, before byte {end}")

    async def _repeat(self, attempt: Callable[[], Awaitable[T]], is_a_look: bool = False) -> T:
        """Patience runs from the first fault after the last progress."""
        store, tries, furthest, since, pause = self._store, 0, -1, 0.0, 0.0
        while True:
            try:
                async with self._slots:
                    result = await attempt()
            except _Final as final:
                raise final.args[0] from None
            except Exception as error:
                if not isinstance(fault := store.judge(error, self._url), Passing):
                    raise fault from (None if fault is error else error)
                tries += 1
                if self._received > furthest:
                    furthest, since, pause = self._received, time.monotonic(), _FIRST_PAUSE
                is_new = is_a_look and not store.has_answered
                patience = min(self._patience, _FIRST_CONTACT) if is_new else self._patience
                if (left := since + patience - time.monotonic()) <= 0:
                    reason = f"Gave up after {tries} tries: {fault}"
                    raise ConnectionError(errno.ECONNABORTED, reason, self._url) from error
                _LOG.info("%s is tried again: %s", self._url, fault)
                await asyncio.sleep(min(pause * _jitter.uniform(0.5, 1.5), left))
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                store.has_answered = True
                return result
