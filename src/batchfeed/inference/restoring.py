"""Undoing the ops' geometry with a sample's `transform`."""

from batchfeed.detection.restoring import restore_map as restore_map
