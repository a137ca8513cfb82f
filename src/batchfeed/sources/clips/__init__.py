"""Video clips."""

from batchfeed.sources.clips import openers
from batchfeed.sources.clips.frames import Frames
from batchfeed.sources.clips.videos import Videos
from batchfeed.sources.look import Opener

OPENERS: tuple[Opener, ...] = (openers.clips,)

__all__ = ["Frames", "Videos"]
