from batchfeed.sources.records.tfrecord import starts_with_record as starts_with_record
