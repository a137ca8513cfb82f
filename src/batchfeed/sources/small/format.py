"""How `bf.open` recognises the small data sets: by the names of their files."""

from __future__ import annotations

import os
from itertools import chain

from batchfeed.core.errors import FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.format import Format, Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.small.base import SmallSet
from batchfeed.sources.small.catalogue import SPLITS
from batchfeed.sources.small.mnist import MNIST, FashionMNIST, published_as, read_idx
from batchfeed.sources.small.omniglot import Omniglot
from batchfeed.sources.small.usps import USPS


class SmallSetFormat(Format):
    """MNIST, Fashion-MNIST, USPS or Omniglot."""

    def claim(self, listing: Listing, options: Options) -> float:
        return bool(_sets_in(listing))

    def splits(self, listing: Listing, options: Options) -> list[str]:
        found = _sets_in(listing).values()
        return list(SPLITS if options.get("download") else dict.fromkeys(chain(*found)))

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        found = _sets_in(listing)
        if MNIST in found and found[MNIST] == found.get(FashionMNIST):
            _, labels = next(iter(found[MNIST].values()))
            del found[MNIST if _is_fashion(labels) else FashionMNIST]
        if len(found) > 1:
            names = ", ".join(f"bf.sources.{kind.__name__}" for kind in found)
            raise FormatError(f"{listing.path} holds several data sets; use one of {names}")
        return build(next(iter(found)), _root(listing), split, **options)


def _root(listing: Listing) -> str:
    return listing.path if listing.is_folder else listing.files[0]


def _sets_in(listing: Listing) -> dict[type[SmallSet], dict[str, list[str]]]:
    """For each data set that is there, the files of each of its splits."""
    root, found = _root(listing), dict[type[SmallSet], dict[str, list[str]]]()
    names = [os.path.basename(root), *listing.folders, *listing.files]
    for kind in (MNIST, FashionMNIST, USPS, Omniglot):
        if (listing.is_folder or len(listing.files) == 1) and kind.catalogue.entries.intersection(
            names
        ):
            for split in SPLITS:
                if paths := kind.catalogue.find(root, split):
                    found.setdefault(kind, {})[split] = paths
    return found


def _is_fashion(labels: str) -> bool:
    if title := published_as(read_idx(labels, 1, "labels")):
        return title == FashionMNIST.__name__
    return any("fashion" in folder.lower() for folder in labels.split(os.sep)[-3:-1])
