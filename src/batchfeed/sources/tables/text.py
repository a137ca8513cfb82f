from batchfeed.sources.text import read_text as read_text
