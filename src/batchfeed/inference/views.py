"""Test-time augmentation: several views of each picture, and the mean of a model's answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from batchfeed.core.kinds import MEASURES
from batchfeed.core.tensors import is_torch, to_numpy
from batchfeed.core.types import Array, Sample
from batchfeed.detection.restoring import restore_map
from batchfeed.engine.pipeline import Pipeline
from batchfeed.engine.stages import Entry, Stage, Stages, Work
from batchfeed.ops.containers import Views
from batchfeed.ops.values import Normalize

_OWN = "own"  # the view that the loader gives without augmentation


class Augmentation:
    """A loader's pipeline that also makes the views `tta` of `field`, from one decode.

    Attributes:
        pipeline: Gives each view's fields under names that end in the view's.
        endings: The suffix of each view's fields, such as ".1".
    """

    def __init__(self, plain: Pipeline, field: str, tta: Any) -> None:
        kinds = plain.stages.kinds
        if not isinstance(tta, (list, tuple)) or not tta:
            raise TypeError(
                "tta must be a list of views, each a list of ops, as in "
                "[[], [bf.ops.RandomHorizontalFlip(1)]]"
            )
        if callable(plain.collate) or any(entry.views for entry in plain.stages.entries()):
            raise ValueError("tta needs a loader without Views and without a collate function")
        if not kinds[field].picture:
            raise ValueError(f"tta needs a picture; declare it, with kinds={{{field!r}: 'image'}}")
        names = [_OWN if ops in ([], ()) else str(number) for number, ops in enumerate(tta)]
        views = {_OWN: [], **dict(zip(names, tta, strict=True))}
        self.endings = [f".{name}" for name in names]

        extras = ["index", "valid", "original_size"]
        extras += [f"{measure}.{view}" for view in views for measure in ("image_size", "transform")]
        keys = None
        if plain.keys is not None:
            if field not in plain.keys:
                raise ValueError(f"the model takes {field!r}, but the loader's keys lack it")
            own = [name for name in plain.keys if kinds[name] not in MEASURES]
            own = [f"{name}.{_OWN}" if kinds[name].spatial else name for name in own]
            keys = tuple(dict.fromkeys([*own, *(f"{field}.{view}" for view in views)]))
        rules = {n: rule for n, rule in plain.rules.items() if not kinds[n].spatial}
        for name in plain.rules.keys() - rules.keys():
            rules |= {f"{name}.{view}": plain.rules[name] for view in views}
        stages = _with_views(plain.stages, views)
        self.pipeline = replace(
            plain, stages=stages, keys=keys, collate=rules, extras=tuple(extras)
        )

    def seen_as(self, batch: Mapping[str, Any], ending: str = f".{_OWN}") -> dict[str, Any]:
        """The batch as a loader would give it whose ops end in that view."""
        others = tuple({*self.endings, f".{_OWN}"} - {ending})
        return {n.removesuffix(ending): v for n, v in batch.items() if not n.endswith(others)}

    def mean(self, sample: Sample, answers: Sequence[tuple[Sample, Any]]) -> Any:
        """One output, from each view's sample and output. Maps are laid over `sample`'s picture."""
        views, outputs = zip(*answers, strict=True)
        if isinstance(first := outputs[0], Mapping):
            if "boxes" in first:
                raise ValueError(
                    "tta averages scores and maps, but not boxes; predict with a loader for each "
                    "view, and join the results of restore_boxes by bf.detection.nms"
                )
            return {n: self.mean(sample, [(v, out[n]) for v, out in answers]) for n in first}
        if isinstance(first, (list, tuple)):
            parts = zip(*outputs, strict=True)
            means = [self.mean(sample, list(zip(views, part, strict=True))) for part in parts]
            return getattr(first, "_make", type(first))(means)
        if first is None:
            return None
        arrays = [to_numpy(output) for output in outputs]
        if arrays[0].dtype.kind != "f":
            raise ValueError(
                f"tta averages floats, but the model gives {arrays[0].dtype}; return its scores, "
                "and take the argmax or the threshold of their mean"
            )
        if arrays[0].ndim > 1 and (axes := _map_axes(sample, views, arrays)):
            mean = _mean_map(sample, views, arrays, *axes)
        else:
            mean = np.asarray(np.mean(arrays, axis=0, dtype=np.float64))
        return first.new_tensor(mean) if is_torch(first) else mean.astype(arrays[0].dtype)[()]


def _with_views(stages: Stages, views: Mapping[str, Any]) -> Stages:
    """Insert the views before Normalize, as no op that moves pixels may follow that."""
    head, tail = list(stages.stages), list[Stage]()
    for number, stage in enumerate(stages.stages):
        if any(marks := [isinstance(entry.op, Normalize) for entry in stage.entries]):
            place = marks.index(True)
            tail = [replace(stage, entries=stage.entries[place:]), *head[number + 1 :]]
            head[number:] = [replace(stage, entries=stage.entries[:place])] if place else []
            break
    last = [entry.op for stage in tail for entry in stage.entries]
    Stages.of(Views({name: [ops, last] for name, ops in views.items()}))  # checks their order
    own = {name: Stages.of(ops) for name, ops in views.items()}
    whole = {name: replace(view, stages=(*view.stages, *tail)) for name, view in own.items()}
    entry = Entry("tta", Views(views), views=whole, decodes_once=True)
    return replace(stages, stages=(*head, Stage(Work.VIEWS, (entry,))))


def _size(sample: Sample) -> Array:
    return to_numpy(sample["image_size"])


def _map_axes(
    sample: Sample, views: Sequence[Sample], arrays: list[Array]
) -> tuple[int, int] | None:
    """The height's axis and the stride, if the arrays cover their views. Else None, for scores."""
    rank = arrays[0].ndim
    # Two short axes and no others are as likely a table of scores as a coarse map.
    for stride in (1, 2, 4) if rank == 2 else (1, 2, 4, 8, 14, 16, 32, 64):
        for axis in dict.fromkeys([rank - 2, max(rank - 3, 0)]):
            gaps = (
                np.abs(_size(view) / stride - array.shape[axis : axis + 2]).max()
                for view, array in zip(views, arrays, strict=True)
            )
            if max(gaps) < 1:
                return axis, stride
    is_unmoved = all(np.array_equal(_moves(sample, view), np.eye(3)) for view in views)
    if len({a.shape for a in arrays}) == 1 and (is_unmoved or arrays[0].squeeze().ndim < 2):
        return None
    raise ValueError(
        f"an output of shape {arrays[0].shape} is no map of a picture of "
        f"{_size(views[0]).tolist()}, so tta cannot undo the views; resize a map to its input "
        "within the model, and flatten scores. Points and boxes cannot be averaged"
    )


