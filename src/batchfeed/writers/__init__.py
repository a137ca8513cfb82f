"""Writing TFRecord and tar shards. A file appears under its name only once it is whole."""

from batchfeed.writers.examples import serialize as example
from batchfeed.writers.files import TarWriter, TFRecordWriter
from batchfeed.writers.shards import write_shards

__all__ = ["TFRecordWriter", "TarWriter", "example", "write_shards"]
