"""Dealing samples into parts: at random, evenly for each class, or in whole groups."""

from __future__ import annotations

import numpy as np

import batchfeed._native as _native
from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.draws import derive
from batchfeed.core.types import Floats, Integers
from batchfeed.order.samplers import Shuffled


def apportion(shares: Floats, count: int) -> Integers:
    """Divide `count` into whole numbers by `shares`. The largest remainders are rounded up."""
    exact = shares * (count / shares.sum()) if count else shares * 0
    lengths = exact.astype(np.int64)
    lengths[np.argsort(lengths - exact, kind="stable")[: count - lengths.sum()]] += 1
    return lengths


def deal(lengths: Integers, seed: int, classes: Ragged | None, groups: Integers | None) -> Integers:
    """Assign each sample to a part, and return the parts' numbers.

    Args:
        lengths: The number of samples in each part. With `groups` it is only aimed at.
        seed: Decides the deal.
        classes: Each sample's classes, from 0. Each class is spread evenly over the parts.
        groups: Each sample's group, from 0. A group stays in one part.
    """
    count = int(lengths.sum())
    if groups is not None or (classes is not None and len(classes.values) > count):
        return _one_by_one(lengths, seed, classes, groups)
    order = Shuffled(count, seed, "split").whole()
    quotas = lengths[None]
    if classes is not None:
        order = order[np.argsort(classes.values[order], kind="stable")]
        quotas = _quotas(np.bincount(classes.values), lengths, seed)
    parts = np.empty(count, np.int64)
    parts[order] = np.tile(np.arange(len(lengths)), len(quotas)).repeat(quotas.ravel())
    return parts


def _quotas(counts: Integers, lengths: Integers, seed: int) -> Integers:
    """How many of each class go to each part: its share to within one, with exact sums.

    What rounding down leaves of a class goes to the parts with the most room, one to each. By the
    Gale-Ryser theorem, that fills all parts exactly.
    """
    weights = np.ones_like(lengths) if np.ptp(lengths) <= 1 else lengths
    quotas, remainders = np.divmod(counts[:, None] * weights, weights.sum())
    room, left = lengths - quotas.sum(axis=0), counts - quotas.sum(axis=1)
    for label in Shuffled(len(counts), seed, "classes").whole().tolist():
        chosen = np.lexsort((-remainders[label], -room))[: left[label]]
        quotas[label, chosen] += 1
        room[chosen] -= 1
    return np.asarray(quotas)


def _one_by_one(
    lengths: Integers, seed: int, classes: Ragged | None, groups: Integers | None
) -> Integers:
    """Each group goes where it adds least to the squared distance of all classes from their shares.

    Large groups and those with rare classes go first, so that the others can even things out.
    """
    count = int(lengths.sum())
    owners = np.arange(count) if groups is None else groups
    if (total := int(owners.max()) + 1) < (wanted := np.count_nonzero(lengths)):
        raise ValueError(f"{total} groups cannot fill {wanted} parts; ask for fewer parts")
    # Every sample also has class 0, which stands for the parts' lengths.
    members, labels = owners, np.zeros(count, np.int64)
    if classes is not None:
        members, labels = np.r_[owners, owners[classes.owners]], np.r_[labels, classes.values + 1]
    sums = np.bincount(labels)
    pairs, amounts = np.unique(members * len(sums) + labels, return_counts=True)
    members, labels = np.divmod(pairs, len(sums))
    starts, weights = offsets_of(np.bincount(members)).tolist(), amounts / sums[labels]
    luck = _native.uniform(derive(seed, "groups", np.arange(total)), 0, 1)[:, 0]
    order = np.argsort(-np.bincount(members, amounts * weights) * (1 + luck), kind="stable")

    held, parts = np.zeros((len(lengths), len(sums))), np.empty(total, np.int64)
    is_open, is_empty, divisors = lengths > 0, lengths > 0, np.maximum(lengths, 1)
    for left, group in zip(range(total, 0, -1), order.tolist(), strict=True):
        own = slice(starts[group], starts[group + 1])
        costs = ((held[:, labels[own]] + amounts[own] / 2) * weights[own]).sum(axis=1) / divisors
        may_take = is_empty if left <= wanted and left == is_empty.sum() else is_open
        parts[group] = part = np.where(may_take, costs, np.inf).argmin()
        held[part, labels[own]] += amounts[own]
        is_empty[part], is_open[part] = False, held[part, 0] < lengths[part]
    return parts[owners]
