"""Calling models, each on a thread of its own."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from itertools import chain, cycle
from typing import Any

import numpy as np

from batchfeed.core.tensors import is_torch
from batchfeed.core.threads import ThreadPool

Model = Callable[[Any], Any]


def checked_models(models: Any) -> list[Model]:
    torch = sys.modules.get("torch")
    several = (list, tuple, *([torch.nn.ModuleList] if torch else []))
    found = list(models) if isinstance(models, several) else [models]
    if not found:
        raise ValueError("models is empty")
    for model in found:
        if not callable(model):
            raise TypeError(f"a model is a function of a batch of images, not {model!r}")
    return found


@contextmanager
def evaluating(models: list[Model]) -> Iterator[None]:
    """Keeps PyTorch modules in evaluation mode for a while.

    One that is in that mode already keeps any layers that were set to train, as for MC dropout.
    """
    module = getattr(sys.modules.get("torch.nn"), "Module", ())
    training = [model for model in models if isinstance(model, module) and model.training]
    modes = [(layer, layer.training) for model in training for layer in model.modules()]
    for model in training:
        model.eval()
    try:
        yield
    finally:
        for layer, mode in modes:  # parents come first, and set their children too
            layer.train(mode)


class ModelThreads:
    """Runs each model's calls in turn. Once one has failed, no later call begins."""

    def __init__(self, models: list[Model]) -> None:
        self._models = models
        self._threads = [ThreadPool("batchfeed-model", 1) for _ in models]
        self._turns = cycle(range(len(models)))
        self._failed: list[int] = []  # steps

    def submit(self, step: int, views: list[Any]) -> Future[Any]:
        """Give the views of a batch to the model whose turn it is."""
        turn = next(self._turns)
        return self._threads[turn].submit(self._run, self._models[turn], step, views)

    def _run(self, model: Model, step: int, views: list[Any]) -> Any:
        if step > min(self._failed, default=step):
            return None  # nobody asks, because the failure comes first
        try:
            return [_call(model, images) for images in views]
        except BaseException:
            self._failed.append(step)
            raise

    def close(self) -> None:
        """Waits for the calls that are running, since nothing can interrupt them."""
        self._failed.append(-1)
        for thread in self._threads:
            thread.close()


def _call(model: Model, images: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.nn.Module):
        weight = next(chain(model.parameters(), model.buffers()), None)

        def moved(array: Any) -> Any:
            return torch.as_tensor(array, device=None if weight is None else weight.device)

        images = map_arrays(moved, images)
    # PyTorch's mode belongs to the thread, so the caller's own no_grad would not reach here.
    with nullcontext() if torch is None else torch.no_grad():
        return map_arrays(_kept, model(images))


def _kept(array: Any) -> Any:
    """A copy in main memory: a model may write its next result into the same buffer."""
    return array.detach().to("cpu", copy=True) if is_torch(array) else np.array(array)


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: map_arrays(function, part) for name, part in value.items()}
    if isinstance(value, (list, tuple)):
        parts = [map_arrays(function, part) for part in value]
        return parts if isinstance(value, list) else getattr(value, "_make", tuple)(parts)
    is_array = hasattr(value, "__array__") and not isinstance(value, np.generic)
    return function(value) if is_array else value
