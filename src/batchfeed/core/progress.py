"""Progress bars. They are drawn on a terminal, and never into a pipe or a log."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(total: int | None, what: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar, from any thread. `what` is plain text."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TextColumn("{task.fields[rate]:,.0f}/s"),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
    )
    bar = rich.Progress(
        *columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False
    )
    with bar:
        task = bar.add_task(what, total=total, rate=0)
        state = bar.tasks[0]

        def advance(count: int) -> None:
            rate = (state.completed + count) / max(state.elapsed or 0, 1e-9)
            bar.update(task, advance=count, rate=rate)

        yield advance
