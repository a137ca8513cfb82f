"""`bf.sources.Videos`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from batchfeed.codecs.clips import Footage
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.codecs.video import EXTENSIONS, VideoFile, pyav
from batchfeed.core import checks
from batchfeed.sources.clips.base import ClipSource, span_of
from batchfeed.sources.files import holds
from batchfeed.sources.listing import Listing
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing
from batchfeed.storage.listing import Path


class Videos(ClipSource):
    """A clip from each video file, for which only the frames that it needs are decoded.

    Gives `video` (T, H, W, 3), `frame_index`, `frame_valid`, `key`, and `label` if the files lie
    in class folders. The clip is the central one, unless a window op chooses another.

    Args:
        root: A folder of videos or of class folders; or a file or a glob, which have no labels.
        frames: The number of frames in a clip.
        stride: The step from one to the next, in frames.
        pad: What lies beyond the end of a video that is too short: its "last" frame, a "loop"
            back to its first, or an "error".
        mode: "rgb" or "gray".
        rotate, exif: Frames are turned as players show them, unless either is False.
        classes, max_pixels, storage_options: As for `ImageFolder`.
    """

    clip_decoder = "video by FFmpeg, through PyAV: a clip's frames and those that they depend on"

    def __init__(
        self,
        root: Path,
        frames: int,
        stride: int = 1,
        *,
        pad: str = "last",
        classes: Sequence[str] | None = None,
        mode: str = "rgb",
        rotate: bool = True,
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        span = span_of(frames, stride, pad)
        mode = checks.choice("mode", mode, ("rgb", "gray"))
        self._decoding = Decoding(mode, checks.flag("rotate", rotate) and exif, max_pixels)
        pyav()
        with self.opening(storage_options):
            top = Listing.at(root)
            if top.is_folder:
                folder, names = top.path, list(listing.walk(top.path, EXTENSIONS))
            else:
                folder = listing.commonpath(list(map(os.path.dirname, top.files)))
                paths = top.having(*EXTENSIONS) if top.path.endswith("*") else top.files
                names = [listing.relpath(path, folder) for path in paths]
            if not names:
                raise listing.not_found(f"No videos among {top}", root)
            super().__init__(folder, names, span, classes, top.is_folder)

    def _holds_videos(self, folder: str) -> bool:
        return holds(Listing.of(folder), EXTENSIONS)

    def _footage(self, path: str) -> dict[str, Footage]:
        return {"video": VideoFile(path, self._decoding)}

    def _size(self, path: str) -> tuple[int, int]:
        return VideoFile(path, self._decoding).size
