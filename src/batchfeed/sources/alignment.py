"""Making the image, the masks and the boxes of a stored sample agree with each other."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.columns import Column, Columns, Ragged, rows_of, take
from batchfeed.core.errors import FormatError, as_rows, refuse
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers

BOX_FORMATS = ("xyxy", "xywh", "cxcywh", "yxyx")


def as_corners(boxes: Array, box_format: str | None) -> Array:
    """(N, 4) boxes in one of BOX_FORMATS as x1, y1, x2, y2, which is also what None stands for."""
    if box_format in ("xywh", "cxcywh"):
        first = boxes[:, :2] - boxes[:, 2:] / 2 if box_format == "cxcywh" else boxes[:, :2]
        return np.hstack([first, first + boxes[:, 2:]])
    return boxes.take([1, 0, 3, 2], axis=1) if box_format == "yxyx" else boxes


def are_fractions(corners: Array) -> bool:
    """Whether far corners of boxes are fractions, which may reach a little past 1, or pixels."""
    return bool(2 * np.count_nonzero(corners > 2) <= corners.size)


def picture_sizes(column: Column, executor: Executor) -> Integers:
    """Height and width of each row, without decoding. Raises RowFaults."""
    if isinstance(column, EncodedColumn):
        return column.sizes(executor)
    if isinstance(column, np.ndarray):
        return np.tile(column.shape[1:3], (len(column), 1))
    return np.array([np.shape(row)[:2] for row in rows_of(column)], np.int64).reshape(-1, 2)


def align(
    columns: Columns,
    executor: Executor,
    stated: Integers | None = None,
    fractions: Collection[str] = (),
) -> None:
    """Decide which way up each image is, and scale its boxes to pixels. Raises RowFaults.

    Args:
        columns: Are changed in place.
        executor: Reads the images' headers.
        stated: The height and width that each record gives for its image, or zeros.
        fractions: The fields whose boxes are stored as fractions of the image.
    """
    _orient(columns, stated, executor)
    for name in fractions:
        if isinstance(boxes := columns.get(name), Ragged) and len(boxes.values):
            sizes = _sizes_for(boxes, columns.get("image"), stated, executor)
            scales = np.repeat(sizes[:, [1, 0, 1, 0]], boxes.lengths, axis=0)
            with np.errstate(over="ignore", invalid="ignore"):
                columns[name] = Ragged(boxes.values * scales.astype(np.float32), boxes.offsets)


def _orient(columns: Columns, stated: Integers | None, executor: Executor) -> None:
    """Leave an image as stored if its `stated` size, or that of its masks, fits only so."""
    if not isinstance(images := columns.get("image"), EncodedColumn):
        return
    if stated is not None and (stated[:, 0] != stated[:, 1]).any():
        images = images.fitting(stated, executor)
    if isinstance(mask := columns.get("mask"), EncodedColumn):
        images = images.fitting(mask.sizes(executor, strict=False), executor)
        columns["mask"] = mask.fitting(images.sizes(executor, strict=False), executor)
    for name, first in (("mask", 0), ("masks", 1)):
        if isinstance(arrays := columns.get(name), (list, np.ndarray)):
            sizes = [(*getattr(array, "shape", ())[first:], 0, 0)[:2] for array in arrays]
            images = images.fitting(np.reshape(sizes, (-1, 2)), executor)
    columns["image"] = images


def _sizes_for(
    boxes: Ragged, images: Column | None, stated: Integers | None, executor: Executor
) -> Integers:
    """Those of the rows that have boxes. The stated size serves only where there is no image."""
    sizes = np.zeros((len(boxes), 2), np.int64) if stated is None else stated.copy()
    has_boxes = boxes.lengths > 0
    if images is not None:
        has_image = images.blobs.lengths() > 0 if isinstance(images, EncodedColumn) else True
        with as_rows(rows := np.flatnonzero(has_boxes & has_image)):
            sizes[rows] = picture_sizes(take(images, rows), executor)
    cause = "its boxes are fractions, but it has no image or image size"
    refuse(has_boxes & (sizes.min(axis=1) < 1), lambda _: FormatError(cause))
    return sizes
