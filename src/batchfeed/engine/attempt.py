"""Kept until workers call `run_row`."""

from typing import Any

from batchfeed.engine.batches import make_batches
from batchfeed.engine.read import read


class Attempt:
    def __init__(self, pipeline: Any, rows: Any, renderer: Any) -> None:
        self.batches = lambda: make_batches(
            pipeline, read(pipeline, rows, renderer.executor), rows, renderer
        )
