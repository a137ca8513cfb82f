"""Images with masks, and images that a table lists."""

from batchfeed.sources.look import Opener
from batchfeed.sources.segmentation import openers
from batchfeed.sources.segmentation.pairs import Pairs
from batchfeed.sources.segmentation.table import Table

OPENERS: tuple[Opener, ...] = (openers.paired_folders, openers.paired_files, openers.table)

__all__ = ["Pairs", "Table"]
