"""How data sets name their masks and the folders that hold them."""

from __future__ import annotations

import os
import re

_MASK = r"(?:mask|seg|segmentation|label|annotation|gt|ground_?truth|matte|trimap)s?"

MASK_SUFFIX = re.compile(rf"[-_. ]{_MASK}$", re.IGNORECASE)
MASK_FOLDER = re.compile(rf"(?:(.+)[-_ ])?{_MASK}", re.IGNORECASE)
IMAGE_FOLDER = re.compile(r"(?:(.+)[-_ ])?(?:image|img)s?", re.IGNORECASE)


def stem(name: str) -> str:
    """A file's name without its folders and its extension."""
    return name.rpartition(os.sep)[2].rpartition(".")[0]


def some(names: list[str]) -> str:
    return ", ".join(names[:3]) + ", ..." * (len(names) > 3)
