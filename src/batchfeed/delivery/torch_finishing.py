"""Finishing images with PyTorch, on the device that their bytes were sent to.

Every product and sum is a kernel of its own. A fused multiply-add would round once where the
native renderer rounds twice.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from batchfeed.core.types import Array
from batchfeed.engine.finishing import Blend, Patch, Unfinished

Send = Callable[[Array], Any]  # gives an array's copy on the device


def finished(images: Unfinished, send: Send) -> Any:
    parts = [images.scale, images.bias, *(e.values for e in images.edits if isinstance(e, Patch))]
    together = send(np.concatenate(parts, axis=None))  # one copy, however many patches there are
    pieces = together.split([part.size for part in parts])
    sent = (piece.view(part.shape) for piece, part in zip(pieces, parts, strict=True))

    values = send(images.pixels).mul(next(sent)).add_(next(sent))
    clips = values if values.ndim == 5 else values[:, None]
    for edit in images.edits:
        if isinstance(edit, Patch):
            clips[edit.where].copy_(next(sent))
        else:
            _blend(clips, edit, send)

    values, dtype = values[: images.rows], getattr(torch, images.dtype)
    if images.layout == "CHW":
        planes = values.movedim(-1, -3)
        return planes.new_empty(planes.shape, dtype=dtype).copy_(planes)
    return values.to(dtype) if images.layout == "HWC" else values.to(dtype).movedim(-1, -3)


def _blend(clips: Any, blend: Blend, send: Send) -> None:
    others = clips.index_select(0, send(blend.partners))
    if (blend.shares != 1).any():
        shares = send(blend.shares).view(-1, 1, 1, 1, 1)
        mixed = clips.mul(1 - shares).add_(others.mul(shares))
        torch.where(shares == 1, others, mixed, out=others)
    inside = send(blend.down)[:, None, :, None, None] & send(blend.across)[:, None, None, :, None]
    torch.where(inside, others, clips, out=clips)
