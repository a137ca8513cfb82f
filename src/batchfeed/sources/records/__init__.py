"""Record files."""

from batchfeed.sources.look import Opener
from batchfeed.sources.records.feature import Feature
from batchfeed.sources.records.opening import open_shards, open_tfds
from batchfeed.sources.records.recordio import RecordIO
from batchfeed.sources.records.tar import Tar
from batchfeed.sources.records.tfds import TFDS
from batchfeed.sources.records.tfrecord import TFRecord
from batchfeed.sources.synthetic import Synthetic

OPENERS: tuple[Opener, ...] = (open_tfds, open_shards)

__all__ = ["TFDS", "Feature", "RecordIO", "Synthetic", "TFRecord", "Tar"]
