"""`bf.viz.grid`: which tiles a batch gives, and where they go."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from batchfeed.core import checks, rotated
from batchfeed.core.kinds import (
    BOXES,
    FLOW,
    IMAGE_SIZE,
    KEYPOINTS,
    LABEL,
    LABELS,
    MASK,
    MASKS,
    POLYGONS,
    ROTATED_BOXES,
    Kind,
    Kinds,
)
from batchfeed.core.polygons import as_padded
from batchfeed.core.types import Array, Sample
from batchfeed.ops.values import DetectorNormalize, Normalize
from batchfeed.viz import pixels
from batchfeed.viz.rows import as_array, is_torchvisions, samples_of
from batchfeed.viz.tile import LINE, Tile, colour_of, fitted, font

_FRAMES = 4  # of each clip
_GAP = 4
_MAGNIFIED = 4  # times at most, unless `size` is given
_PAPER, _INK = (32, 33, 36), (232, 234, 237)
_SIZE = 256


def grid(
    batch: Any,
    ops: Any = None,
    *,
    classes: Sequence[str] | Mapping[int, str] | None = None,
    keys: Sequence[str] | None = None,
    kinds: Mapping[str, str] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    skeleton: Sequence[tuple[int, int]] | None = None,
    columns: int | None = None,
    size: int | None = None,
    limit: int | None = 64,
) -> Image.Image:
    """A batch as one RGB picture, with its labels, boxes, polygons, masks and keypoints drawn in.

    A notebook shows the result, `.save(path)` writes it, and `np.array` makes it (H, W, 3).

    Args:
        batch: A loader's batch, of arrays or tensors; also images alone, or one or more samples.
        ops: The loader's ops, whose `Normalize` is then undone exactly. Without them, the range
            of the values decides between 0..1, -1..1, ImageNet's statistics and 0..255, and any
            other range is stretched.
        classes: The name of each label, such as `source.classes`.
        keys: The loader's `keys`. A pair of images and labels, boxes or masks needs none.
        kinds: The loader's `kinds`, for fields whose names do not tell them.
        mean, std: As given to `Normalize`, in place of `ops`.
        skeleton: Pairs of keypoints to join. 17 keypoints are by default joined as COCO's.
        columns: Pictures side by side; by default the sheet is about square.
        size: The longer side of the largest picture; by default 256, or less for tiny images.
        limit: How many samples to show at most; None shows all.
    """
    columns, size, limit = (
        value if value is None else checks.integer(name, value, 1)
        for name, value in (("columns", columns), ("size", size), ("limit", limit))
    )
    normalize = None if ops is None else pixels.normalization_in(ops)
    is_plain = is_torchvisions(batch) or (isinstance(batch, Mapping) and "img" in batch)
    if isinstance(normalize, DetectorNormalize) and is_plain:
        normalize = normalize.plain()  # those two layouts leave out the statistics
    layout = normalize.layout if normalize else None
    if mean is not None or std is not None:
        normalize = Normalize(0 if mean is None else mean, 1 if std is None else std)
    known = Kinds.of(declared=kinds)
    samples = samples_of(batch, keys, limit, known)
    if not (shots := [shot for sample in samples for shot in _shots(sample, layout, known)]):
        raise ValueError("the batch is empty")
    for field in {shot.field for shot in shots}:
        own = [shot for shot in shots if shot.field == field]
        images = [shot.pixels for shot in own]
        is_map = not known[field].coloured and known[field] != FLOW
        shown = map(pixels.stretched, images) if is_map else pixels.as_rgb(images, normalize)
        for shot, image in zip(own, shown, strict=True):
            shot.pixels = image

    sides = [max(shot.pixels.shape[:2]) for shot in shots]
    size = size or min(_SIZE, _MAGNIFIED * max(sides))
    # Views keep their relative sizes. Photos that merely differ are all shown as large as fits.
    each = max(len(shots) // len(samples), 1)
    listed = () if classes is None else classes
    names = dict(classes if isinstance(classes, Mapping) else enumerate(listed))
    tiles = [
        _tile(shot, size / (max(sides) if each > 1 else side), names, skeleton)
        for shot, side in zip(shots, sides, strict=True)
    ]
    square = math.ceil(math.sqrt(len(tiles)))
    return _sheet(tiles, min(columns or each * max(round(square / each), 1), len(tiles)))


def pictures_in(sample: Sample, kinds: Mapping[str, str] | None = None) -> int:
    """How many tiles a sample takes."""
    return len(list(_shots(sample, None, Kinds.of(declared=kinds))))


@dataclass
class _Shot:
    """One picture of a sample."""

    sample: Sample
    kinds: Kinds
    field: str
    pixels: Array
    title: str = ""

    def get(self, name: str) -> Array | None:
        """A field of this picture's view, or else the one that all its pictures share."""
        _, dot, view = self.field.partition(".")
        value = self.sample.get(name + dot + view, self.sample.get(name))
        if value is None:
            return None
        is_listed = isinstance(value, (list, tuple)) and self.kinds[name] == POLYGONS
        return as_padded(value) if is_listed else as_array(value)

    def annotation(self, kind: Kind) -> Array | None:
        stems = [field.partition(".")[0] for field in self.sample]
        name = self.kinds.main(kind, [*self.sample, *stems])
        return None if name is None else self.get(name)

    def unpadded(self, values: Array) -> Array:
        size = self.annotation(IMAGE_SIZE)
        return values if size is None else values[: size[0], : size[1]]


