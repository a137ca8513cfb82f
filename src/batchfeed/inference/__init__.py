"""Running models over a loader, and taking their results back to the original pictures."""

from batchfeed.inference.predicting import predict
from batchfeed.inference.restoring import restore_boxes, restore_map

__all__ = ["predict", "restore_boxes", "restore_map"]
