"""Recognising the small data sets by the names of their files."""

from __future__ import annotations

import os
from typing import Any

from batchfeed.core.errors import FormatError
from batchfeed.formats.idx import read_idx
from batchfeed.sources.base import Source
from batchfeed.sources.look import Look
from batchfeed.sources.small.catalogue import SPLITS
from batchfeed.sources.small.mnist import MNIST, FashionMNIST, published_as
from batchfeed.sources.small.omniglot import Omniglot
from batchfeed.sources.small.usps import USPS

_SETS = (MNIST, FashionMNIST, USPS, Omniglot)


def open_small(look: Look, options: dict[str, Any]) -> Source | None:
    """Without a `split`, this opens the training set, or the test set if there is no other."""
    if not look.is_folder and len(look.files) > 1:
        return None
    root = look.path if look.is_folder else look.files[0]
    found = {}
    for kind in _SETS:
        for split in reversed(SPLITS):
            if paths := kind.catalogue.find(root, split):
                found[kind] = split, paths
    if MNIST in found and found[MNIST] == found.get(FashionMNIST):
        del found[MNIST if _is_fashion(found[MNIST][1][1]) else FashionMNIST]
    if len(found) > 1:
        names = ", ".join(f"bf.sources.{kind.__name__}" for kind in found)
        raise FormatError(f"{root} holds several data sets; use one of {names}")
    for kind, (split, _) in found.items():
        return kind(root, **{"split": split, **options})
    return None


def _is_fashion(labels: str) -> bool:
    if title := published_as(read_idx(labels, 1, "labels")):
        return title == FashionMNIST.__name__
    return any("fashion" in folder.lower() for folder in labels.split(os.sep)[-3:-1])
