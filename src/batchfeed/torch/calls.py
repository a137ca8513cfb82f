"""The calls of transforms that one batch's samples make, gathered and run natively together."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from batchfeed.core.errors import RowFaults
from batchfeed.core.program import Program
from batchfeed.core.types import Array, Sample
from batchfeed.engine import render
from batchfeed.engine.flow import StepInputs, run_stages
from batchfeed.engine.read import Fields
from batchfeed.engine.stages import Stages
from batchfeed.order.schedule import Cursor, Rows
from batchfeed.torch.deferred import Deferred, forward, real
from batchfeed.torch.pictures import DeferredPicture, read_pictures

_WAITING_BYTES = 32 << 20  # of decoded pictures; a batch of large photos must not be held whole

Allocate = Callable[[tuple[int, ...], torch.dtype], torch.Tensor]


class Workshop(NamedTuple):
    """The native back end, and special memory for batches if they need it: shared, or pinned."""

    renderer: render.Renderer
    allocate: Allocate | None


class NeedsPython(Exception):
    """A batch on a thread has come to a step that only the user's own code can do."""


class Recipe(Protocol):
    """A transform's native steps, for calls with one kind of arguments."""

    stages: Stages
    stacks: bool  # whether the pixels of those steps are the results, as arrays or tensors

    def dtype(self, name: str, rendered: np.dtype[Any]) -> np.dtype[Any]: ...

    def finish(self, pixels: Sample) -> Sample:
        """The transform's results, from what the native steps made."""

    def run_as_it_is(self, inputs: Sample) -> Sample: ...


@dataclass(eq=False)
class _Block:
    """The memory of a batch, into whose rows the results are rendered."""

    array: Array
    tensor: torch.Tensor
    used: int = 0
    taken: bool = False


@dataclass(eq=False, slots=True)
class Call:
    """One call of a transform. `number` counts those of its batch, and keys its draws."""

    recipe: Recipe
    inputs: Sample
    number: int
    is_small: bool
    pixels: Sample = field(default_factory=dict)
    places: dict[str, tuple[_Block, int]] = field(default_factory=dict)
    results: Sample | None = None

    @property
    def is_waiting(self) -> bool:
        return self.results is None and not self.pixels

    def finished(self) -> Sample:
        if self.results is None:
            self.results = self.recipe.finish(self.pixels)
        return self.results


class DeferredResult(Deferred):
    """What a transform will return. With no other use, it goes straight into its batch."""

    __slots__ = ("_call", "_calls", "_name")

    def __init__(self, calls: Calls, call: Call, name: str) -> None:
        set_slot = object.__setattr__
        set_slot(self, "_calls", calls)
        set_slot(self, "_call", call)
        set_slot(self, "_name", name)

    def _real(self) -> Any:
        if self._call.is_waiting:
            self._calls.run_alone(self._call)
        return self._call.finished()[self._name]

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        return function(*real(arguments), **real(options or {}))


_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift"
forward(DeferredResult, " ".join(f"{name} r{name} i{name}" for name in _OPERATORS.split()))
forward(DeferredResult, "lt le gt ge neg pos abs invert bool int float len iter reversed")
forward(DeferredResult, "getitem setitem contains")


class _Thread(threading.local):
    calls: Calls | None = None


current = _Thread()


