"""Makes users' code that draws from global random generators reproducible, also on threads.

Seeding the global generators before each sample would not do: they are shared by all worker
threads and by the training loop. So inside `with seeded(...)`, and on that thread alone, draws go
to private generators. Everywhere else they reach the global ones as usual.

- The functions of `random` and `numpy.random` are replaced by ones that look for such a block.
- PyTorch's functions are handed a generator, through its `TorchFunctionMode`.
- Albumentations keeps generators on each transform, and those attributes are overridden.
"""

from __future__ import annotations

import functools
import random
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np


class _ThreadSeeding(threading.local):
    block: seeded | None = None
    # Making a RandomState costs far more than seeding one, so finished blocks leave theirs here.
    spare: np.random.RandomState | None = None


_thread = _ThreadSeeding()
_installing = threading.RLock()


class seeded:
    """A context in which this thread's draws from global generators depend only on `seed`.

    Args:
        seed: A number below 2**64, or a function that gives one. It is called at the first draw.
    """

    def __init__(self, seed: int | Callable[[], int]) -> None:
        self._seed = seed
        self._generators: dict[str, Any] = {}

    def __enter__(self) -> None:
        install()
        self._outer, _thread.block = _thread.block, self
        self._mode = _torch_mode()() if "torch" in sys.modules else None
        if self._mode is not None:
            self._mode.__enter__()

    def __exit__(self, *error: object) -> None:
        if self._mode is not None:
            self._mode.__exit__(*error)
        _thread.block = self._outer
        if "numpy.random" in self._generators:
            _thread.spare = self._generators.pop("numpy.random")

    def generator(self, library: str) -> Any:
        """The block's own generator for one library."""
        if library not in self._generators:
            self._seed = self._seed() if callable(self._seed) else self._seed
            self._generators[library] = _new_generator(library, self._seed)
        return self._generators[library]


def _new_generator(library: str, seed: int) -> Any:
    if library == "random":
        return random.Random(seed)
    if library == "torch":
        return sys.modules["torch"].Generator().manual_seed(seed)
    if library == "numpy.random":
        state, _thread.spare = _thread.spare or np.random.RandomState(), None
        state.seed([*divmod(seed, 2**32), 1])  # without the 1 it could repeat Python's stream
        return state
    return np.random.default_rng(seed)


def install() -> None:
    """Redirect the imported libraries' random functions. Call it before pickling user code."""
    for name, prepare in _LIBRARIES.items():  # this runs for each sample
        if name in sys.modules and name not in _prepared:
            module = import_module(name)  # it may wait for another thread, so not under the lock
            with _installing:
                if name not in _prepared:
                    prepare(module)
                    _prepared.add(name)


class _Redirected:
    """Replaces a function such as `random.random`, to use a `seeded` block's own generator."""

    def __init__(self, function: Any, library: str, name: str, method: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._library, self._name, self._method = function, library, name, method

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if (block := _thread.block) is None:
            return self._function(*arguments, **options)
        return self._method(block.generator(self._library), *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    # Numba and torch.compile look these functions up in tables.
    def __eq__(self, other: object) -> bool:
        return bool(self._function == getattr(other, "_function", other))

    def __hash__(self) -> int:
        return hash(self._function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._library, self._name)


def _find(library: str, name: str) -> Any:
    module = import_module(library)
    install()
    return getattr(module, name)


def _redirect(methods: dict[str, dict[str, Callable[..., Any]]]) -> None:
    """Replace functions, also where `from module import name` has copied them.

    Args:
        methods: For each module and name, what is called with the private generator instead.
    """
    replacements = {}
    for library, names in methods.items():
        for name, method in names.items():
            function = getattr(import_module(library), name)
            replacements[id(function)] = _Redirected(function, library, name, method)
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            namespace = object.__getattribute__(module, "__dict__")  # wakes no lazy module
            for name, value in list(namespace.items()):
                if id(value) in replacements:
                    namespace[name] = replacements[id(value)]


def _prepare_random(module: Any) -> None:
    def methods(names: list[str], kind: type) -> dict[str, Any]:
        return {name: getattr(kind, name) for name in names if hasattr(kind, name)}

    numpy = methods(np.random.__all__, np.random.RandomState)
    numpy["ranf"] = numpy["sample"] = numpy["random_sample"]
    _redirect({"random": methods(module.__all__, module.Random), "numpy.random": numpy})


def _prepare_torch(torch: Any) -> None:
    """Redirect `manual_seed` and its kin, which give an image and its mask the same draws."""
    methods = {
        "manual_seed": lambda generator, seed: generator.manual_seed(int(seed)),
        "initial_seed": torch.Generator.initial_seed,
        "get_rng_state": torch.Generator.get_state,
        "set_rng_state": torch.Generator.set_state,
    }
    _redirect({"torch": methods})


def _prepare_albumentations(module: Any) -> None:
    def override(name: str, library: str) -> property:
        def get(transform: Any) -> Any:
            if _thread.block is not None:
                return _thread.block.generator(library)
            if name not in vars(transform):
                raise AttributeError(name)
            return vars(transform)[name]

        return property(get, lambda transform, value: vars(transform).update({name: value}))

    for base in (module.BasicTransform, module.BaseCompose):
        for name, library in (("py_random", "random"), ("random_generator", "albumentations")):
            if not hasattr(base, name):
                setattr(base, name, override(name, library))


_LIBRARIES = {
    "random": _prepare_random,
    "torch": _prepare_torch,
    "albumentations": _prepare_albumentations,
}
_prepared: set[str] = set()


@functools.cache
def _torch_mode() -> Any:
    """The class of a mode that hands the block's generator to each function that draws."""
    torch = sys.modules["torch"]
    functions = "rand randn randint randperm multinomial normal bernoulli poisson binomial"
    methods = "uniform_ normal_ random_ bernoulli_ exponential_ log_normal_ geometric_ cauchy_"
    draws = {getattr(torch, name) for name in functions.split()}
    draws |= {getattr(torch.Tensor, n) for n in (*methods.split(), "bernoulli", "multinomial")}
    # torch.distributions draws through these two, and nothing else names them.
    draws |= {getattr(torch, name, None) for name in ("_standard_gamma", "_sample_dirichlet")}
    fills = {
        torch.rand_like: "uniform_",
        torch.randn_like: "normal_",
        torch.randint_like: "random_",
    }

    class PrivateGenerator(torch.overrides.TorchFunctionMode):  # type: ignore[misc,name-defined]
        def __torch_function__(
            self, function: Any, types: Any, arguments: Any = (), options: Any = None
        ) -> Any:
            options = options or {}
            if (function in draws or function in fills) and _uses_global(arguments, options):
                assert _thread.block is not None
                options = {name: value for name, value in options.items() if name != "generator"}
                generator = _thread.block.generator("torch")
                if function in draws:
                    return function(*arguments, **options, generator=generator)
                like, *bounds = arguments
                bounds += [options.pop(name) for name in ("low", "high") if name in options]
                fill = getattr(torch.empty_like(like, **options), fills[function])
                return fill(*bounds, generator=generator)
            return function(*arguments, **options)

    return PrivateGenerator


def _uses_global(arguments: Any, options: dict[str, Any]) -> bool:
    """Whether a call of PyTorch would draw from the CPU's global generator."""
    device = options.get("device") or getattr(next(iter(arguments), None), "device", "cpu")
    return options.get("generator") is None and str(device).startswith("cpu")
