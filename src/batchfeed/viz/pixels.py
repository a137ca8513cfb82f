"""Turning what a model is given back into 8-bit RGB."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchfeed.core.types import Array
from batchfeed.engine.stages import Stages
from batchfeed.ops import Normalize
from batchfeed.recipes import IMAGENET_MEAN, IMAGENET_STD

# Without the ops, floats are taken to be in the first of these forms whose range holds them.
_USUAL = (
    Normalize(),
    Normalize(0.5, 0.5),
    Normalize(IMAGENET_MEAN, IMAGENET_STD),
    Normalize(0, 1 / 255),
)
_OVERSHOOT = 0.02  # of white: what rounding and bicubic filters add


def normalization_in(ops: Any) -> Normalize | None:
    """The ops' Normalize, unless they have none or several that differ."""
    found = {entry.op for entry in Stages.of(ops).entries() if isinstance(entry.op, Normalize)}
    return found.pop() if len(found) == 1 else None


def channels_last(pixels: Array, layout: str | None) -> Array:
    """(H, W, C). Without a `layout`, the shorter of the outer axes holds the channels."""
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "biuf":
        raise ValueError(f"an image is (H, W, C) or (C, H, W), not {pixels.dtype} {pixels.shape}")
    if pixels.ndim == 2:
        return pixels[..., None]
    if pixels.dtype.kind != "f" or layout is None:
        first, last = pixels.shape[0], pixels.shape[2]
        layout = "CHW" if first < last and last not in (1, 3) else "HWC"
    return pixels if layout == "HWC" else np.moveaxis(pixels, 0, -1)


def as_rgb(images: Sequence[Array], normalize: Normalize | None) -> list[Array]:
    """Convert one field's images to 8-bit RGB, on one scale. Only the first three bands show."""
    if normalize is not None and (normalize.max_value or normalize.in_levels):
        # Undoing it gives levels whose white is not known.
        images = [_undone(i, normalize) if i.dtype.kind == "f" else i for i in images]
        normalize = None
    deep = [image for image in images if image.dtype != np.uint8]
    if deep and (normalize is None or deep[0].dtype.kind != "f"):
        normalize = _guess(deep)
    shown = []
    for image in images:
        if image.dtype != np.uint8:
            assert normalize is not None
            undone = np.nan_to_num(_undone(image, normalize))
            image = np.rint(255 * undone.clip(0, 1)).astype(np.uint8)
        shown.append(image[..., :3] if image.shape[2] >= 3 else image[..., :1].repeat(3, axis=2))
    return shown


def stretched(values: Array) -> Array:
    """A map such as depth, from black at its least to white at its greatest."""
    return as_rgb([values.astype(np.float32)], _spanning(_ranges([values])))[0]


def flow_colours(flow: Array) -> Array:
    """(T, H, W, 2) as RGB: white is still, and the full hue of a direction is the fastest."""
    if flow.ndim != 4 or flow.shape[3] != 2:
        raise ValueError(f"a sample's flow is (T, H, W, 2), not {flow.shape}")
    x, y = np.moveaxis(np.nan_to_num(flow.astype(np.float32), posinf=0, neginf=0), 3, 0)
    speed = np.hypot(x, y)[..., None]
    sixths = (np.arctan2(y, x)[..., None] * 3 / np.pi + (5, 3, 1)) % 6
    lacking = np.minimum(sixths, 4 - sixths).clip(0, 1) * speed / (speed.max() or 1)
    return np.asarray(np.rint(255 * (1 - lacking)), np.uint8)


def _undone(pixels: Array, normalize: Normalize) -> Array:
    if np.size(normalize.mean) not in (1, pixels.shape[-1]):
        raise ValueError(
            f"the mean has {np.size(normalize.mean)} values, "
            f"but the images have {pixels.shape[-1]} channels"
        )
    return np.asarray(pixels * np.asarray(normalize.std) + np.asarray(normalize.mean))


def _ranges(images: Sequence[Array]) -> list[Array]:
    """For each image, (2, C): the least and the greatest finite value of each channel."""
    finite = (np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0) for image in images)
    return [np.stack([image.min(axis=(0, 1)), image.max(axis=(0, 1))]) for image in finite]


def _spanning(ranges: list[Array]) -> Normalize:
    low, high = min(float(r.min()) for r in ranges), max(float(r.max()) for r in ranges)
    span = high - low or 1.0
    return Normalize(-low / span, 1 / span)


def _guess(images: Sequence[Array]) -> Normalize:
    ranges = _ranges(images)
    for form in _USUAL:
        if all(np.size(form.mean) in (1, ends.shape[1]) for ends in ranges):
            undone = np.concatenate([_undone(ends, form) for ends in ranges], axis=1)
            # White is 255 only for values that come anywhere near it.
            least_white = 0.1 if form is _USUAL[-1] else -np.inf
            if undone.min() >= -_OVERSHOOT and least_white <= undone.max() <= 1 + _OVERSHOOT:
                return form
    return _spanning(ranges)
