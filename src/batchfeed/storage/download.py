"""Fetching a published file. It appears under its name only once it is whole and checked."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import IO

from batchfeed.core.errors import DownloadError, FormatError
from batchfeed.core.progress import progress
from batchfeed.storage import listing, stores, urls
from batchfeed.storage.derived import atomic, exclusively

_PAUSES = (0.0, 1.0, 5.0)  # seconds before each round over the addresses
# Downloads go through the proxies that the environment names, as other tools' do.
PUBLIC = {"client_kwargs": {"trust_env": True}, "headers": {"User-Agent": "batchfeed"}}


def download(
    addresses: Sequence[str],
    path: str,
    md5: str | None = None,
    check: Callable[[str], object] | None = None,
) -> None:
    """Make sure that `path` exists. Of several processes that ask at once, one fetches it.

    Args:
        addresses: The web addresses that have the file, best first.
        path: Where it goes.
        md5: Its published checksum.
        check: Given the path of a copy, raises FormatError if that is not the file.
    """
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    lock = os.path.join(folder, f".{name}.lock")  # beside the file, where other hosts see it too
    with exclusively(lock), stores.opening(PUBLIC) as store:
        store.is_hasty = True  # the next address comes before another try
        try:
            if not os.path.exists(path):
                _try_in_turn(list(map(listing.absolute, addresses)), path, md5, check)
        finally:
            with suppress(OSError):
                os.unlink(lock)


def _try_in_turn(
    hopeful: list[str], path: str, md5: str | None, check: Callable[[str], object] | None
) -> None:
    reasons: dict[str, str] = {}
    for pause in _PAUSES:
        time.sleep(pause if hopeful else 0)
        for url in list(hopeful):
            try:
                with atomic(path) as file:
                    copy_checked(url, file, md5)
                    if check is not None:
                        check(file.name)
                return
            except (FormatError, DownloadError) as error:
                reasons[url] = str(error).replace(file.name, "the answer")
            except OSError as error:
                if error.filename != url:  # a fault of this machine, such as a full disk
                    raise
                reasons[url] = error.strerror or str(error)
                if not isinstance(error, ConnectionError):
                    hopeful.remove(url)
    told = "; ".join(f"{url}: {reason}" for url, reason in reasons.items())
    raise DownloadError(f"cannot download {path} ({told})")


def copy_checked(url: str, file: IO[bytes], md5: str | None) -> str:
    """Write a remote file into an empty one, with a progress bar. Gives its MD5 sum."""
    with ExitStack() as bar:
        name = f"bytes of {urls.parent(url)[1]}"
        stores.remote_store().copy(url, file, meter=lambda n: bar.enter_context(progress(n, name)))
    return checked_md5(file.name, md5)


def checked_md5(path: str, published: str | None) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    if published not in (None, found := digest.hexdigest()):
        raise DownloadError(f"the file's MD5 checksum is {found}, not the published {published}")
    return found