def _moves(sample: Sample, view: Sample) -> Array:
    """The matrix from the sample's picture to the view's."""
    own, other = (to_numpy(one["transform"]).astype(np.float64) for one in (sample, view))
    if np.isnan([own, other]).any():
        raise ValueError(
            "a function among the ops moves the picture, so tta cannot bring maps back; "
            "use bf.ops for that step"
        )
    return np.eye(3) if (own == other).all() else np.asarray(other @ np.linalg.inv(own))


def _mean_map(
    sample: Sample, views: Sequence[Sample], arrays: list[Array], axis: int, stride: int
) -> Array:
    """Map each view's output back to the sample, and average each pixel over its views."""
    size = arrays[0].shape[axis : axis + 2]
    if (_size(views[0]) != _size(sample)).any():
        size = tuple((-(-_size(sample) // stride)).tolist())
    total, counts = np.zeros((), np.float32), np.zeros(size, np.float32)
    for view, array in zip(views, arrays, strict=True):
        planes = np.moveaxis(array, (axis, axis + 1), (-2, -1))
        stack = planes.reshape(-1, *planes.shape[-2:])
        shown = np.ones(size, bool)
        if (moves := _moves(sample, view)).tolist() != np.eye(3).tolist() or stack[0].shape != size:
            to_view = np.diag([*(stack.shape[1:] / _size(view))[::-1], 1])
            matrix = to_view @ moves @ np.diag([*(_size(sample) / size)[::-1], 1])
            shown = restore_map(np.ones(stack.shape[1:], bool), matrix, size)
            stack = restore_map(stack, matrix, size, layout="CHW")
        total, counts = total + stack.reshape(*planes.shape[:-2], *size), counts + shown
    if not counts.all():
        raise ValueError("no view of tta shows all of the picture's map; add the view []")
    return np.moveaxis(total / counts, (-2, -1), (axis, axis + 1))
