"""What `bf.open` asks of a format."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from batchfeed.core.errors import FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.listing import Listing
from batchfeed.sources.splits import find_split, no_split

S = TypeVar("S", bound=Source)
Options: TypeAlias = Mapping[str, Any]  # the keyword arguments of `bf.open`, without `split`

# How sure a format is that a listing is its own. The surest one opens it.
NO, FALLBACK, LIKELY, CERTAIN = 0.0, 0.1, 0.5, 1.0


class Format(ABC):
    """A way in which data sets lie in files. It holds no state, and serves every store.

    Attributes:
        default_splits: What is opened if a set has several splits and none is named: the first
            of these that it has. If it has none of them, the user must choose.
        reads_annotations: False if it reads only pictures and the names of their folders.
            `bf.open` then refuses a folder that also holds annotations.
    """

    default_splits: tuple[str, ...] = ("train",)
    reads_annotations = True

    @abstractmethod
    def claim(self, listing: Listing, options: Options) -> float:
        """How sure it is, from 0 to 1, that the listing is its own. True and False will do."""

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        """The names of the splits in a listing that it has claimed."""
        return ()

    @abstractmethod
    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        """The samples of one of `splits`, or all of them if `split` is None."""

    def choose_split(self, listing: Listing, split: str | None, options: Options) -> str | None:
        """What `open` is given when the user asks for `split`."""
        return choose_among(self.splits(listing, options), split, self.default_splits, listing.path)


def choose_among(
    splits: Sequence[str], split: str | None, defaults: Sequence[str], path: str
) -> str | None:
    """The one of a set's `splits` that the user means, or None if it has none."""
    if split is not None:
        if (found := find_split(split, splits)) is None:
            raise no_split(split, splits, path)
        return found
    if len(splits) < 2:
        return next(iter(splits), None)
    for name in defaults:
        if found := find_split(name, splits):
            return found
    raise SplitNeeded(
        f"{path} holds the splits {', '.join(splits)}; choose one with split={splits[0]!r}"
    )


class SplitNeeded(FormatError):
    """A data set has several splits, and none of them is the obvious one."""


class UnknownOption(TypeError):
    """An option that a source does not take."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


def build(source: Callable[..., S], *arguments: Any, **options: Any) -> S:
    """Call a source's constructor, with a plain error for an option that it does not take."""
    signature = inspect.signature(source)
    for name in options:
        try:
            signature.bind_partial(*arguments, **{name: None})
        except TypeError:
            known = ", ".join(list(signature.parameters)[len(arguments) :])
            message = f"{source.__name__} has no option {name!r}, only {known}"
            raise UnknownOption(message, name) from None
    return source(*arguments, **options)
