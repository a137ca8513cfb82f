"""`stitch`: from a model's outputs for the windows of `Tiles`, back to whole images."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np

from batchfeed.core import checks, geometry, rotated
from batchfeed.core.columns import offsets_of
from batchfeed.core.tensors import to_numpy
from batchfeed.core.types import Array, Floats
from batchfeed.detection.inputs import as_array, as_matrices
from batchfeed.detection.restoring import restore_map
from batchfeed.inference.blending import MapBlender
from batchfeed.inference.duplicates import are_cut, groups_of

_SHAPES = ("rotated_boxes", "boxes")


class _WindowOutput(NamedTuple):
    scene: int
    top: int
    left: int
    bottom: int
    right: int
    transform: Floats  # from the window to what the model saw
    sample: Mapping[str, Any]
    output: Any

    @classmethod
    def of(cls, sample: Any, output: Any) -> _WindowOutput:
        if not isinstance(sample, Mapping) or {"scene", "scene_size", "window"} - sample.keys():
            raise ValueError(
                "stitch takes pairs of a sample and its output, as predict gives them for "
                "bf.sources.Tiles; if the loader has `keys`, add 'scene', 'scene_size' and 'window'"
            )
        left, top, right, bottom = to_numpy(sample["window"]).tolist()
        transform = as_matrices(sample.get("transform", np.eye(3)))
        return cls(int(sample["scene"]), top, left, bottom, right, transform, sample, output)


def stitch(
    predictions: Iterable[tuple[Any, Any]],
    *,
    iou: float = 0.5,
    stride: float = 1,
    layout: str | None = None,
    fill: float | None = None,
    finish: Callable[[Array], Any] | None = None,
    allocate: Callable[[tuple[int, ...], np.dtype[Any]], Any] = np.empty,
) -> Iterator[tuple[dict[str, Any], Any]]:
    """Join the outputs for the windows of `Tiles`, and yield `(scene, output)` for each image.

    A map comes in the image's size, blended where windows overlap. A dict with `boxes` or
    `rotated_boxes` comes with each object once, in the image's coordinates. Any other dict or tuple
    holds maps. `scene` has the image's `scene`, `scene_size`, `key` and `image_id`.

    Args:
        predictions: `(sample, output)` for the samples of `bf.sources.Tiles`, as `predict` gives
            them. A list may be in any order, but a stream must not be shuffled.
        iou: How well two boxes must agree, in the area that both windows show, to be one object.
        stride, layout: As for `restore_map`.
        fill: A map's value where there is no window. By default that is an error.
        finish: Is applied to each band of a map's rows once it is blended, as in
            `lambda scores: scores.argmax(0).astype("uint8")`. Only its results are kept.
        allocate: Makes a map from its shape and dtype, such as one that is mapped to a file.
    """
    iou = checks.number("iou", iou, 0, 1)
    if layout is not None:
        checks.choice("layout", layout, ("CHW", "HWC"))
    pieces: Iterable[_WindowOutput] = (_WindowOutput.of(*pair) for pair in predictions)
    if isinstance(predictions, Sequence):
        pieces = sorted(pieces, key=lambda piece: piece[:3])
    for number, group in groupby(_in_order(pieces), lambda piece: piece.scene):
        own = chain([first := next(group)], group)  # noqa: B031
        height, width = to_numpy(first.sample["scene_size"]).tolist()
        scene = {"scene": number, "scene_size": (height, width)}
        scene |= {name: first.sample[name] for name in ("key", "image_id") if name in first.sample}
        if "key" in scene:
            scene["key"] = str(scene["key"]).rpartition("#")[0]
        if isinstance(first.output, Mapping) and not first.output.keys().isdisjoint(_SHAPES):
            yield scene, _objects(list(map(_placed, own)), (height, width), iou)
        else:
            blend = partial(
                MapBlender, (height, width), fill=fill, finish=finish, allocate=allocate
            )
            yield scene, _maps(own, blend, stride, layout)


def _in_order(pieces: Iterable[_WindowOutput]) -> Iterator[_WindowOutput]:
    seen, last = set[int](), None
    for piece in pieces:
        if piece.scene in seen and (last is None or piece.scene != last[0] or piece[:3] <= last):
            raise ValueError(
                "the windows must come once each, in their source's order; give the loader "
                "shuffle=False, or pass a list, which is sorted"
            )
        seen.add(piece.scene)
        last = piece[:3]
        yield piece


def _maps(
    pieces: Iterable[_WindowOutput],
    blend: Callable[[bool], MapBlender],
    stride: float,
    layout: str | None,
) -> Any:
    blends: dict[Any, MapBlender] = {}
    for piece in pieces:
        output, size = piece.output, (piece.bottom - piece.top, piece.right - piece.left)
        maps = dict(enumerate(output)) if isinstance(output, tuple) else output
        for name, given in (maps if isinstance(maps, Mapping) else {None: maps}).items():
            values = to_numpy(given)
            bands_last = _has_bands_last(values.shape, piece, stride, layout)
            if stride != 1 or (piece.transform != np.eye(3)).any():
                options: Any = {"layout": "HWC" if bands_last else "CHW", "stride": stride}
                values = restore_map(values, piece.transform, size, **options)
            corner = slice(size[0]), slice(size[1])
            values = values[corner] if bands_last else values[(..., *corner)]
            blends[name] = blends.get(name) or blend(bands_last)
            blends[name].add(values, piece.left, piece.top)
    results = {name: one.result() for name, one in blends.items()}
    return tuple(results.values()) if isinstance(output, tuple) else results.get(None, results)


def _has_bands_last(
    shape: tuple[int, ...], piece: _WindowOutput, stride: float, layout: str | None
) -> bool:
    """Whether a map is (H, W, C). One that is not as large as the model's input is refused."""
    seen = to_numpy(piece.sample.get("image_size", ())) / stride
    if not len(seen):
        seen = np.array([piece.bottom - piece.top, piece.right - piece.left]) / stride
    sides = {"CHW": shape[-2:], "HWC": shape[:2]} if len(shape) in (2, 3) else {}
    fitting = [n for n, own in sides.items() if layout in (None, n) and (abs(own - seen) < 1).all()]
    if not fitting:
        raise ValueError(
            f"an output of shape {shape} is no map of a window of {tuple(seen.tolist())}; give a "
            "coarser map's `stride`, and detections as a dict with 'boxes', 'labels' and 'scores'"
        )
    if len(fitting) == 2 and len(shape) == 3:
        raise ValueError(f"a map of shape {shape} may be either; pass layout='CHW' or layout='HWC'")
    return fitting == ["HWC"]


