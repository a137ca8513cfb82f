"""`predict`: loading, the models and the caller's own loop, all at work at once."""

from __future__ import annotations

import atexit
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing
from itertools import chain, zip_longest
from typing import Any

from batchfeed.core import checks
from batchfeed.core.kinds import Kinds
from batchfeed.core.progress import progress as progress_bar
from batchfeed.inference.models import Model, ModelThreads, checked_models, evaluating
from batchfeed.inference.rows import input_of, split_rows
from batchfeed.loader import Loader
from batchfeed.loader.detailed import Detailed

_Step = list[tuple[Any, "Future[Any]"]]  # each split's batch and output


def predict(
    loader: Iterable[Any],
    models: Any,
    *,
    field: str = "image",
    ahead: int = 2,
    progress: bool = True,
) -> Generator[tuple[Any, Any], None, None]:
    """Yields `(sample, output)` for each sample, in the loader's order.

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
        ahead: How many batches each model may be ahead of the caller.
        progress: Whether to draw a bar, if there is a terminal.
    """
    functions = checked_models(models)
    window = checks.integer("ahead", ahead, 1)
    shows = checks.flag("progress", progress)
    if not isinstance(loader, Loader):
        steps = ([batch] for batch in loader)
        return _predictions(steps, functions, field, Kinds(), window * len(functions), None, shows)
    stream = Detailed(loader, field)
    if stream.splits is None:
        window *= len(functions)
    elif len(functions) not in (1, stream.splits):
        raise ValueError(
            f"the loader has splits={stream.splits}, so it needs that many models or one, "
            f"not {len(functions)}"
        )
    kinds = Kinds.of(loader)
    return _predictions(iter(stream), functions, field, kinds, window, stream.rows(), shows)


def _predictions(
    steps: Generator[list[Any], None, None],
    models: list[Model],
    field: str,
    kinds: Kinds,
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
        for step in _submitted(steps, threads, field, window):
            parts = [split_rows(batch, output.result(), field, kinds) for batch, output in step]
            # Row i of a step went to split i % splits.
            for row in filter(None, chain.from_iterable(zip_longest(*parts))):
                if advance is not None:
                    advance(1)
                yield row


def _submitted(
    steps: Iterator[list[Any]], threads: ModelThreads, field: str, window: int
) -> Iterator[_Step]:
    """Each step, once `window` more have been given to the models or there are no more."""
    queue: deque[_Step] = deque()
    try:
        for number, batches in enumerate(steps):
            queue.append([(b, threads.submit(number, input_of(b, field))) for b in batches])
            if len(queue) > window:
                yield queue.popleft()
    except Exception:
        yield from queue
        raise
    yield from queue
