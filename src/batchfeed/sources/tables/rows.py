from batchfeed.sources.delimited import Row as Row
from batchfeed.sources.delimited import read_rows as read_rows
