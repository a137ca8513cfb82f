"""Checks of the loader's compound options."""

from __future__ import annotations

from typing import Any

from batchfeed.codecs.cache import Cache
from batchfeed.core import checks
from batchfeed.loader.position import Shard
from batchfeed.loader.streaming import Streamed, Unshuffled
from batchfeed.order.samplers import Order
from batchfeed.samplers import Sampler
from batchfeed.sources.base import Source
from batchfeed.sources.stream import StreamReader

_FOR_TORCH_SAMPLERS = {
    "WeightedRandomSampler": "pass bf.samplers.Weighted(weights, num_samples)",
    "SubsetRandomSampler": "pass bf.sources.Subset(source, indices) with shuffle=True",
    "RandomSampler": "pass shuffle=True",
    "SequentialSampler": "leave it out, as that is the default order",
}


def checked_order(source: Source, shuffle: Any, sampler: Any, seed: int, batch: int) -> Order:
    shuffle = checks.flag("shuffle", shuffle)
    if isinstance(source, StreamReader):
        plain: Order = (Streamed if shuffle else Unshuffled)(source.dataset, batch)
    else:
        plain = source.sample_order(shuffle, seed)
    if sampler is None:
        return plain
    if not isinstance(sampler, Sampler):
        remedy = _FOR_TORCH_SAMPLERS.get(
            type(sampler).__name__,
            "`shard` divides samples among ranks, and bf.sources.Subset takes a fixed list of "
            "indices",
        )
        raise TypeError(f"sampler must be one of bf.samplers, not {sampler!r:.80}; {remedy}")
    if source.has_order:
        raise ValueError(f"{source!r} sets the order itself, and takes no sampler")
    return sampler.order_for(source, plain, seed)


def checked_shard(shard: Any) -> Shard:
    if shard is None or isinstance(shard, str):
        return None if shard is None else checks.choice("shard", shard, ("auto",))
    rank, world = checks.several("shard, as (rank, world),", shard, (2,))
    world = checks.integer("the world size in shard", world, 1)
    return checks.integer("the rank in shard", rank, 0, world - 1), world


def checked_cache(cache: Any) -> Cache | None:
    if cache is not None and not isinstance(cache, Cache):
        raise TypeError(f"cache must be a bf.Cache, like bf.Cache(memory='8GB'), not {cache!r}")
    return cache


def checked_keys(keys: Any) -> tuple[str, ...] | None:
    if keys is None:
        return None
    if not isinstance(keys, (tuple, list)) or not all(isinstance(name, str) for name in keys):
        raise TypeError(f"keys must be a tuple of field names, like ('image',), not {keys!r}")
    if not keys:
        raise ValueError("keys must name at least one field")
    return tuple(keys)
