"""Running models over a loader, and taking their results back to the original pictures."""

from batchfeed.detection.restoring import restore_boxes, restore_map
from batchfeed.inference.predicting import predict
from batchfeed.inference.stitching import stitch
from batchfeed.inference.submission import write_submission

__all__ = ["predict", "restore_boxes", "restore_map", "stitch", "write_submission"]
