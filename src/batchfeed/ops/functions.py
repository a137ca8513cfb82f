"""Users' own Python functions as ops. Each call gets one sample."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, ValuesView
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from batchfeed.core import seeding
from batchfeed.core.kinds import Kinds
from batchfeed.core.types import Sample

Generators = Callable[[], "np.random.Generator"]

_SEVERAL = (list, tuple, ValuesView)
_STATELESS_PACKAGES = ("torchvision.", "timm.", "batchfeed.")


def may_keep_state(f: Any, depth: int = 8) -> bool:
    """Whether `f` is, or calls, an object that may note things on itself during a call."""
    if hasattr(f, "thread_safe"):
        return not f.thread_safe
    if isinstance(f, partial) or inspect.ismethod(f):
        return may_keep_state(f.func if isinstance(f, partial) else f.__self__, depth)
    if inspect.isfunction(f) or inspect.isclass(f) or inspect.isbuiltin(f):
        return False
    if not (depth and type(f).__module__.startswith(_STATELESS_PACKAGES)):
        return True
    held = (v.values() if isinstance(v, dict) else v for v in getattr(f, "__dict__", {}).values())
    parts = (part for v in held for part in (v if isinstance(v, _SEVERAL) else [v]))
    return any(may_keep_state(part, depth - 1) for part in parts if callable(part))


@dataclass(frozen=True)
class Function(ABC):
    """Python code among the ops. What it draws from global generators follows the seed."""

    f: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise TypeError(f"{type(self).__name__} needs a function, not {self.f!r}")
        seeding.install()

    @property
    def moves(self) -> bool:
        """Whether it may move pixels without seeing all the fields that should follow them."""
        return False

    @cached_property
    def takes_turns(self) -> bool:
        return may_keep_state(self.f)

    def run(self, sample: Sample, generator: Generators, kinds: Kinds) -> Sample:
        """The sample after the function. `generator()` makes the sample's own generator."""
        with seeding.seeded(lambda: int(generator().integers(2**63))):
            result = self._call(sample, generator, kinds)
        if not isinstance(result, Mapping):
            raise TypeError(
                f"it must return the sample dict, not {type(result).__name__}; "
                "bf.ops.Apply wraps a function of the image alone"
            )
        return dict(result)

    @abstractmethod
    def _call(self, sample: Sample, generator: Generators, kinds: Kinds) -> Any: ...

    def describe(self) -> str:
        """The function's name and, if it has one, its line."""
        function = inspect.unwrap(getattr(self.f, "func", self.f))
        name = getattr(function, "__name__", type(function).__name__)
        code = getattr(function, "__code__", None)
        return f"{name} ({code.co_filename}:{code.co_firstlineno})" if code else name


def value_of(sample: Sample, field: str) -> Any:
    if field not in sample:
        raise ValueError(f"the sample has no {field!r}, only {list(sample)}")
    return sample[field]


@dataclass(frozen=True)
class Plain(Function):
    """Calls `f(sample)`. A bare function in a list of ops is wrapped in this."""

    def _call(self, sample: Sample, generator: Generators, kinds: Kinds) -> Any:
        return self.f(sample)


@dataclass(frozen=True)
class Random(Function):
    """Calls `f(sample, rng)`, which returns the sample.

    `rng` is a NumPy generator that depends only on the seed and the sample's place in the stream.
    """

    def _call(self, sample: Sample, generator: Generators, kinds: Kinds) -> Any:
        return self.f(sample, generator())


@dataclass(frozen=True)
class Apply(Function):
    """Replaces one field with `f(value)`."""

    field: str = "image"

    def _call(self, sample: Sample, generator: Generators, kinds: Kinds) -> Any:
        if (value := self.f(value_of(sample, self.field))) is None:
            raise TypeError(f"it must return the new {self.field!r}, not None")
        return {**sample, self.field: value}
