"""`predict`: loading, the models and the caller's own loop, all at work at once."""

from __future__ import annotations

import atexit
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from batchfeed.core import checks
from batchfeed.core.kinds import Kinds
from batchfeed.core.progress import progress as progress_bar
from batchfeed.inference.models import Model, ModelThreads, checked_models, evaluating
from batchfeed.inference.rows import input_of, split_rows
from batchfeed.inference.views import Augmentation
from batchfeed.loader import Loader
from batchfeed.loader.detailed import Detailed
from batchfeed.loader.loader import feed_of

_Step = list[tuple[Any, "Future[Any]"]]  # each split's batch and outputs


def predict(
    loader: Iterable[Any],
    models: Any,
    *,
    field: str = "image",
    tta: Sequence[Any] | None = None,
    ahead: int = 2,
    progress: bool = True,
) -> Generator[tuple[Any, Any], None, None]:
    """Run a model over a loader, and yield `(sample, output)` for each sample in order.

    A sample is a dict of the loader's fields, also if `keys` makes its batches tuples, and always
    has `index`, `original_size`, `image_size` and `transform`. Rows that pad a batch or replace an
    unreadable sample are left out, and the padding of pictures is cut off. An exception of a model
    or of the loader is raised after the samples before it.

    Args:
        loader: A `bf.Loader`. Any other iterable of batches gives just the fields that it has.
            In a job of several ranks every sample comes, unless the loader was given a `shard`.
        models: A function of `batch[field]`, or a list with one for each device. Each runs on its
            own thread, and gets its split of every step or, without `splits`, whole batches in
            turn. It returns an array or a list with a row for each sample, or a dict or a tuple
            of those. A PyTorch module gets tensors on its device, and runs in evaluation mode
            without gradients.
        field: What the models are called with.
        tta: Views, each a list of ops that follow the loader's own, before its `Normalize`. The
            model sees each, and the output is their mean. Maps are first laid over the sample's
            own picture. Each image is decoded once.
        ahead: How many batches each model may be ahead of the caller.
        progress: Whether to draw a bar, if there is a terminal.
    """
    functions = checked_models(models)
    window = checks.integer("ahead", ahead, 1)
    shows = checks.flag("progress", progress)
    if not isinstance(loader, Loader):
        if tta is not None:
            raise TypeError("tta needs a bf.Loader, whose ops its views follow")
        steps = ([batch] for batch in loader)
        task = _Task(field, Kinds())
        return _predictions(steps, functions, task, window * len(functions), None, shows)
    views = None if tta is None else Augmentation(feed_of(loader).pipeline, field, tta)
    stream = Detailed(loader, field, views.pipeline if views else None)
    if stream.splits is None:
        window *= len(functions)
    elif len(functions) not in (1, stream.splits):
        raise ValueError(
            f"the loader has splits={stream.splits}, so it needs that many models or one, "
            f"not {len(functions)}"
        )
    task = _Task(field, Kinds.of(loader), views)
    return _predictions(iter(stream), functions, task, window, stream.rows(), shows)


class _Task(NamedTuple):
    """What the models are given of a batch, and how their outputs become its rows."""

    field: str
    kinds: Kinds
    views: Augmentation | None = None

    def _seen(self, batch: Any) -> list[Any]:
        return [self.views.seen_as(batch, e) for e in self.views.endings] if self.views else [batch]

    def inputs(self, batch: Any) -> list[Any]:
        return [input_of(seen, self.field) for seen in self._seen(batch)]

    def rows(self, batch: Any, outputs: list[Any]) -> list[tuple[Any, Any] | None]:
        pairs = zip(self._seen(batch), outputs, strict=True)
        each = [split_rows(seen, output, self.field, self.kinds) for seen, output in pairs]
        if self.views is None:
            return each[0]
        own = split_rows(self.views.seen_as(batch), [None] * len(each[0]), self.field, self.kinds)
        return [
            row and (row[0], self.views.mean(row[0], answers))
            for row, *answers in zip(own, *each, strict=True)
        ]


def _predictions(
    steps: Generator[list[Any], None, None],
    models: list[Model],
    task: _Task,
    window: int,
    total: int | None,
    shows: bool,
) -> Generator[tuple[Any, Any], None, None]:
    with ExitStack() as stack:
        # A half-read generator would be closed too late in the interpreter's exit to end the bar.
        atexit.register(close := stack.close)
        stack.callback(atexit.unregister, close)
        stack.enter_context(closing(steps))
        stack.enter_context(evaluating(models))
        threads = stack.enter_context(closing(ModelThreads(models)))
        advance = stack.enter_context(progress_bar(total, "predicting")) if shows else None
        for step in _submitted(steps, threads, task, window):
            parts = [task.rows(batch, outputs.result()) for batch, outputs in step]
            # Row i of a step went to split i % splits.
            for row in filter(None, chain.from_iterable(zip_longest(*parts))):
                if advance is not None:
                    advance(1)
                yield row


def _submitted(
    steps: Iterator[list[Any]], threads: ModelThreads, task: _Task, window: int
) -> Iterator[_Step]:
    """Each step, once `window` more have been given to the models or there are no more."""
    queue: deque[_Step] = deque()
    try:
        for number, batches in enumerate(steps):
            queue.append([(b, threads.submit(number, task.inputs(b))) for b in batches])
            if len(queue) > window:
                yield queue.popleft()
    except Exception:
        yield from queue
        raise
    yield from queue
