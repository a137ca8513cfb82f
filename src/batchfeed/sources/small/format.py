"""How `bf.open` recognises the small data sets: by the names of their files."""

from __future__ import annotations

import os

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.format import Format, Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.small.base import SmallSet
from batchfeed.sources.small.catalogue import SPLITS, Found
from batchfeed.sources.small.cifar import CIFAR10, CIFAR100
from batchfeed.sources.small.mnist import MNIST, FashionMNIST, is_fashion
from batchfeed.sources.small.omniglot import Omniglot
from batchfeed.sources.small.usps import USPS

_ALL = (MNIST, FashionMNIST, USPS, Omniglot, CIFAR10, CIFAR100)


class SmallSetFormat(Format):
    """It claims the data sets `kinds`, and refuses a folder that holds more than one of any."""

    def __init__(self, *kinds: type[SmallSet]) -> None:
        self._kinds = kinds

    def claim(self, listing: Listing, options: Options) -> float:
        return bool(_sets_in(listing, *self._kinds))

    def splits(self, listing: Listing, options: Options) -> list[str]:
        present = {
            s for own in _sets_in(listing, *_ALL).values() for one in own for s in one.splits
        }
        return [split for split in SPLITS if split in present or options.get("download")]

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        found = _sets_in(listing, *_ALL)
        if MNIST in found and found[MNIST] == found.get(FashionMNIST):
            _, labels = next(iter(found[MNIST][0].splits.values()))
            del found[MNIST if is_fashion(labels) else FashionMNIST]
        if len(found) > 1:
            names = ", ".join(f"bf.sources.{kind.__name__}" for kind in found)
            raise FormatError(f"{listing.path} holds several data sets; use one of {names}")
        return build(next(iter(found)), _root(listing), split, **options)


def _root(listing: Listing) -> str:
    return listing.path if listing.is_folder else listing.files[0]


def _sets_in(listing: Listing, *kinds: type[SmallSet]) -> dict[type[SmallSet], list[Found]]:
    if not listing.is_folder and len(listing.files) != 1:
        return {}
    names = {
        os.path.basename(root := _root(listing)),
        *listing.folders,
        *listing.lacking(*EXTENSIONS),
    }
    likely = [kind for kind in kinds if kind.catalogue.may_be_among(names)]
    return {kind: found for kind in likely if (found := kind.catalogue.find(root))}
