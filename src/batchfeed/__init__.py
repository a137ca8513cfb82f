"""batchfeed turns image data sets, as they lie on disk, into training batches."""

import importlib
from types import ModuleType

from batchfeed import collate, ops, recipes, sources
from batchfeed.codecs.cache import Cache
from batchfeed.codecs.encoded import Encoded
from batchfeed.core.errors import (
    CollateError,
    DownloadError,
    Error,
    FormatError,
    LoaderWarning,
    SampleError,
    StateError,
)
from batchfeed.engine.single import apply
from batchfeed.indexing import index
from batchfeed.loader import Loader
from batchfeed.sources.opening import open
from batchfeed.workers.options import Processes, Ray

__version__ = "0.1.0"

__all__ = [
    "Cache",
    "CollateError",
    "DownloadError",
    "Encoded",
    "Error",
    "FormatError",
    "Loader",
    "LoaderWarning",
    "Processes",
    "Ray",
    "SampleError",
    "StateError",
    "apply",
    "collate",
    "index",
    "open",
    "ops",
    "recipes",
    "sources",
]

# Task modules are imported when they are first used.
_TASK_MODULES = (
    "compat",
    "detection",
    "generative",
    "inference",
    "replay",
    "rle",
    "samplers",
    "torch",
    "viz",
    "writers",
)


def __getattr__(name: str) -> ModuleType:
    if name in _TASK_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
