"""Undoing the ops' geometry with a sample's `transform`."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchfeed.core import checks, geometry
from batchfeed.core.tensors import to_numpy
from batchfeed.core.types import Array, Flags, Floats, Integers
from batchfeed.detection.inputs import as_matrices

_BLOCK = 1 << 15  # pixels at a time, which stay in the cache
# A transform is float32. This much of a map's side covers its rounding, so that a point on the
# line between two pixels always falls into the later one.
_ROUNDING = 2e-7


def restore_boxes(boxes: Any, transform: Any, original_size: Any = None) -> Array:
    """Map boxes from the ops' output back to the original image. The result is float32.

    Args:
        boxes: x1, y1, x2, y2 as (4,), (N, 4) or, for a batch, (B, N, 4). Further columns, such as
            a score, are kept, and so are rows of -1 that pad. A rotated box becomes its hull.
        transform: (3, 3), or (B, 3, 3) for a batch.
        original_size: (height, width), or (B, 2). If given, the boxes are clipped to it.
    """
    given = to_numpy(boxes)
    inverse: Array = np.linalg.inv(as_matrices(transform))
    result = given.reshape(0, 4) if given.shape == (0,) else given
    result = result.astype(np.float32)
    if result.ndim < 1 or result.shape[-1] < 4:
        raise ValueError(f"boxes must be (N, 4), not {given.shape}")
    if inverse.ndim == 3 and (result.ndim < 2 or len(result) != len(inverse)):
        raise ValueError(f"{len(inverse)} transforms need boxes of (B, N, 4), not {given.shape}")
    if not result.size:
        return result
    rows, inverse = result.shape[:-1], inverse.reshape(-1, 3, 3)
    corners = result[..., [0, 1, 2, 1, 0, 3, 2, 3]].reshape(len(inverse), -1, 2)
    corners = geometry.move_points(corners, inverse)
    if original_size is not None:
        if (sizes := to_numpy(original_size)).shape not in ((2,), (*rows[:1], 2)):
            raise ValueError(f"original_size must be (height, width), not {original_size!r}")
        sizes = sizes.reshape(-1, 1, 2)[..., ::-1]
        corners = corners.reshape(len(sizes), -1, 2).clip(0, sizes)
    corners = corners.reshape(*rows, 4, 2)
    hulls = np.concatenate([corners.min(axis=-2), corners.max(axis=-2)], axis=-1)
    is_padding = (result[..., :4] == -1).all(axis=-1, keepdims=True)
    result[..., :4] = np.where(is_padding, -1, hulls)
    return result


def restore_map(
    values: Any,
    transform: Any,
    original_size: Any,
    *,
    fill: float = 0,
    layout: str | None = None,
    stride: float = 1,
) -> Array:
    """Map a mask, or a model's dense output, from the ops' output back to the original image.

    Floats are interpolated bilinearly, and integers and booleans take the nearest value. The
    result is a NumPy array with the dtype and the layout of `values`.

    Args:
        values: (H, W), (C, H, W) or (H, W, C), for one sample.
        transform: The sample's 3x3 matrix, from original to output coordinates.
        original_size: (height, width).
        fill: The value where the ops cut the image away.
        layout: "CHW" or "HWC". It is needed only if the shape leaves that open.
        stride: How many pixels of the ops' output one of the map spans.
    """
    planes, matrix = to_numpy(values), as_matrices(transform)
    sides = checks.several("original_size", original_size, (2,))
    height, width = (checks.integer("original_size", side, 1) for side in sides)
    if planes.ndim not in (2, 3) or matrix.ndim != 2 or not planes.size:
        raise ValueError(
            "restore_map takes one sample's map, of 2 or 3 axes, and its transform, "
            f"not the shapes {planes.shape} and {matrix.shape}"
        )
    if planes.dtype.kind not in "biuf":
        raise TypeError(f"a map holds numbers, not {planes.dtype}")
    if checks.number("stride", stride) <= 0:
        raise ValueError(f"stride must be positive, not {stride}")
    _check_fill(fill, planes.dtype)
    matrix = np.diag([1 / stride, 1 / stride, 1]) @ matrix
    if layout is not None:
        checks.choice("layout", layout, ("CHW", "HWC"))
    elif planes.ndim == 3:
        layout = _layout(planes.shape, matrix, height, width)

    is_upright = not matrix[[0, 1, 2, 2], [1, 0, 0, 1]].any()
    resample = _stretch if is_upright else _warp
    axis = 2 if planes.ndim == 3 and layout == "HWC" else 0
    stack = planes[None] if planes.ndim == 2 else np.moveaxis(planes, axis, 0)
    working = np.promote_types(planes.dtype, np.float32) if planes.dtype.kind == "f" else None
    stack = np.ascontiguousarray(stack, working)
    result = np.empty((len(stack), height, width), planes.dtype)
    resample(stack, matrix, result, fill)
    return result[0] if planes.ndim == 2 else np.ascontiguousarray(np.moveaxis(result, 0, axis))


def _check_fill(fill: float, dtype: np.dtype[Any]) -> None:
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not (low <= fill <= high and fill == int(fill)):
            raise ValueError(f"a map of {dtype} cannot hold fill={fill}")


def _layout(shape: tuple[int, ...], matrix: Floats, height: int, width: int) -> str:
    """Guess "CHW" or "HWC": the one that fits the transformed image, or else has few channels."""
    corners = geometry.move_points(np.array([[[0, 0], [width, height]]]), matrix[None])[0]
    extent = np.abs(corners[1] - corners[0])[::-1]
    sides = {"CHW": (shape[0], shape[1:]), "HWC": (shape[2], shape[:2])}
    exact = [name for name, (_, size) in sides.items() if np.abs(extent - size).max() < 0.5]
    slim = [name for name, (channels, size) in sides.items() if 2 * channels <= min(size)]
    for fitting in (exact, slim):
        if len(fitting) == 1:
            return fitting[0]
    raise ValueError(f"a map of shape {shape} may be either; pass layout='CHW' or layout='HWC'")


def _taps(points: Floats, side: int, blends: bool) -> tuple[Integers, Integers, Floats, Flags]:
    """For points on an axis: two pixels, the second's weight, and whether the point is off it."""
    nudged = points + _ROUNDING * side
    outside = ~((nudged >= 0) & (nudged < side))
    places = np.clip(points - 0.5 if blends else nudged, 0, side - 1)
    first = places.astype(np.int64)
    return first, np.minimum(first + 1, side - 1), places - first, outside


