"""The parts that need PyTorch: a drop-in `DataLoader`, and `gradient_penalty`.

The DataLoader calls `__getitem__` on a copy of the data set (`copying`), whose transforms only
record their calls (`transforms`) and return placeholders (`deferred`). The calls of one batch then
run together natively (`calls`), and `making` collates the results.
"""

from batchfeed.core import checks

checks.optional_module("torch", "torch", "batchfeed.torch")

from batchfeed.torch.loader import DataLoader  # noqa: E402
from batchfeed.torch.penalty import gradient_penalty  # noqa: E402

__all__ = ["DataLoader", "gradient_penalty"]