class Calls:
    """A context in which this thread's transforms are deferred.

    Args:
        seed: Of the batch.
        workshop: Runs them.
        size: The rows of the batch, if results are to be rendered into it; else 0.
        on_thread: Whether users' code must not run.
    """

    def __init__(self, seed: int, workshop: Workshop, size: int, on_thread: bool = False) -> None:
        self._seed, self._workshop, self._size, self._on_thread = seed, workshop, size, on_thread
        self._waiting: list[Call] = []
        self._unstacked: list[Call] = []
        self._count = self._bytes = 0
        self._blocks: dict[Any, _Block] = {}
        self._lent: list[weakref.ref[DeferredResult]] = []
        self._torch_seed = torch.default_generator.initial_seed()
        self.used_early: set[Recipe] = set()  # the recipes whose results the data set looks at

    def __enter__(self) -> Calls:
        self._outer, current.calls = current.calls, self
        return self

    def __exit__(self, *error: object) -> None:
        current.calls = self._outer
        self._waiting, self._unstacked, self._blocks = [], [], {}
        for reference in self._lent:  # what a data set has kept must not share a batch's memory
            if (result := reference()) is not None and (call := result._call).places:
                call.pixels = {name: pixels.copy() for name, pixels in call.pixels.items()}
                call.places, call.results = {}, None

    @property
    def was_reseeded(self) -> bool:
        """Whether the data set has seeded PyTorch, as it may to repeat a transform's draws."""
        return torch.default_generator.initial_seed() != self._torch_seed

    def add(self, recipe: Recipe, inputs: Sample, size: int, is_small: bool) -> Call:
        """Note a call, whose decoded inputs take `size` bytes."""
        if self._bytes > _WAITING_BYTES:
            self.run_waiting()
        call = Call(recipe, inputs, self._count, is_small)
        self._waiting.append(call)
        if not recipe.stacks:
            self._unstacked.append(call)
        self._count += 1
        self._bytes += size
        return call

    def lend(self, call: Call, name: str) -> DeferredResult:
        """A result for users' code, which may keep it."""
        result = DeferredResult(self, call, name)
        self._lent.append(weakref.ref(result))
        return result

    def run_alone(self, call: Call) -> None:
        """Planning for one small picture takes longer than the transform itself."""
        self.used_early.add(call.recipe)
        if call.is_small or current.calls is not self:
            call.results = call.recipe.run_as_it_is(call.inputs)
        else:
            self._run([call], into_batch=False)

    def run_waiting(self) -> None:
        groups: dict[Any, list[Call]] = {}
        for call in self._waiting:
            if call.is_waiting:
                image = call.inputs["image"]
                is_file = type(image) is DeferredPicture
                source = (type(image._file), image._exif) if is_file else image.shape[2:]
                groups.setdefault((call.recipe, source), []).append(call)
        self._waiting, self._bytes = [], 0
        for calls in groups.values():
            self._run(calls, into_batch=self._size > 0 and calls[0].recipe.stacks)

    def finish_unstacked(self) -> None:
        """Run the steps that are left in Python, in the order of the calls."""
        for call in self._unstacked:
            call.finished()

    def _run(self, calls: list[Call], into_batch: bool) -> None:
        try:
            program = self._planned(calls)
            for name in calls[0].inputs:
                self._render(program, name, calls, into_batch)
        except (RowFaults, ValueError) as refusal:  # the library may take it, or say why not
            if self._on_thread:
                raise NeedsPython from refusal
            for call in calls:
                call.pixels, call.places = {}, {}
                call.results = call.recipe.run_as_it_is(call.inputs)
        for call in calls:
            call.inputs = {}

    def _planned(self, calls: list[Call]) -> Program:
        renderer, stages, count = self._workshop.renderer, calls[0].recipe.stages, len(calls)
        columns: Any = {name: [call.inputs[name] for call in calls] for name in calls[0].inputs}
        if type(columns["image"][0]) is DeferredPicture:
            columns["image"] = read_pictures(columns["image"], renderer.executor)
        numbers, zeros = np.array([call.number for call in calls]), np.zeros(count, np.int64)
        batch = [slice(0, count)]
        rows = Rows(self._seed, numbers, zeros, numbers, zeros == 0, zeros, [Cursor(0)], batch, {})
        inputs = StepInputs(rows, rows.draws(), renderer)
        return run_stages(stages, Fields(count, columns, stages.kinds), inputs)

    def _render(self, program: Program, name: str, calls: list[Call], into_batch: bool) -> None:
        renderer, recipe, track = self._workshop.renderer, calls[0].recipe, program.tracks.get(name)
        if track is None or not track.is_uniform():
            samples = render.samples(replace(program, names=(name,)), renderer)
            for call, sample in zip(calls, samples, strict=True):
                call.pixels[name] = np.asarray(sample[name], recipe.dtype(name, sample[name].dtype))
            return
        planar, dtype = program.planar(name), recipe.dtype(name, track.dtype(0))
        shape = tuple(track.shapes(planar)[0].tolist())
        block = self._block(recipe, name, shape, dtype) if into_batch else None
        if block is None or block.used + len(calls) > self._size:
            output = renderer.buffers.empty((len(calls), *shape), dtype)
        else:
            output = block.array[block.used : block.used + len(calls)]
            for call in calls:
                call.places[name] = block, block.used
                block.used += 1
        renderer.fill([output], track, planar)
        for call, pixels in zip(calls, output, strict=True):
            call.pixels[name] = pixels

    def _block(self, recipe: Recipe, name: str, shape: tuple[int, ...], dtype: Any) -> _Block:
        if (key := (recipe, name, shape, dtype)) not in self._blocks:
            shape, (renderer, allocate) = (self._size, *shape), self._workshop
            if allocate is None:
                tensor = torch.from_numpy(array := renderer.buffers.empty(shape, dtype))
            else:
                tensor = allocate(shape, torch.from_numpy(np.empty(0, dtype)).dtype)
                array = tensor.numpy()
            self._blocks[key] = _Block(array, tensor)
        return self._blocks[key]


def stacked(results: Any) -> torch.Tensor | None:
    """The batch that these results were rendered into, if they are its rows in order."""
    first = results[0]
    block, _ = first._call.places.get(first._name, (None, 0))
    if block is None or block.taken or len(results) != len(block.array):
        return None
    for row, result in enumerate(results):
        if type(result) is not DeferredResult or result._call.results is not None:
            return None
        if result._call.places.get(result._name) != (block, row):
            return None
    block.taken = True
    return block.tensor
