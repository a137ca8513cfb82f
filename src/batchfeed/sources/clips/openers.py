"""Recognising videos, and folders of frames."""

from __future__ import annotations

import os
import re
from typing import Any

from batchfeed.codecs import foreign, video
from batchfeed.core.errors import FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.clips.frames import Frames
from batchfeed.sources.clips.videos import Videos
from batchfeed.sources.look import Look, are_splits
from batchfeed.storage import listing

_FRAMES = 16  # in a clip, unless the options say otherwise
_FOLDERS_SEEN = 8
_FLOW_NAME = re.compile(r"(?:flow_([xy])_\d+|([xy])_\d{5})\.\w+")


def clips(look: Look, options: dict[str, Any]) -> Source | None:
    """Folders of RGB frames look like any other images, so only the option `frames` tells."""
    names = _first_files(look)
    videos = sum(listing.has_extension(name, video.EXTENSIONS) for name in names)
    images = [name for name in names if listing.has_extension(name, foreign.EXTENSIONS)]
    axes = {found[1] or found[2] for found in map(_FLOW_NAME.fullmatch, images) if found}
    kind: type[Videos | Frames]
    if videos and ("frames" in options or videos >= len(images)):
        kind = Videos
    elif images and look.is_folder and ("frames" in options or len(axes) == 2):
        kind = Frames
    else:
        return None
    has_splits = are_splits(look.folders)
    if has_splits and "classes" not in options:
        raise FormatError(
            f"{look.path} holds the splits {', '.join(look.folders)}, not classes; "
            f"open one of them, such as {os.path.join(look.path, look.folders[0])}"
        )
    return kind(look.path, **{"frames": _FRAMES, **options})


def _first_files(look: Look) -> list[str]:
    """The names in the first folder that has videos or images."""
    folder, folders, files = look.path, look.folders, look.files
    pending: list[str] = []
    for _ in range(_FOLDERS_SEEN):
        videos = sum(listing.has_extension(name, video.EXTENSIONS) for name in files)
        has_images = any(listing.has_extension(name, foreign.EXTENSIONS) for name in files)
        pending[:0] = [os.path.join(folder, name) for name in folders[:_FOLDERS_SEEN]]
        # A lone demo beside class folders of images does not make a set of videos.
        if videos > 1 or ((videos or has_images) and not folders):
            return files
        if not pending:
            break
        folder = pending.pop(0)
        folders, files = listing.scan(folder)
    return look.files
