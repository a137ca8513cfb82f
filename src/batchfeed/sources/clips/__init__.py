"""Video clips."""

from batchfeed.sources.clips.frames import Frames
from batchfeed.sources.clips.videos import Videos

__all__ = ["Frames", "Videos"]
