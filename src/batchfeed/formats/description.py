"""The note in which `bf.writers` says what its shards hold, so that they read back as they were.

It is a JSON object: the version under "batchfeed", then any of "fields", "classes", "mode" and
"exif". Other readers pass over it.
"""

from __future__ import annotations

import json
from typing import Any

from batchfeed.core import limits
from batchfeed.core.errors import FormatError
from batchfeed.formats.json_text import parse_json

VERSION = 1
_START = '{"batchfeed":'


def dumps(description: dict[str, Any]) -> str:
    return json.dumps({"batchfeed": VERSION, **description}, separators=(",", ":"))


def loads(text: str, path: str) -> dict[str, Any]:
    """Nothing, if `text` is somebody else's comment."""
    if not text.startswith(_START):
        return {}
    nesting = limits.nesting()
    try:
        description: dict[str, Any] = parse_json(text, nesting)
    except (ValueError, FormatError) as error:
        raise FormatError(f"the description in {path} is damaged: {error}") from None
    if description["batchfeed"] != VERSION:
        raise FormatError(
            f"{path} was written in version {description['batchfeed']} of the format, and this "
            f"batchfeed reads version {VERSION}"
        )
    return description
