from batchfeed.sources.small.base import read_unpacked as read_unpacked
