"""Dealing a source's samples into random parts or folds."""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized
from contextlib import suppress
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.types import Floats, Integers
from batchfeed.order.dealing import apportion, deal
from batchfeed.order.strata import numbered, strata
from batchfeed.sources.adapter import as_source
from batchfeed.sources.base import Source
from batchfeed.sources.combinators import Subset


def split(
    source: Any,
    fractions: Sequence[float],
    seed: int = 0,
    stratify: Any = None,
    groups: Any = None,
) -> list[Subset]:
    """Deal the samples at random into disjoint parts, each in the source's order.

    Args:
        source: Any source.
        fractions: The parts' shares, which add up to 1; or their lengths, which add up to the
            source's. Samples left over by rounding go to the parts that were rounded down most.
        seed: Decides the deal.
        stratify: What each part is to have its share of: True for the source's labels, or a
            class, a fraction or a multi-hot row for each sample, or a `Table`'s column by name.
        groups: A value for each sample, such as its patient, or a column by name. Samples with
            equal values stay in one part, so the lengths are met only as well as that allows.
    """
    source = as_source(source)
    length = len(source)
    shares = np.array(
        [checks.number("fractions", f, 0) for f in checks.several("fractions", fractions)]
    )
    if not math.isclose(shares.sum(), 1, abs_tol=1e-6) and (
        shares.sum() != length or (shares % 1).any()
    ):
        raise ValueError(f"fractions must add up to 1, or lengths to {length}; got {fractions}")
    parts = _dealt(source, shares, seed, stratify, groups)
    return [Subset(source, parts == part) for part in range(len(shares))]


def folds(
    source: Any, k: int, seed: int = 0, stratify: Any = None, groups: Any = None
) -> list[tuple[Subset, Subset]]:
    """The `k` pairs (train, held out) of a cross-validation. Each sample is held out once.

    The other arguments are those of `split`.
    """
    source = as_source(source)
    k = checks.integer("k", k, 2, max(len(source), 2))
    parts = _dealt(source, np.ones(k), seed, stratify, groups)
    return [(Subset(source, parts != part), Subset(source, parts == part)) for part in range(k)]


def _dealt(source: Source, shares: Floats, seed: int, stratify: Any, groups: Any) -> Integers:
    def for_each_sample(name: str, values: Any) -> Any:
        try:
            if isinstance(values, str):
                values = getattr(source, "column")(values)  # noqa: B009
                if name == "stratify":
                    with suppress(ValueError):  # fractions are stratified by their ranges
                        numbers = np.array(values, np.float64)
                        values = numbers if np.isfinite(numbers).all() else values
            elif values is True and name == "stratify":
                values = getattr(source, "labels")  # noqa: B009
        except AttributeError:
            lacks = "labels" if values is True else "columns"
            raise ValueError(
                f"{name}={values!r} needs {lacks}, which {source!r} does not list; pass a value "
                "for each sample"
            ) from None
        if not isinstance(values, Sized) or len(values) != len(source):
            found = f"{len(values)} values" if isinstance(values, Sized) else repr(values)
            raise ValueError(f"{name} needs a value for each of {len(source)} samples, not {found}")
        return values

    classes = None
    if stratify is not None and stratify is not False:
        classes = strata("stratify", for_each_sample("stratify", stratify), equally_full=True)
    if groups is not None:
        groups = numbered("groups", for_each_sample("groups", groups))
    return deal(apportion(shares, len(source)), checks.seed(seed), classes, groups)
