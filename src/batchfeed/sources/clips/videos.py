"""`bf.sources.Videos`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from batchfeed.codecs.clips import Footage
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.codecs.video import EXTENSIONS, VideoFile, pyav
from batchfeed.core import checks
from batchfeed.sources.clips.base import ClipSource, span_of
from batchfeed.sources.look import Look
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
        rotate: Whether to turn frames as the file's display matrix says, as players do.
        classes, max_pixels: As for `ImageFolder`.
    """

    def __init__(
        self,
        root: Path,
        frames: int,
        stride: int = 1,
        *,
        pad: str = "last",
        classes: Sequence[str] | None = None,
        mode: str = "rgb",
        rotate: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        span = span_of(frames, stride, pad)
        mode = checks.choice("mode", mode, ("rgb", "gray"))
        self._decoding = Decoding(mode, checks.flag("rotate", rotate), max_pixels)
        pyav()
        look = Look.at(root)
        if look.is_folder:
            folder, names = look.path, list(listing.walk(look.path, EXTENSIONS))
        else:
            folder = listing.commonpath(list(map(os.path.dirname, look.files)))
            names = [listing.relpath(path, folder) for path in look.files]
            if look.path.endswith("*"):
                names = [name for name in names if listing.has_extension(name, EXTENSIONS)]
        if not names:
            raise listing.not_found(f"No videos among {look}", root)
        super().__init__(folder, names, span, classes, look.is_folder)

    @property
    def clip_decoder(self) -> str:
        return "video by FFmpeg, through PyAV: a clip's frames and those that they depend on"

    def _footage(self, path: str) -> dict[str, Footage]:
        return {"video": VideoFile(path, self._decoding)}

    def _size(self, path: str) -> tuple[int, int]:
        return VideoFile(path, self._decoding).size
