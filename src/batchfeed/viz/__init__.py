"""Pictures of batches, to see what a model is given."""

from batchfeed.viz.sheet import grid

__all__ = ["grid"]
