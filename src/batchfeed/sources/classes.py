"""Lists of class names, and the labels that they give."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from batchfeed.core.types import Integers
from batchfeed.sources.names import folded, refuse_repeats

UNKNOWN = -1  # the label of a name that is no class


def checked_classes(classes: Sequence[str]) -> list[str]:
    """The argument `classes` of a source, as a list."""
    names = list(classes) if isinstance(classes, Iterable) else [classes]
    if isinstance(classes, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"classes must be a list of names, not {classes!r}")
    refuse_repeats("classes", names)
    return names


def labels_of(names: Iterable[str], classes: Sequence[str]) -> Integers:
    """Each name's place in `classes`, or UNKNOWN. Case counts only if it tells classes apart.

    Names with which `classes` begins keep their places, so ImageNet's two "crane"s stay apart.
    """
    if (names := list(names)) == list(classes[: len(names)]):
        return np.arange(len(names))
    loose = {_loosely(name): label for label, name in reversed(list(enumerate(classes)))}
    exact = {name: label for label, name in enumerate(classes)}
    return np.array([exact.get(n, loose.get(_loosely(n), UNKNOWN)) for n in names], np.int64)


def distinct(names: Iterable[str]) -> list[str]:
    """Class names, sorted, with one spelling of those that differ only in case."""
    return sorted({folded(name): name for name in sorted(names, reverse=True) if name}.values())


def near_twin(names: Iterable[str]) -> tuple[str, str] | None:
    """A name that may be another one misspelt, as "cat." may be "Cat", and what to say of it."""
    spellings: dict[str, str] = {}
    for name in sorted(names):
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        if (other := spellings.setdefault(plain, name)) != name and len(name) > 1:
            return name, (
                f"is almost {other!r}; correct it, or list in `classes` both for two "
                "classes, or one for labels that differ only in their case"
            )
    return None


def joined(lists: Iterable[Sequence[str]]) -> list[str]:
    """The first list of classes, followed by those that only later lists have."""
    classes: list[str] = []
    for names in lists:
        classes += [n for n, i in zip(names, labels_of(names, classes), strict=True) if i < 0]
    return classes


def across_splits(own: Sequence[str], splits: Sequence[Sequence[str]]) -> list[str]:
    """The classes of a whole data set, given those of each split in `sibling_splits` order.

    A split counts if it shares a class with `own`, the one being opened, or with another that
    counts. That leaves out a test folder called `unknown`, and the splits of few-shot sets.
    """
    related = list(own)
    for _ in splits:
        counted = [names for names in splits if (labels_of(names, related) >= 0).any()]
        related = joined([*counted, own])
    return related


def _loosely(name: str) -> str:
    return folded(" ".join(name.split()))
