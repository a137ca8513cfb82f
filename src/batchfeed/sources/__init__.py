"""Data sets. A source is anything with `__len__` and `__getitem__`; these are the built-in ones."""

from batchfeed.sources.annotated import *  # noqa: F403
from batchfeed.sources.arrays import Arrays
from batchfeed.sources.base import Source
from batchfeed.sources.clips import *  # noqa: F403
from batchfeed.sources.combinators import Concat, Subset, split
from batchfeed.sources.files import ImageFolder, Images
from batchfeed.sources.records import *  # noqa: F403
from batchfeed.sources.segmentation import *  # noqa: F403
from batchfeed.sources.small import *  # noqa: F403

__all__ = ["Arrays", "Concat", "ImageFolder", "Images", "Source", "Subset", "split"]
