"""Ops that hold other ops, or functions, and decide which rows or views get them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.draws import Draws
from batchfeed.core.types import Integers
from batchfeed.ops import arguments as arg
from batchfeed.ops.arguments import Checked, each


def _listed(name: str, ops: Any) -> tuple[Any, ...]:
    return tuple(ops) if isinstance(ops, (list, tuple)) else (ops,)


Ops = Annotated[Any, _listed]


class Choice(Checked, ABC):
    """The base of an op that sends each row down one of its branches, or down none."""

    transforms: Any

    @property
    def branches(self) -> Sequence[Any]:
        """The alternatives, each an op, a function or a list. By default there is just one."""
        return [self.transforms]

    @abstractmethod
    def choose(self, draws: Draws, epochs: Integers) -> Integers:
        """The number of each row's branch, or -1 for none."""


@dataclass(frozen=True)
class RandomApply(Choice):
    """Apply all of `transforms` with probability `p`, for each sample."""

    transforms: Ops
    p: arg.Share = 0.5

    def choose(self, draws: Draws, epochs: Integers) -> Integers:
        return np.where(draws.chance(self.p), 0, -1)


@dataclass(frozen=True)
class RandomChoice(Choice):
    """Apply one of `transforms` to each sample, by the weights `p`. An item may be a list."""

    transforms: Ops
    p: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.transforms)
        given = [1] * count if self.p is None else self.p
        weights = each(checks.number, 0, counts=(count,))("p", given)
        if not sum(weights):
            raise ValueError("p must have a weight above 0")
        self._set(p=weights)

    @property
    def branches(self) -> Sequence[Any]:
        return list(self.transforms)

    def choose(self, draws: Draws, epochs: Integers) -> Integers:
        ends = np.cumsum(np.array(self.p))
        return np.searchsorted(ends / ends[-1], draws.uniform(), side="right")


@dataclass(frozen=True)
class During(Choice):
    """Apply `transforms` only in epochs `start` to `stop - 1`, counted from 0.

    The epoch is the sample's own, so prefetching and resuming cannot shift the schedule.
    """

    transforms: Ops
    start: arg.Count = 0
    stop: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stop is not None:
            checks.integer("stop", self.stop, self.start)

    def choose(self, draws: Draws, epochs: Integers) -> Integers:
        stop = np.inf if self.stop is None else self.stop
        return np.where((epochs >= self.start) & (epochs < stop), 0, -1)


@dataclass(frozen=True)
class Views(Checked):
    """Several versions of each sample from one read, each with its own ops and draws.

    `Views({"a": ops, "b": ops})` replaces `image` with `image.a` and `image.b`, and likewise masks,
    boxes and all else that follows geometry.
    """

    views: Any

    def __post_init__(self) -> None:
        try:
            views = dict(self.views)
        except (TypeError, ValueError):
            views = {None: None}
        if not all(isinstance(name, str) for name in views):
            raise TypeError(
                "each view needs a name, which ends the names of its fields; "
                'pass a dict, as in Views({"a": ops, "b": ops})'
            )
        if not views or not all(name and "." not in name for name in views):
            raise ValueError(f"views need names without dots, not {list(views)}")
        self._set(views=tuple((name, _listed(name, ops)) for name, ops in views.items()))
