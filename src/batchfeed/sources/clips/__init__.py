"""Video clips."""

from batchfeed.sources.look import Opener

OPENERS: tuple[Opener, ...] = ()

__all__: list[str] = []
