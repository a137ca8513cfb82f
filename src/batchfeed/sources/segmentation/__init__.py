"""Images with masks in files of their own."""

from batchfeed.sources.folders import FORMATS
from batchfeed.sources.segmentation.pairs import Pairs
from batchfeed.sources.tables.table import Table

__all__ = ["FORMATS", "Pairs", "Table"]
