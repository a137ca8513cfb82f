"""The calls of transforms that one batch's samples make, gathered and run natively together."""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from batchfeed.core.errors import RowFaults
from batchfeed.core.program import Program
from batchfeed.core.types import Array, Sample
from batchfeed.engine import render
from batchfeed.engine.flow import StepInputs, run_stages
from batchfeed.engine.read import Fields
from batchfeed.engine.stages import Stages
from batchfeed.ops.conversion import Call, Conversion, Form
from batchfeed.ops.conversion.table import name_of
from batchfeed.order.schedule import Cursor, Rows
from batchfeed.torch.deferred import Deferred, forward, real
from batchfeed.torch.pictures import DeferredPicture, read_pictures

_WAITING_BYTES = 6 << 20  # of decoded pictures; a batch of large photos must not be held whole
_RESAMPLES = re.compile("Resize|MaxSize")

# Gives an array for a batch's pixels, and the tensor that the batch is to hold.
Allocate = Callable[[tuple[int, ...], "np.dtype[Any]"], tuple[Array, Any]]


class Rendering(NamedTuple):
    """The native renderer, and an allocator of shared or pinned memory if batches need that."""

    renderer: render.Renderer
    allocate: Allocate | None


class NeedsPython(Exception):
    """A batch cannot be made natively, so the user's own data set must make it."""


class NativeSteps:
    """A transform's steps for one form of input, up to the first that is not native.

    Going back and forth between Python and the native steps would cost what it gains.

    Attributes:
        is_whole: Whether all steps are native.
        stacks: Whether the pixels that they make are the result, as an array or a tensor.
    """

    def __init__(self, transform: Any, given: Form) -> None:
        whole = Conversion.of(transform, given)
        count = next((n for n, step in enumerate(whole.steps) if step.reason), len(whole.steps))
        self.is_whole = count == len(whole.steps)
        form = whole.form if self.is_whole else whole.steps[count].given or given
        self.conversion = replace(whole, count=count, form=form)
        self.stages = Stages.of(self.conversion.ops if count else [], None, Call.kinds)
        self.stacks = self.is_whole and form.type != "pillow"
        self.resamples = any(_RESAMPLES.search(name_of(s.transform)) for s in whole.steps[:count])

    def dtype(self, name: str, rendered: np.dtype[Any]) -> np.dtype[Any]:
        is_long = name != "image" and self.conversion.form.long_masks
        return np.dtype(np.int64) if is_long else rendered

    def finish(self, pixels: Sample) -> Any:
        """The transform's result for a call whose only argument was the image."""
        image = self.conversion.form.wrap(pixels["image"])
        return image if self.is_whole else self.conversion.rest(image)

    def run_as_it_is(self, image: Any) -> Any:
        """Run the user's own transform on a deferred file or on pixels, as a Pillow image."""
        is_file = type(image) is DeferredPicture
        return self.conversion.transform(image._real() if is_file else Form().wrap(image))


@dataclass(eq=False)
class _Block:
    """The memory of a batch, into whose rows the results are rendered."""

    array: Array
    tensor: Any
    used: int = 0
    taken: bool = False


@dataclass(eq=False, slots=True)
class Pending:
    """One recorded call of a transform, and its result once it has run.

    Attributes:
        steps: Its native steps.
        inputs: The fields that the steps run on. Emptied once they have run.
        call: Its arguments; None if the only one was a Pillow image's file or pixels.
        as_it_is: Calls the user's own transform instead, in Python.
        is_small: Whether that is quicker than planning for this image alone.
        number: Its place among the calls of its batch, which seeds its draws.
    """

    steps: NativeSteps
    inputs: Sample
    call: Call | None = None
    as_it_is: Callable[[], Any] | None = None
    is_small: bool = False
    number: int = 0
    pixels: Sample = field(default_factory=dict)
    places: dict[str, tuple[_Block, int]] = field(default_factory=dict)
    outcome: list[Any] = field(default_factory=list)  # the result, once there is one

    def run_as_it_is(self) -> None:
        run = self.as_it_is or partial(self.steps.run_as_it_is, self.inputs["image"])
        self.outcome, self.places = [run()], {}
        self.inputs, self.call, self.as_it_is = {}, None, None

    def rendered(self) -> None:
        """Let go of the inputs, and run the steps that are left in Python."""
        if self.call is not None:
            self.outcome = [self.call.result(self.steps.conversion, self.pixels)]
        elif not self.steps.stacks:
            self.result()
        self.inputs, self.call, self.as_it_is = {}, None, None

    def result(self) -> Any:
        self.outcome = self.outcome or [self.steps.finish(self.pixels)]
        return self.outcome[0]


