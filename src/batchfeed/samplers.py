"""Orders for `Loader(sampler=...)`.

A sampler sets the order of the whole job's stream, which the loader then deals out to the ranks.
So all ranks take equally many steps, and a saved state resumes with any number of them.
"""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.columns import Ragged
from batchfeed.core.types import Array
from batchfeed.order.blocks import InBlocks, blocks_of
from batchfeed.order.buckets import Bucketed
from batchfeed.order.repeats import ByClass, ByWeight, InRuns
from batchfeed.order.samplers import Order, Sequential
from batchfeed.order.strata import as_column, strata

__all__ = ["Balanced", "Blocks", "Buckets", "Repeated", "Sampler", "Weighted"]


class Sampler(ABC):
    """The base of the samplers. They are descriptions, which several loaders may share."""

    @abstractmethod
    def order_for(self, source: Any, plain: Order, seed: int) -> Order:
        """The order that replaces `plain`, the sequential or shuffled order of the source."""


def _numbers(name: str, values: Any) -> Array:
    array = as_column(name, values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be numbers, one for each sample, not {values!r:.80}")
    return array.astype(np.float64)


def _column(name: str, array: Array) -> Array:
    if array.ndim != 1 or not len(array):
        raise ValueError(f"{name} must have one value for each sample, not the shape {array.shape}")
    if array.dtype.kind == "f" and not (sound := np.isfinite(array)).all():
        raise ValueError(f"{name}[{sound.argmin()}] is {array[sound.argmin()]}")
    return array


def _digest(name: str, column: Array | Ragged, plain: Order) -> str:
    """A checksum of a column for saved states. The column must be as long as the source."""
    if len(column) != plain.length:
        raise ValueError(
            f"the sampler has {len(column)} {name}, but the source has {plain.length} samples"
        )
    if isinstance(column, Ragged):
        is_flat = len(column.values) == len(column)
        column = column.values if is_flat else np.r_[column.offsets, column.values]
    stored = np.ascontiguousarray(column, column.dtype.newbyteorder("<"))
    return hashlib.blake2b(stored.data, digest_size=6).hexdigest()


def _length(num_samples: Any) -> int | None:
    return None if num_samples is None else checks.integer("num_samples", num_samples, 1)


class Weighted(Sampler):
    """Draws each row independently, with a chance in proportion to the sample's weight.

    The order is random whatever `shuffle` says.

    Args:
        weights: One for each sample. A sample of weight 0 never comes.
        num_samples: Rows in an epoch, over all ranks. By default, the length of the source.
    """

    def __init__(self, weights: Any, num_samples: int | None = None) -> None:
        self._weights = weights = _column("weights", _numbers("weights", weights))
        if weights.min() < 0:
            raise ValueError(f"weights[{weights.argmin()}] is negative: {weights.min()}")
        if not weights.any():
            raise ValueError("all weights are 0")
        self._length = _length(num_samples)

    def order_for(self, source: Any, plain: Order, seed: int) -> Order:
        length = self._length or plain.length
        name = f"Weighted({_digest('weights', self._weights, plain)}, {length})"
        return ByWeight(name, length, seed, self._weights)


class Balanced(Sampler):
    """Gives every class the same number of rows in each epoch, to within one.

    Within a class, no sample comes again in a later epoch before all the others have come. The
    order is random whatever `shuffle` says.

    Args:
        labels: The class of each sample, as numbers or strings, such as `source.labels`. With
            multi-hot labels, a sample counts for each of its classes. Continuous labels are cut
            into ten equally wide ranges.
        num_samples: Rows in an epoch, over all ranks. By default, the length of the source.
    """

    def __init__(self, labels: Any, num_samples: int | None = None) -> None:
        self._classes = strata("labels", labels, equally_full=False)
        self._length = _length(num_samples)

    def order_for(self, source: Any, plain: Order, seed: int) -> Order:
        length = self._length or plain.length
        name = f"Balanced({_digest('labels', self._classes, plain)}, {length})"
        return ByClass(name, length, seed, self._classes)


class Repeated(Sampler):
    """Repeated augmentation: each sample comes `times` in a row, each time with its own draws.

    Neighbouring rows go to different ranks. The samples come in the order that `shuffle` sets.

    Args:
        times: Copies of each sample.
        num_samples: Rows in an epoch, over all ranks. By default `times` the length of the source.
            Pass that length itself for epochs of the usual size, each of which sees a part.
    """

    def __init__(self, times: int, num_samples: int | None = None) -> None:
        self._times = checks.integer("times", times, 1)
        self._length = _length(num_samples)

    def order_for(self, source: Any, plain: Order, seed: int) -> Order:
        whole = plain.length * self._times
        length = checks.integer("num_samples", self._length or whole, 1, whole)
        if length < whole and isinstance(plain, Sequential):
            raise ValueError(
                f"with num_samples={length}, every epoch would leave out the same samples; "
                "pass shuffle=True"
            )
        name = f"Repeated({self._times}, {length}), {plain.name}"
        return InRuns(name, length, plain, self._times)


class Blocks(Sampler):
    """Reads a few shards at a time, so that remote reads are large and are made ahead.

    Each epoch takes the shards in a new order, and each shard's samples too. Every sample comes
    once in each epoch. The order is random whatever `shuffle` says. Parquet's row groups count as
    shards, and so do runs of 1,024 samples in a source that has none.

    Args:
        window: How many shards the whole job reads at a time. More mix better. Make it a multiple
            of the number of ranks, or several ranks fetch the same shards.
    """

    def __init__(self, window: int = 16) -> None:
        self._window = checks.integer("window", window, 1)

    def order_for(self, source: Any, plain: Order, seed: int) -> Order:
        starts = blocks_of(source)
        digest = hashlib.blake2b(starts.astype("<i8").data, digest_size=6).hexdigest()
        return InBlocks(f"Blocks({digest}, {self._window})", seed, starts, self._window)


class Buckets(Sampler):
    """Puts samples with similar keys into one global batch, so that little padding is needed.

    The epoch, in the order that `shuffle` sets, is cut into buckets, and each is sorted by key and
    cut into batches. With `shuffle`, a bucket's batches come in random order. Every sample comes
    once in each epoch.

    Args:
        keys: A number for each sample. Or `source.sizes`, whose width over height is then the key.
        mult: Global batches in a bucket. More gives more even batches, which vary less by epoch.
    """

    def __init__(self, keys: Any, mult: int = 32) -> None:
        keys = _numbers("keys", keys)
        if keys.ndim == 2 and keys.shape[1] == 2:
            if (empty := (keys <= 0).any(axis=1)).any():
                raise ValueError(f"sample {empty.argmax()} has the size {keys[empty.argmax()]}")
            keys = keys[:, 1] / keys[:, 0]
        self._keys = _column("keys", keys)
        self._mult = checks.integer("mult", mult, 1)

    def order_for(self, source: Any, plain: Order, seed: int) -> Order:
        name = f"Buckets({_digest('keys', self._keys, plain)}, {self._mult}), {plain.name}"
        return Bucketed(name, plain, seed, self._keys, self._mult)
