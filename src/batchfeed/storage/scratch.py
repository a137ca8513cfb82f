"""Short-lived copies of remote bytes, for native code that reads from a path."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO


@contextmanager
def temporary_copy(write: Callable[[IO[bytes]], object]) -> Iterator[str]:
    """The path of a file that `write` has filled. It is gone when the block ends.

    If the temporary folder is full or cannot be written, Linux keeps the file in memory instead.
    """
    import tempfile

    file: IO[bytes] | None = None
    try:
        with ExitStack() as attempt:
            file = attempt.enter_context(tempfile.NamedTemporaryFile(prefix="batchfeed-"))
            write(file)
            file.flush()
            path, kept = file.name, attempt.pop_all()
    except OSError as error:
        blames_disk = file is None or error.errno in (errno.ENOSPC, errno.EDQUOT)
        if not (blames_disk and hasattr(os, "memfd_create")):
            raise
    else:
        with kept:
            yield path
        return
    with open(os.memfd_create("batchfeed"), "w+b") as memory:
        write(memory)
        memory.flush()
        yield f"/proc/self/fd/{memory.fileno()}"
