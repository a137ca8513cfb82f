"""The random generators that users' samplers and data sets draw from."""

from __future__ import annotations

import base64
import random
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import Sampler

States = dict[str, Any]  # JSON values, by the generators' names

_numpy_random: Any = np.random  # its stubs lack the documented `set_bit_generator`
_GLOBAL = {"torch": torch.default_generator, "random": random, "numpy": np.random}
_INTEGERS = (int, np.integer)
_GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)


def seed_globals(seed: int) -> None:
    """Seed the generators of Python, NumPy and PyTorch's CPU."""
    random.seed(seed)
    np.random.seed(seed >> 32)  # noqa: NPY002
    torch.default_generator.manual_seed(seed ^ 0x5BD1E995)  # or it could repeat NumPy's stream


class _Spare(threading.local):
    def __init__(self) -> None:
        self.generators: list[np.random.MT19937] = []


_spare = _Spare()


class SeededGlobals:
    """A context that seeds the global generators, and afterwards gives them back their states."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def __enter__(self) -> None:
        # NumPy's is exchanged, as saving and restoring its state takes ten times as long.
        self._numpy = _numpy_random.get_bit_generator()
        self._own = _spare.generators.pop() if _spare.generators else np.random.MT19937()
        _numpy_random.set_bit_generator(self._own)
        self._python, self._torch = random.getstate(), torch.default_generator.get_state()
        seed_globals(self._seed)

    def __exit__(self, *error: object) -> None:
        _numpy_random.set_bit_generator(self._numpy)
        _spare.generators.append(self._own)
        random.setstate(self._python)
        torch.default_generator.set_state(self._torch)


def index_sampler(loader: Any) -> Any:
    """The sampler whose items are a loader's batches: its `batch_sampler`, or else `sampler`."""
    return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


class OrderState:
    """Gets and sets all that decides a loader's order: random generators and samplers' epochs."""

    def __init__(self, loader: Any) -> None:
        self._generator = loader.generator
        self._samplers = dict(_samplers("sampler", index_sampler(loader), 6))

    def _generators(self) -> Iterator[tuple[str, Any]]:
        yield from _GLOBAL.items()
        if self._generator is not None:
            yield "generator", self._generator
        for path, sampler in self._samplers.items():
            for name, value in vars(sampler).items():
                if isinstance(value, _GENERATORS) and value is not self._generator:
                    yield f"{path}.{name}", value

    def epochs(self) -> dict[str, int]:
        """What `set_epoch` has told each sampler."""
        return {
            path: int(sampler.epoch)
            for path, sampler in self._samplers.items()
            if hasattr(sampler, "set_epoch") and isinstance(vars(sampler).get("epoch"), _INTEGERS)
        }

    def get(self) -> States:
        return {
            name: _state_of(generator) for name, generator in self._generators()
        } | self.epochs()

    def set(self, states: Mapping[str, Any]) -> None:
        for path in self.epochs().keys() & states.keys():
            self._samplers[path].set_epoch(states[path])
        for name, generator in self._generators():
            if name in states:
                _set_state(generator, states[name])


def split_globals(states: Mapping[str, Any]) -> tuple[States, States]:
    """Split saved states in two: those of the global generators, and all others."""
    shared = {name: state for name, state in states.items() if name in _GLOBAL}
    return shared, {name: state for name, state in states.items() if name not in _GLOBAL}


def _samplers(path: str, sampler: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """A sampler and those that it wraps."""
    if depth and hasattr(sampler, "__dict__") and not isinstance(sampler, torch.Tensor):
        yield path, sampler
        for name, value in vars(sampler).items():
            if isinstance(value, Sampler) or name.endswith("sampler"):
                yield from _samplers(f"{path}.{name}", value, depth - 1)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return _encoded(generator.get_state().numpy())
    if isinstance(generator, np.random.Generator):
        return _encoded(generator.bit_generator.state)
    if hasattr(generator, "get_state"):
        return _encoded(generator.get_state(legacy=False))
    version, words, gauss = generator.getstate()
    return [version, _encoded(np.array(words, np.uint32)), gauss]


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.from_numpy(_decoded(state)))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = _decoded(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(_decoded(state))
    else:
        generator.setstate((state[0], tuple(_decoded(state[1]).tolist()), state[2]))


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.dtype.str, base64.b64encode(value.tobytes()).decode()]
    return {k: _encoded(v) for k, v in value.items()} if isinstance(value, dict) else value


def _decoded(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return np.frombuffer(base64.b64decode(value[1]), value[0]).copy()
    return {k: _decoded(v) for k, v in value.items()} if isinstance(value, Mapping) else value
