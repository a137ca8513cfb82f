"""`bf.index`: building a source's JPEG entry points."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs import entry_points
from batchfeed.core import checks
from batchfeed.core.executor import Executor
from batchfeed.core.progress import progress
from batchfeed.engine.read import encoded_images
from batchfeed.sources.adapter import as_source
from batchfeed.workers.cpus import default_workers

_ROWS = 256
_PART_BYTES = 32 << 20  # the most that an interruption can lose, if it leaves no time to save


def index(source: Any, *, workers: int | None = None) -> dict[str, int]:
    """Note where Huffman decoding can begin in each of a source's JPEGs, in the cache folder.

    From then on every loader decodes only the bits that its crops need, with the same pixels.
    Files that have entry points are skipped, so an interrupted run goes on where it stopped.

    Returns:
        Counts of files: `added`, `known` before, `unsuited` (not baseline JPEGs, or tiny) and
        `unreadable`; and the `bytes` that were added.
    """
    source = as_source(source)
    threads = default_workers() if workers is None else checks.integer("workers", workers, 0)
    executor = Executor(_native.Lane(_native.Pool(threads) if threads else None, 0))
    known = entry_points.stored()
    seen: set[int] = set()
    counts = Counter(dict.fromkeys(("added", "known", "unsuited", "unreadable", "bytes"), 0))
    pending: list[entry_points.Record] = []
    saved_bytes = 0
    try:
        with progress(len(source), "indexing") as advance:
            for start in range(0, len(source), _ROWS):
                indices = np.arange(start, min(start + _ROWS, len(source)))
                for files in encoded_images(source, indices, executor):
                    if files is None:
                        counts["unreadable"] += 1
                        continue
                    found = entry_points.survey(files, executor, known)
                    new = list({r[0]: r for r in found.new if r[0] not in seen}.values())
                    seen |= {record[0] for record in new}
                    pending += new
                    counts.update(
                        added=len(new),
                        known=found.known + len(found.new) - len(new),
                        unsuited=found.unsuited,
                        unreadable=len(found.damaged),
                        bytes=sum(len(record[1]) for record in new),
                    )
                if counts["bytes"] - saved_bytes > _PART_BYTES:
                    full, pending, saved_bytes = pending, [], counts["bytes"]
                    entry_points.store(full)
                advance(len(indices))
    finally:
        if pending:
            entry_points.store(pending)
    return dict(counts)
