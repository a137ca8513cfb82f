"""Thin layers over the loader, with the signatures of TensorFlow 1 and TF-GAN."""

from batchfeed.compat.gan import provide_data, provide_dataset
from batchfeed.compat.record_input import RecordInput
from batchfeed.compat.staging import StagingArea

__all__ = ["RecordInput", "StagingArea", "provide_data", "provide_dataset"]
