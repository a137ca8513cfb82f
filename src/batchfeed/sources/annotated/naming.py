"""From the class names in annotations to labels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from batchfeed.core.errors import FormatError
from batchfeed.core.types import Integers
from batchfeed.formats.values import class_name
from batchfeed.sources.annotated.boxes import SKIPPED
from batchfeed.sources.annotated.finding import folded


def labels_of(names: Iterable[str], classes: Sequence[str]) -> Integers:
    """Each name's place in `classes`, or SKIPPED. Case counts only if it tells classes apart."""
    loose = {folded(class_name(name)): label for label, name in reversed(list(enumerate(classes)))}
    exact = {name: label for label, name in enumerate(classes)}
    return np.array([exact.get(name, loose.get(folded(name), SKIPPED)) for name in names], np.int64)


def distinct(names: Iterable[str]) -> list[str]:
    """Sorted, with one spelling of those that differ only in case."""
    return sorted({folded(name): name for name in sorted(names, reverse=True)}.values())


def unknown_class(place: str, name: str, classes: Sequence[str]) -> FormatError:
    shown = ", ".join(classes[:20]) + ", ..." * (len(classes) > 20)
    return FormatError(
        f"{place}: the class {name!r} is not one of {shown}; name it in `classes`, or pass "
        "skip_unknown=True to leave such objects out"
    )