class DeferredResult(Deferred):
    """A placeholder for a transform's tensor. Left untouched, it is rendered into its batch.

    Args:
        calls: All recorded calls of the batch.
        pending: The call that gives this tensor.
        name: The field that it is made of.
        key: Its key or index in the call's result, or None if it is the whole result.
    """

    __slots__ = ("_calls", "_key", "_name", "_pending", "_value")
    _value: Any

    def __init__(self, calls: Calls, pending: Pending, name: str, key: Any = None) -> None:
        set_slot = object.__setattr__  # it is quicker
        set_slot(self, "_calls", calls)
        set_slot(self, "_pending", pending)
        set_slot(self, "_name", name)
        set_slot(self, "_key", key)
        set_slot(self, "_value", None)

    def _real(self) -> Any:
        if self._value is None:
            if self._pending.inputs:
                self._calls.run_alone(self._pending)
            result = self._pending.result()
            self._value = result if self._key is None else result[self._key]
        return self._value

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
    """Records the calls of transforms on this thread, in a `with` block, and runs them together.

    Args:
        seed: The batch's seed.
        rendering: The renderer and memory to run the calls with.
        size: The rows of the batch, if results are to be rendered into it; else 0.
        on_thread: Whether this is a worker thread, where users' code must not run.
    """

    def __init__(self, seed: int, rendering: Rendering, size: int, on_thread: bool = False) -> None:
        self._seed, self._rendering, self._size, self._on_thread = seed, rendering, size, on_thread
        self._waiting: list[Pending] = []
        self._count = self._bytes = 0
        self._blocks: dict[Any, _Block] = {}
        self._lent: list[weakref.ref[DeferredResult]] = []
        self._torch_seed = torch.default_generator.initial_seed()
        self.used_early: set[NativeSteps] = set()  # those whose results the data set looks at

    def __enter__(self) -> Calls:
        self._outer, current.calls = current.calls, self
        return self

    def __exit__(self, *error: object) -> None:
        current.calls = self._outer
        self._waiting, self._blocks = [], {}
        for reference in self._lent:  # what a data set has kept must not share a batch's memory
            if (result := reference()) is not None and result._name in result._pending.places:
                result._value = result._real().clone()
                result._pending = Pending(result._pending.steps, {})

    @property
    def was_reseeded(self) -> bool:
        """Whether the data set has seeded PyTorch, as it may to repeat a transform's draws."""
        return bool(torch.default_generator.initial_seed() != self._torch_seed)

    def add(self, pending: Pending, size: int = 0) -> Pending:
        """Note a call, whose decoded inputs take `size` bytes."""
        if self._bytes > _WAITING_BYTES:
            self.run_waiting()
        pending.number = self._count
        self._waiting.append(pending)
        self._count += 1
        self._bytes += size
        return pending

    def lend(self, pending: Pending, name: str, key: Any = None) -> DeferredResult:
        """A placeholder to return to users' code, which may keep it beyond this batch."""
        result = DeferredResult(self, pending, name, key)
        self._lent.append(weakref.ref(result))
        return result

    def run_alone(self, pending: Pending) -> None:
        self.used_early.add(pending.steps)
        if pending.is_small or current.calls is not self:
            pending.run_as_it_is()
        else:
            self._run([pending], into_batch=False)

    def run_waiting(self) -> None:
        groups: dict[Any, list[Pending]] = {}
        for pending in self._waiting:
            if inputs := pending.inputs:
                if type(image := inputs["image"]) is DeferredPicture:
                    form: Any = type(image._file), image._exif
                else:
                    form = tuple((name, v.shape[2:], v.dtype) for name, v in inputs.items())
                groups.setdefault((pending.steps, form), []).append(pending)
        self._waiting, self._bytes = [], 0
        for group in groups.values():
            self._run(group, into_batch=self._size > 0 and group[0].steps.stacks)

    def _run(self, group: list[Pending], into_batch: bool) -> None:
        try:
            program = self._planned(group)
            for name in program.names:
                self._render(program, name, group, into_batch)
        except (RowFaults, ValueError) as refusal:  # the library may take it, or say why not
            if self._on_thread:
                raise NeedsPython from refusal
            finish = Pending.run_as_it_is
        else:
            finish = Pending.rendered
        for pending in group:
            finish(pending)

    def _planned(self, group: list[Pending]) -> Program:
        renderer, stages, count = self._rendering.renderer, group[0].steps.stages, len(group)
        columns: Any = {name: [each.inputs[name] for each in group] for name in group[0].inputs}
        if type(columns["image"][0]) is DeferredPicture:
            columns["image"] = read_pictures(columns["image"], renderer.executor)
        numbers, zeros = np.array([each.number for each in group]), np.zeros(count, np.int64)
        batch = [slice(0, count)]
        rows = Rows(self._seed, numbers, zeros, numbers, zeros == 0, zeros, [Cursor(0)], batch, {})
        inputs = StepInputs(rows, rows.draws(), renderer)
        return run_stages(stages, Fields(count, columns, stages.kinds), inputs)

    def _render(self, program: Program, name: str, group: list[Pending], into_batch: bool) -> None:
        renderer, steps, track = self._rendering.renderer, group[0].steps, program.tracks.get(name)
        if track is None or track.kind.per_box or not track.is_uniform():
            samples = render.samples(replace(program, names=(name,)), renderer)
            for pending, sample in zip(group, samples, strict=True):
                pending.pixels[name] = sample[name]
            return
        planar, dtype = program.planar(name), steps.dtype(name, track.dtype(0))
        shape = tuple(track.shapes(planar)[0].tolist())
        # A mask's channels, if it has any, are put in their place later.
        is_final = into_batch and (name == "image" or track.flat)
        block = self._block(steps, name, shape, dtype) if is_final else None
        if block is None or block.used + len(group) > self._size:
            output = renderer.buffers.empty((len(group), *shape), dtype)
        else:
            output = block.array[block.used : block.used + len(group)]
            for pending in group:
                pending.places[name] = block, block.used
                block.used += 1
        renderer.fill([output], track, planar)
        for pending, pixels in zip(group, output, strict=True):
            pending.pixels[name] = pixels

    def _block(self, steps: NativeSteps, name: str, shape: tuple[int, ...], dtype: Any) -> _Block:
        if (key := (steps, name, shape, dtype)) not in self._blocks:
            shape, (renderer, allocate) = (self._size, *shape), self._rendering
            if allocate is None:
                tensor = torch.from_numpy(array := renderer.buffers.empty(shape, dtype))
            else:
                array, tensor = allocate(shape, dtype)
            self._blocks[key] = _Block(array, tensor)
        return self._blocks[key]


def stacked(results: Any) -> Any:
    """The batch that these results were rendered into, if they are its rows in order; else None."""
    first = results[0]
    block, _ = first._pending.places.get(first._name, (None, 0))
    if block is None or block.taken or len(results) != len(block.array):
        return None
    for row, result in enumerate(results):
        if type(result) is not DeferredResult or result._value is not None:
            return None
        if result._pending.places.get(result._name) != (block, row):
            return None
    block.taken = True
    return block.tensor
