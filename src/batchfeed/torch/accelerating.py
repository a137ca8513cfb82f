"""Keeps our DataLoader class when Accelerate, and so Hugging Face's Trainer, rebuilds a loader.

Accelerate builds PyTorch's own class from a loader's attributes, whatever class it was given, and
has no hook for another. Training would go on, but slowly and without the exact resume.
"""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

_loaders: weakref.WeakSet[Any] = weakref.WeakSet()


def keep_under_accelerate(loader: Any, kind: type) -> None:
    """Loaders that Accelerate builds around this one's batch sampler will be of class `kind`."""
    _loaders.add(loader)
    if adapter := getattr(sys.modules.get("accelerate.data_loader"), "DataLoaderAdapter", None):
        _extend(adapter, kind)


def _is_ours(batch_sampler: Any) -> bool:
    while batch_sampler is not None:
        if any(loader.batch_sampler is batch_sampler for loader in _loaders):
            return True
        batch_sampler = getattr(batch_sampler, "batch_sampler", None)
    return False


@functools.cache
def _extend(adapter: Any, kind: type) -> None:
    original = adapter.__init__

    @functools.wraps(original)
    def init(
        self: Any,
        dataset: Any,
        use_stateful_dataloader: bool = False,
        batch_sampler: Any = None,
        **options: Any,
    ) -> None:
        if not _is_ours(batch_sampler):
            original(self, dataset, use_stateful_dataloader, batch_sampler, **options)
            return
        original(self, dataset, False, batch_sampler, **options)
        self.use_stateful_dataloader = use_stateful_dataloader
        self.base_dataloader = kind(dataset, batch_sampler=batch_sampler, **options)
        self.dl_state_dict = self.base_dataloader.state_dict()

    adapter.__init__ = init
