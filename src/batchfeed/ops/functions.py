"""Users' own Python functions as ops. They run on one sample at a time, on several threads."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchfeed.core.types import Sample

Generators = Callable[[], "np.random.Generator"]


@dataclass(frozen=True)
class Function(ABC):
    f: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise TypeError(f"{type(self).__name__} needs a function, not {self.f!r}")

    @abstractmethod
    def run(self, sample: Sample, generator: Generators) -> Sample:
        """The sample after the function. `generator()` makes the sample's own generator."""

    def describe(self) -> str:
        """The function's name and, if it has one, its line."""
        function = inspect.unwrap(getattr(self.f, "func", self.f))
        name = getattr(function, "__name__", type(function).__name__)
        code = getattr(function, "__code__", None)
        return f"{name} ({code.co_filename}:{code.co_firstlineno})" if code else name


def _returned(sample: Any) -> Sample:
    if not isinstance(sample, Mapping):
        raise TypeError(
            f"it must return the sample dict, not {type(sample).__name__}; "
            "bf.ops.Apply wraps a function of the image alone"
        )
    return dict(sample)


@dataclass(frozen=True)
class Plain(Function):
    """What a bare function in a list of ops becomes."""

    def run(self, sample: Sample, generator: Generators) -> Sample:
        return _returned(self.f(sample))


@dataclass(frozen=True)
class Random(Function):
    """Calls `f(sample, rng)`, which returns the sample.

    `rng` is a NumPy generator that depends only on the seed and the sample's place in the stream.
    """

    def run(self, sample: Sample, generator: Generators) -> Sample:
        return _returned(self.f(sample, generator()))


@dataclass(frozen=True)
class Apply(Function):
    """Replaces one field with `f(value)`."""

    field: str = "image"

    def run(self, sample: Sample, generator: Generators) -> Sample:
        if self.field not in sample:
            raise ValueError(f"the sample has no {self.field!r}, only {list(sample)}")
        value = self.f(sample[self.field])
        if value is None:
            raise TypeError(f"it must return the new {self.field!r}, not None")
        return {**sample, self.field: value}
