"""Files whose samples are rows of columns: Parquet, Arrow, MDS and LMDB."""

from batchfeed.sources.columnar.lmdb import LMDB, LMDBFormat
from batchfeed.sources.columnar.mds import MDS, MDSFormat
from batchfeed.sources.columnar.metadata import MetadataFormat
from batchfeed.sources.columnar.parquet import Parquet, ParquetFormat

FORMATS = (MDSFormat(), LMDBFormat(), MetadataFormat(), ParquetFormat())

__all__ = ["LMDB", "MDS", "Parquet"]
