"""What needs PyTorch."""

from batchfeed.core import checks

checks.optional_module("torch", "torch", "batchfeed.torch")

from batchfeed.torch.loader import DataLoader  # noqa: E402
from batchfeed.torch.penalty import gradient_penalty  # noqa: E402

__all__ = ["DataLoader", "gradient_penalty"]
