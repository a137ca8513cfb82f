"""Moved to engine/read.py."""

from batchfeed.engine.read import encoded_images

__all__ = ["encoded_images"]
