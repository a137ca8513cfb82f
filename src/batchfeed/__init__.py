"""batchfeed turns image data sets, as they lie on disk, into training batches."""

import importlib
from typing import TYPE_CHECKING, Any

from batchfeed.core.errors import (
    CollateError,
    DownloadError,
    Error,
    FormatError,
    LoaderWarning,
    SampleError,
    StateError,
)

if TYPE_CHECKING:
    from batchfeed import collate, ops, recipes, sources
    from batchfeed.codecs.cache import Cache
    from batchfeed.codecs.encoded import Encoded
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

# All but the errors is imported when it is first used.
_MODULES = (
    "collate",
    "compat",
    "detection",
    "extend",
    "generative",
    "inference",
    "ops",
    "recipes",
    "replay",
    "rle",
    "samplers",
    "sources",
    "torch",
    "viz",
    "writers",
)
_HOMES = {
    "Cache": "codecs.cache",
    "Encoded": "codecs.encoded",
    "Loader": "loader",
    "Processes": "workers.options",
    "Ray": "workers.options",
    "apply": "engine.single",
    "index": "indexing",
    "open": "sources.opening",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    """Without `torch`, which tools that fetch every name would fail on where it is missing."""
    return sorted({*globals(), *_HOMES, *_MODULES} - {"torch"})