def _placed(piece: _WindowOutput) -> tuple[tuple[int, ...], dict[str, Array]]:
    """A window, and its detections in the image's coordinates, with their `outlines`."""
    found = {name: as_array(name, values) for name, values in piece.output.items()}
    shape = next(name for name in _SHAPES if name in found)
    count, window = len(found[shape]), (piece.left, piece.top, piece.right, piece.bottom)
    if wrong := [name for name, values in found.items() if values.shape[:1] != (count,)]:
        raise ValueError(f"{wrong} must have a row for each of the {count} boxes")
    back = geometry.scale_and_shift(1, shift=window[:2]) @ np.linalg.inv(piece.transform)
    if shape == "boxes":
        corners = found[shape].reshape(-1, 4)[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    else:
        corners = rotated.corners_of(found[shape].reshape(-1, 5))
    found["outlines"] = geometry.move_points(corners, back)
    if "keypoints" in found and count:
        found["keypoints"] = points = found["keypoints"].astype(np.float32)
        points[..., :2] = geometry.move_points(points[..., :2], back)
    if "masks" in found:
        size = (piece.bottom - piece.top, piece.right - piece.left)
        planes = (mask.reshape(mask.shape[-2:]) for mask in found["masks"])
        masks = [restore_map(plane, piece.transform, size) > 0.5 for plane in planes]
        found["masks"] = np.array(masks, bool).reshape(count, *size)
        found["window"] = np.tile(window, (count, 1))
    is_real = found.get("labels", np.zeros(count)) >= 0
    return window, {name: values[is_real] for name, values in found.items()}


def _objects(
    placed: list[tuple[tuple[int, ...], dict[str, Array]]], size: tuple[int, int], iou: float
) -> dict[str, Array]:
    windows, parts = np.array([window for window, _ in placed]), [found for _, found in placed]
    counts = [len(part["outlines"]) for part in parts]
    parts = [part for part in parts if len(part["outlines"])] or parts[:1]
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    outlines = found.pop("outlines")
    boxes, zeros = geometry.hulls_of(outlines), np.zeros(len(outlines), np.int64)
    groups = groups_of(outlines, found.get("labels", zeros), windows, offsets_of(counts), iou)

    # An object is its best detection that is whole, or else all its parts together.
    is_cut = are_cut(boxes, windows.repeat(counts, axis=0), size)
    scores, areas = found.get("scores", zeros), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    order = np.lexsort((-np.where(is_cut, areas, scores), is_cut, groups))
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    ends, chosen = np.append(starts[1:], len(order)), order[starts]
    result = {name: values[chosen] for name, values in found.items()}
    result["boxes"] = boxes[chosen]
    if "rotated_boxes" in found:
        result["rotated_boxes"] = rotated.around(outlines[chosen])
    for place in np.flatnonzero(is_cut[chosen] & (ends[: len(starts)] - starts > 1)).tolist():
        corners = outlines[order[starts[place] : ends[place]]].reshape(1, -1, 2)
        result["boxes"][place] = geometry.hulls_of(corners)[0]
        if "rotated_boxes" in found:
            result["rotated_boxes"][place] = rotated.around(corners)[0]
    ranking = np.argsort(-scores[chosen], kind="stable")
    return {name: values[ranking] for name, values in result.items()}
