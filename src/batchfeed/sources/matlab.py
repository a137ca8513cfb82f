"""MATLAB files up to version 7, which SciPy reads."""

from __future__ import annotations

import io
import math
from typing import Any

from batchfeed.core import checks, limits
from batchfeed.core.errors import FormatError


def load_variables(data: bytes, path: str, **options: Any) -> dict[str, Any]:
    """What `scipy.io.loadmat` gives with these options, unless the variables are over the limit."""
    scipy_io = checks.optional_module("scipy.io", "matlab", f"reading {path}")
    limit = limits.unpacked()
    try:
        values = sum(math.prod(shape) for _, shape, _ in scipy_io.whosmat(io.BytesIO(data)))
        limit.check(8 * values, f"{path} unpacks to")
        return dict(scipy_io.loadmat(io.BytesIO(data), **options))
    except FormatError:
        raise
    except Exception as error:  # a damaged file can raise nearly anything
        raise FormatError(f"{path} is not a whole MATLAB file up to version 7: {error}") from error
