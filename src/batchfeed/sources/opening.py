"""`bf.open`: choosing a source by looking at a path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchfeed.core.errors import FormatError
from batchfeed.sources import annotated, clips, files, records, segmentation, small
from batchfeed.sources.base import Source
from batchfeed.sources.look import Look
from batchfeed.storage import access
from batchfeed.storage.listing import Path

# The first that answers wins, so formats that contain plain images go before those.
_OPENERS = (
    *records.OPENERS,
    *annotated.OPENERS,
    *small.OPENERS,
    *segmentation.OPENERS,
    *clips.OPENERS,
    *files.OPENERS,
)


def open(
    path_or_url: Path, *, storage_options: Mapping[str, Any] | None = None, **options: Any
) -> Source:
    """The source that fits a folder, a file or a glob. `options` go to its class.

    For an address such as `s3://bucket/train`, `storage_options` go to fsspec's file system.

    Raises:
        FileNotFoundError: Nothing is there.
        FormatError: No source fits; the message says what was found.
    """
    with access.given(storage_options).applied():
        look = Look.at(path_or_url)
        for opener in _OPENERS:
            if (source := opener(look, options)) is not None:
                return source
    raise FormatError(f"{look.path} is not a data set that batchfeed knows: found {look}")
