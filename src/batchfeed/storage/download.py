"""Fetching a published file. It appears under its name only once it is whole and checked."""

from __future__ import annotations

import hashlib
import logging
import os
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress

from batchfeed.core.errors import DownloadError, FormatError
from batchfeed.core.progress import progress
from batchfeed.storage.derived import atomic, exclusively

_LOG = logging.getLogger("batchfeed")
_PAUSES = (0.0, 1.0, 4.0)  # seconds before each round over the addresses
_TIMEOUT = 30.0  # seconds of silence
_PASSING = (408, 425, 429)  # the statuses under 500 that are worth another try


class _Failure(Exception):
    """One transfer failed for a reason beyond this machine."""

    def __init__(self, reason: str, permanent: bool = False) -> None:
        super().__init__(reason)
        self.permanent = permanent


def download(
    urls: Sequence[str],
    path: str,
    md5: str | None = None,
    check: Callable[[str], object] | None = None,
) -> None:
    """Make sure that `path` exists. Of several processes that ask at once, one fetches it.

    Args:
        urls: Addresses of the same file, best first.
        path: Where it goes.
        md5: Its published checksum.
        check: Given the path of a copy, raises FormatError if that is not the file.
    """
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    lock = os.path.join(folder, f".{name}.lock")  # beside the file, where other hosts see it too
    with exclusively(lock):
        try:
            if not os.path.exists(path):
                _try_in_turn(urls, path, md5, check)
        finally:
            with suppress(OSError):
                os.unlink(lock)


def _try_in_turn(
    urls: Sequence[str], path: str, md5: str | None, check: Callable[[str], object] | None
) -> None:
    failures: dict[str, _Failure] = {}
    for pause in _PAUSES:
        if not (hopeful := [u for u in urls if u not in failures or not failures[u].permanent]):
            break
        time.sleep(pause)
        for url in hopeful:
            try:
                return _transfer(url, path, md5, check)
            except _Failure as failure:
                _LOG.info("cannot download %s: %s", url, failure)
                failures[url] = failure
    reasons = "; ".join(f"{url}: {failure}" for url, failure in failures.items())
    raise DownloadError(f"cannot download {path} ({reasons})")


def _transfer(url: str, path: str, md5: str | None, check: Callable[[str], object] | None) -> None:
    digest = hashlib.md5(usedforsecurity=False)
    with atomic(path) as file, closing(_pieces(url, os.path.basename(path))) as pieces:
        for piece in pieces:
            file.write(piece)
            digest.update(piece)
        if md5 is not None and digest.hexdigest() != md5:
            raise _Failure(f"its MD5 checksum is {digest.hexdigest()}, not the published {md5}")
        if check is not None:
            file.flush()
            try:
                check(file.name)
            except FormatError as error:
                raise _Failure(str(error).replace(file.name, "the answer")) from error


def _pieces(url: str, name: str) -> Generator[bytes, None, None]:
    """The body at `url`. Errors of whoever takes the pieces, like a full disk, do not pass here."""
    import http.client
    import urllib.error
    import urllib.request

    request = urllib.request.Request(url, headers={"User-Agent": "batchfeed"})
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT) as response:
            length = response.headers.get("Content-Length", "")
            expected, received = int(length) if length.isdecimal() else None, 0
            with progress(expected, f"bytes of {name}") as advance:
                while piece := response.read(1 << 16):
                    received += len(piece)
                    advance(len(piece))
                    yield piece
    except urllib.error.HTTPError as error:
        error.close()
        raise _Failure(str(error), error.code < 500 and error.code not in _PASSING) from error
    except urllib.error.URLError as error:
        raise _Failure(str(error.reason)) from error
    except (OSError, http.client.HTTPException) as error:
        raise _Failure(f"{type(error).__name__}: {error}") from error
    if expected is not None and received != expected:
        raise _Failure(f"the transfer ended after {received} of {expected} bytes")
