"""A copy of a data set whose transforms are deferred. The user's own objects stay as they are.

Only what lies between the data set and a transform is copied, and that shallowly.
"""

from __future__ import annotations

import copy
import dis
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset, TensorDataset

from batchfeed.ops.conversion import Form, family_of
from batchfeed.torch import readers
from batchfeed.torch.epoch import seed_of
from batchfeed.torch.transforms import DeferringTransform, Permit

_DEPTH = 8
_FEW = 64  # a longer list or dict holds samples, and is not searched for transforms
_ENTRIES = ("__getitem__", "__getitems__", "__iter__", "__call__")
_SEEDING = {"seed", "manual_seed", "set_rng_state", "fork_rng", "setstate", "set_state"}
_SEEDING |= {"set_random_seed", "set_random_state"}


class _Twin(NamedTuple):
    """A user's object and our shallow copy of it, in which some attributes are replaced."""

    original: Any
    copy: Any
    stand_ins: dict[str, tuple[Any, Any]]  # the attribute, and what replaces it


class DatasetCopy:
    """A copy of a data set, which the loader reads in its place so that transforms run natively.

    Args:
        dataset: The user's data set.
        few_rows: Whether batches are so small that tiny images are quicker in Python.

    Attributes:
        dataset: The copy, or the original if nothing in it can run natively.
        python_code: Why reading it runs the user's code, or None if it does not.
        may_draw: Whether reading it may use random numbers.
        notes: For `explain()`.
    """

    def __init__(self, dataset: Any, few_rows: bool) -> None:
        self._few_rows = few_rows
        self.python_code: str | None = None
        self.may_draw = False
        self.notes: list[str] = []
        self._twins: list[_Twin] = []
        self._seen: dict[int, tuple[Any, Any]] = {}
        self._own_generators: list[tuple[Any, Any]] = []  # Albumentations', and the user's seed
        self._memo: dict[int, Any] = {}  # of deepcopy, so that shared steps stay shared
        self._deferring: list[DeferringTransform] = []
        self._permit = Permit()
        self._is_stream = isinstance(dataset, IterableDataset)
        self.dataset = self._read(dataset)
        seeds = [seed for _, seed in self._own_generators if seed is not None]
        if len(set(seeds)) < len(seeds):
            self.notes.append("Python   all transforms: some have one seed, so as to draw alike")
            self._permit.given = False

    @contextmanager
    def in_step(self, seed: int) -> Iterator[None]:
        """For one batch, keep the copies' attributes in step with those of the originals.

        The copies start with the originals' values. What they assign, such as a file, goes back.
        """
        for deferring in self._deferring if self._permit.suspended else ():
            deferring._convert_anew()
        self._permit.suspended = False
        for number, (transform, own) in enumerate(self._own_generators):
            transform.set_random_seed(seed_of(seed, -1 - number if own is None else own) >> 32)
        given = []
        for original, twin, stand_ins in self._twins:
            given.append(values := dict(vars(original)))
            values |= {n: new for n, (old, new) in stand_ins.items() if values.get(n) is old}
            object.__setattr__(twin, "__dict__", dict(values))
        try:
            yield
        finally:
            for (original, twin, _), values in zip(self._twins, given, strict=True):
                for name, value in vars(twin).items():
                    if name not in values or values[name] is not value:
                        is_ours = type(value) is DeferringTransform
                        vars(original)[name] = value._transform if is_ours else value

    def _read(self, dataset: Any) -> Any:
        """The replacement for the outermost data set, or for one in a Subset or ConcatDataset."""
        kind = type(dataset)
        if kind in (Subset, ConcatDataset):
            parts = [dataset.dataset] if kind is Subset else dataset.datasets
            new = [self._read(part) for part in parts]
            if all(map(operator.is_, parts, new)):
                return dataset
            twin = copy.copy(dataset)
            vars(twin).update({"dataset": new[0]} if kind is Subset else {"datasets": new})
            return twin
        self.may_draw |= kind not in (TensorDataset, torch.Tensor, list, tuple, range)
        if self._few_rows and readers.tiny_images_of(dataset):
            self.python_code = "a batch of so few tiny images is made sooner than it is planned"
            self.notes.append(f"Python   all of {kind.__name__}: {self.python_code}")
            return dataset
        start = len(self.notes)
        reader = self._reader(dataset)
        method = "__iter__" if self._is_stream else "__getitem__"
        how = "natively" if reader else f"by its own {method}"
        if reader is None:
            self.python_code = f"{kind.__name__} is read in Python"
            reader = self._object(dataset, kind.__name__, _DEPTH)
        self.notes.insert(start, f"read     {kind.__name__}, {how}")
        return reader

    def _reader(self, dataset: Any) -> Any:
        name = type(dataset).__name__
        if (function := readers.hugging_face_transform(dataset)) is not None:
            if (new := self._visit(function, f"{name}'s transform", _DEPTH)) is function:
                return None
            self.python_code = "the data set's transform is a function"
            return readers.HuggingFaceRows(dataset, new)
        from_files = readers.image_files_of(dataset)
        load = from_files or readers.tiny_images_of(dataset)
        if load is None or not _is_transform(dataset.transform):
            return None
        transform = DeferringTransform(dataset.transform, self._few_rows, self._permit)
        steps = transform._steps_for(Form())
        # Decoding is a gain; a few steps on tiny images are none.
        if not steps.conversion.count or not (steps.is_whole or from_files):
            return None
        self._note(f"{name}.transform", transform._explain(steps))
        if not steps.stacks:
            self.python_code = "not all of the transform is native"
        if dataset.target_transform is not None:
            self.python_code = "target_transform is Python code"
        return readers.Labelled(load, transform._defer, dataset.target_transform, len(dataset))

    def _note(self, path: str, lines: Any) -> None:
        self.notes += [f"convert  {path}:", *(f"           {line}" for line in lines)]

    def _visit(self, value: Any, path: str, depth: int) -> Any:
        """`value`, or a stand-in for it if it is a transform or holds one."""
        if depth <= 0:
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, value
            self._seen[id(value)] = value, self._stand_in(value, path, depth - 1)
        return self._seen[id(value)][1]

    def _stand_in(self, value: Any, path: str, depth: int) -> Any:
        kind = type(value)
        if kind in (list, tuple, dict):
            return self._container(value, path, depth)
        if issubclass(kind, Dataset):
            return self._object(value, path, depth)
        if not callable(value) or issubclass(kind, type):
            return value
        if _is_transform(value):
            return self._transform(value, path)
        if readers.is_pillow_loader(value):
            return value if self._is_stream else partial(readers.deferred_file, value)
        if kind is FunctionType:
            return self._function(value, path, depth)
        if kind is MethodType:
            if id(value.__self__) in self._seen or _reseeds(value.__func__, type(value.__self__)):
                return value
            owner = self._object(value.__self__, path, min(depth, 2))
            return value if owner is value.__self__ else MethodType(value.__func__, owner)
        if kind is partial and not _reseeds(value.func, None):
            parts = (value.func, value.args, value.keywords)
            new = self._container(parts, path, depth)
            return value if new is parts else partial(new[0], *new[1], **new[2])
        return value if issubclass(kind, torch.nn.Module) else self._object(value, path, depth)

    def _transform(self, transform: Any, path: str) -> Any:
        if family_of(transform) == "albumentations" and hasattr(transform, "set_random_seed"):
            seed, transform = getattr(transform, "seed", None), copy.deepcopy(transform, self._memo)
            self._own_generators.append((transform, seed))
        deferring = DeferringTransform(transform, self._few_rows, self._permit)
        steps = deferring._likeliest()
        self._note(path, deferring._explain(steps))
        self._deferring.append(deferring)
        return deferring if steps.conversion.count else transform

    def _container(self, values: Any, path: str, depth: int) -> Any:
        is_dict = type(values) is dict
        if len(values) > _FEW and (is_dict or not issubclass(type(values[0]), Dataset)):
            return values
        old = values if is_dict else dict(enumerate(values))
        new = {key: self._visit(value, f"{path}[{key!r}]", depth) for key, value in old.items()}
        if all(map(operator.is_, old.values(), new.values())):
            return values
        return new if is_dict else type(values)(new.values())

    def _changed(self, values: Any, path: str, depth: int) -> dict[str, tuple[Any, Any]]:
        pairs = {n: (old, self._visit(old, f"{path}.{n}", depth)) for n, old in [*values.items()]}
        return {name: (old, new) for name, (old, new) in pairs.items() if new is not old}

    def _object(self, value: Any, path: str, depth: int) -> Any:
        kind = type(value)
        if reason := _why_not_copied(value):
            if issubclass(kind, Dataset):
                self.notes.append(f"Python   all that {path} calls: {reason}")
            return value
        self._seen[id(value)] = value, value
        changed = self._changed(vars(value), path, depth)
        if all(readers.is_pillow_loader(old) for old, _ in changed.values()):
            return value
        if any(readers.is_pillow_loader(old) for old, _ in changed.values()):
            self.notes.append(
                f"decode   {path}'s files natively, if they go straight to a transform"
            )
        self._twins.append(_Twin(value, object.__new__(kind), changed))
        return self._twins[-1].copy

    def _function(self, function: FunctionType, path: str, depth: int) -> Any:
        """A copy of a function, with stand-ins for the transforms among its globals and closure."""
        codes = list(_codes(function.__code__))
        writes = any(i.opname == "STORE_GLOBAL" for c in codes for i in dis.get_instructions(c))
        if writes or _reseeds(function, None):
            return function
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        names = {name for code in codes for name in code.co_names} & function.__globals__.keys()
        found = {name: function.__globals__[name] for name in sorted(names)}
        found |= {name: cell.cell_contents for name, cell in cells.items() if cell != CellType()}
        changed = {
            name: new for name, (_, new) in self._changed(found, path, min(depth, 2)).items()
        }
        if not changed:
            return function
        twin = FunctionType(
            function.__code__,
            function.__globals__ | {n: new for n, new in changed.items() if n not in cells},
            function.__name__,
            function.__defaults__,
            tuple(CellType(changed[n]) if n in changed else cell for n, cell in cells.items()),
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin


def _is_transform(value: Any) -> bool:
    return family_of(value) is not None or type(value) is torch.nn.Sequential


def _why_not_copied(value: Any) -> str | None:
    kind = type(value)
    builds_on_c = any(not base.__flags__ & 1 << 9 for base in kind.__mro__[:-1])  # no heap type
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    if builds_on_c or has_slots or not hasattr(value, "__dict__") or hasattr(kind, "__del__"):
        return "it cannot be copied safely, as it has __del__, __slots__ or a built-in base"
    methods = [vars(base).get(name) for base in kind.__mro__ for name in _ENTRIES]
    if any(_reseeds(method, kind) for method in methods):
        return "it sets random generators itself, so its transforms may have to repeat their draws"
    return None


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _reseeds(function: Any, kind: type | None, depth: int = 3) -> bool:
    """Whether a function names a way to set a generator, or calls another that does."""
    if type(function) is not FunctionType:
        return False
    names = {name for code in _codes(function.__code__) for name in code.co_names}
    called = [getattr(kind, name, function.__globals__.get(name)) for name in names if depth]
    return bool(names & _SEEDING) or any(_reseeds(other, kind, depth - 1) for other in called)