def _shots(sample: Sample, layout: str | None, kinds: Kinds) -> Iterator[_Shot]:
    for field, value in sample.items():
        kind = kinds[field]
        if not kind.picture or kind.class_map:
            continue
        values = as_array(value)
        name, _, view = field.partition(".")
        title = view if kind.coloured and name == kind.name else field
        found = [(values, title)] if kind.coloured or values.ndim in (2, 3) else []
        if kind.framed:
            numbers = np.linspace(0, len(values) - 1, min(_FRAMES, len(values))).astype(int)
            frames = pixels.flow_colours(values[numbers]) if kind == FLOW else values[numbers]
            found = [
                (f, f"{title} frame {n}".strip()) for f, n in zip(frames, numbers, strict=True)
            ]
        for picture, caption in found:
            picture = pixels.channels_last(picture, layout if kind.coloured else None)
            shot = _Shot(sample, kinds, field, picture, caption)
            shot.pixels = shot.unpadded(picture)
            yield shot


def _tile(
    shot: _Shot, scale: float, names: Mapping[int, Any], skeleton: Sequence[tuple[int, int]] | None
) -> Tile:
    tile = Tile(shot.pixels, scale)
    if (valid := shot.get("valid")) is not None and not valid.all():
        tile.caption.append(("(not valid)", None))
    if shot.title:
        tile.caption.append((shot.title, None))
    if not shot.kinds[shot.field].coloured:
        return tile
    if (label := shot.annotation(LABEL)) is not None and label.ndim < 2:
        tile.caption.append((_label_text(label, names), None))
    if (mask := shot.annotation(MASK)) is not None:
        classes = tile.add_mask(shot.unpadded(_class_map(mask)))
        tile.caption += [(str(names.get(n, f"class {n}")), colour_of(n)) for n in classes]
    if (masks := shot.annotation(MASKS)) is not None:
        tile.add_instances([shot.unpadded(mask) for mask in masks])
    _add_objects(tile, shot, names)
    if (keypoints := shot.annotation(KEYPOINTS)) is not None and keypoints.size:
        tile.add_keypoints(keypoints, skeleton)
    return tile


def _add_objects(tile: Tile, shot: _Shot, names: Mapping[int, Any]) -> None:
    """A rotated box is drawn in place of the upright one around it."""
    upright, turned, polygons, labels = map(
        shot.annotation, (BOXES, ROTATED_BOXES, POLYGONS, LABELS)
    )
    for kind, given, width in ((BOXES, upright, 4), (ROTATED_BOXES, turned, 5)):
        if given is not None and given.size and given.shape[1:] != (width,):
            raise ValueError(f"a sample's {kind} are (N, {width}), not {given.shape}")
    first = next((one for one in (turned, upright, polygons) if one is not None), np.zeros(0))
    if not first.size:
        return
    flat = first.reshape(len(first), -1)
    is_finite = (np.any if first is polygons else np.all)(np.isfinite(flat), axis=1)
    rows = np.flatnonzero(is_finite & (flat != -1).any(axis=1))
    numbers = [0] * len(rows) if labels is None else labels[rows].astype(int).tolist()
    texts = ["" if labels is None else str(names.get(number, number)) for number in numbers]
    if (scores := shot.get("scores")) is not None:
        texts = [f"{t} {s:.2f}".strip() for t, s in zip(texts, scores[rows], strict=True)]
    boxes = first[rows]
    if polygons is not None:
        tile.add_outlines(polygons[rows], numbers)
    if first is turned:
        tile.add_outlines(boxes := rotated.corners_of(boxes), numbers)
    if first is not upright:
        boxes = np.hstack([np.nanmin(boxes, axis=1), np.nanmax(boxes, axis=1)])
    tile.add_boxes(boxes, numbers, texts, framed=first is upright)


def _class_map(mask: Array) -> Array:
    """An (H, W) map of classes, from classes, from probabilities or from a channel for each."""
    mask = pixels.channels_last(mask, None)
    if mask.shape[2] > 1:
        return np.asarray(mask.argmax(axis=2))
    return np.rint(np.nan_to_num(mask[..., 0].astype(np.float64))).astype(np.int64)


def _label_text(label: Array, names: Mapping[int, Any]) -> str:
    values = label.ravel()
    is_weights = values.dtype.kind in "fb" and len(values) > 1 and 0 <= values.min() <= 1
    if is_weights and values.max() <= 1:  # several classes, or a mixture
        weights = values.astype(np.float64)
        order = np.argsort(-weights, kind="stable")[:8].tolist()
        return ", ".join(
            f"{weights[n]:.0%} " * bool(weights[n] < 0.995) + str(names.get(n, n))
            for n in order
            if weights[n] - weights.min() > 0.005 or weights[n] == 1
        )
    return ", ".join(
        f"{value:.4g}" if isinstance(value, float) else str(names.get(value, value))
        for value in values[:8].tolist()
    )


def _sheet(tiles: list[Tile], columns: int) -> Image.Image:
    rows = [tiles[start : start + columns] for start in range(0, len(tiles), columns)]
    widths = [max(tile.image.width for tile in tiles[c::columns]) for c in range(columns)]
    heights = [max(tile.image.height for tile in row) for row in rows]
    below = _GAP + LINE * any(tile.caption for tile in tiles)
    size = sum(widths) + _GAP * (columns + 1), _GAP + sum(heights) + below * len(rows)
    sheet = Image.new("RGB", size, _PAPER)
    draw, top = ImageDraw.Draw(sheet), _GAP
    for row, height in zip(rows, heights, strict=True):
        left = _GAP
        for tile, width in zip(row, widths, strict=False):
            sheet.paste(tile.image, (left, top + height - tile.image.height))
            x = 0.0
            for text, colour in tile.caption:
                if width - x >= LINE:
                    text = fitted(text, width - x)
                    draw.text((left + x, top + height + 1), text, colour or _INK, font())
                    x += font().getlength(text + "  ")
            left += width + _GAP
        top += height + below
    return sheet
