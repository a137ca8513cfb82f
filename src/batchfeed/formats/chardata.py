"""`chardata.mat`: Omniglot at 28x28, as a MATLAB file with one column for each image."""

from __future__ import annotations

import numpy as np

from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array
from batchfeed.formats.matlab import load_variables

_SIDE = 28
_PREFIXES = {"train": "", "test": "test"}


def read_chardata(data: bytes, path: str) -> dict[str, tuple[Array, Array]]:
    """For each split: images (N, 28, 28), and (N, 2) numbers from 1 of alphabet and character."""
    # MATLAB may store doubles as smaller integers; mat_dtype makes them doubles again.
    variables = load_variables(data, path, mat_dtype=True)
    splits = {}
    for split, prefix in _PREFIXES.items():
        names = [prefix + name for name in ("data", "target", "targetchar")]
        if missing := [name for name in names if name not in variables]:
            raise FormatError(f"{path} lacks the variable {missing[0]!r}")
        pixels, alphabets, characters = arrays = [_dense(variables[name]) for name in names]
        count = characters.size
        if (
            any(array.dtype.kind not in "biuf" for array in arrays)
            or pixels.shape != (_SIDE * _SIDE, count)
            or alphabets.shape[1:] != (count,)
        ):
            found = ", ".join(
                f"{n} {a.dtype} {a.shape}" for n, a in zip(names, arrays, strict=True)
            )
            raise FormatError(f"{path} does not have a column of numbers for each image: {found}")
        if ((alphabets != 0).sum(axis=0) != 1).any():
            raise FormatError(f"{path}: {names[1]} does not mark one alphabet for each image")
        if not (
            np.isfinite(characters) & (characters >= 1) & (characters == characters.round())
        ).all():
            raise FormatError(f"{path}: {names[2]} does not count characters from 1")
        numbers = np.stack([np.nonzero(alphabets.T)[1] + 1, characters.reshape(-1)], axis=1)
        # MATLAB flattens an image column by column.
        splits[split] = pixels.T.reshape(-1, _SIDE, _SIDE).swapaxes(1, 2), numbers.astype(np.int64)
    return splits


def _dense(matrix: Array) -> Array:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)