def _blend(first: Array, second: Array, weight: Array) -> Array:
    """Interpolate between `first` and `second`, overwriting both."""
    second -= first
    second *= weight
    first += second
    return first


def _stretch(stack: Array, matrix: Floats, result: Array, fill: float) -> None:
    """Resample under a scale and shift, one axis at a time, which is quicker than `_warp`."""
    (_, height, width), blends = result.shape, stack.dtype.kind == "f"
    xs = ((np.arange(width) + 0.5) * matrix[0, 0] + matrix[0, 2]) / matrix[2, 2]
    ys = ((np.arange(height) + 0.5) * matrix[1, 1] + matrix[1, 2]) / matrix[2, 2]
    left, right, across, off_columns = _taps(xs, stack.shape[2], blends)
    top, bottom, down, off_rows = _taps(ys, stack.shape[1], blends)
    step = max(_BLOCK // width, 1)
    for plane, out in zip(stack, result, strict=True):
        wide = plane.take(left, axis=1)
        if not blends:
            wide.take(top, axis=0, out=out, mode="clip")
            continue
        wide = _blend(wide, plane.take(right, axis=1), across.astype(wide.dtype))
        weights = down.astype(wide.dtype)[:, None]
        for rows in (slice(y, y + step) for y in range(0, height, step)):
            out[rows] = _blend(wide[top[rows]], wide[bottom[rows]], weights[rows])
    result[:, off_rows] = fill
    result[:, :, off_columns] = fill


def _warp(stack: Array, matrix: Floats, result: Array, fill: float) -> None:
    (_, height, width), (_, rows, columns) = result.shape, stack.shape
    blends, flat = stack.dtype.kind == "f", stack.reshape(len(stack), -1)
    along_a_row = matrix[:, :1, None] * (np.arange(width) + 0.5) + matrix[:, 2:, None]
    # Points beyond the horizon have a divisor of the other sign than the image's middle.
    front = np.sign(matrix[2] @ (width / 2, height / 2, 1)) or 1
    step = max(_BLOCK // width, 1)
    for start in range(0, height, step):
        ys = np.arange(start, min(start + step, height))[:, None] + 0.5
        x, y, divisor = along_a_row + matrix[:, 1:2, None] * ys
        behind = divisor * front <= 0
        divisor[behind] = 1
        left, right, across, off_columns = _taps(x / divisor, columns, blends)
        top, bottom, down, off_rows = _taps(y / divisor, rows, blends)
        top *= columns
        block = flat.take(top + left, axis=1)
        if blends:
            bottom *= columns
            across = across.astype(block.dtype)
            upper = _blend(block, flat.take(top + right, axis=1), across)
            lower = _blend(
                flat.take(bottom + left, axis=1), flat.take(bottom + right, axis=1), across
            )
            block = _blend(upper, lower, down.astype(block.dtype))
        block[:, off_columns | off_rows | behind] = fill
        result[:, start : start + step] = block
