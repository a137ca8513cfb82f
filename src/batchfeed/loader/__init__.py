"""The loader: options, the cursor, prefetching and statistics."""

from batchfeed.loader.loader import Loader

__all__ = ["Loader"]
