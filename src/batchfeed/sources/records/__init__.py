"""Files that hold many samples each: TFRecord, TFDS, RecordIO and tar."""

from batchfeed.sources.records.feature import Feature
from batchfeed.sources.records.format import ShardFormat
from batchfeed.sources.records.recordio import RecordIO
from batchfeed.sources.records.tar import Tar
from batchfeed.sources.records.tfds import TFDS, TFDSFormat
from batchfeed.sources.records.tfrecord import TFRecord

FORMATS = (TFDSFormat(), ShardFormat())

__all__ = ["TFDS", "Feature", "RecordIO", "TFRecord", "Tar"]
