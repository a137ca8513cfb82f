"""Converters for the classes in timm's `create_transform`.

`MaybeToTensor` and `MaybePILToTensor` share their converters with torchvision's classes.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from batchfeed.core.scene import Border
from batchfeed.ops.containers import RandomChoice
from batchfeed.ops.conversion.forms import Form
from batchfeed.ops.conversion.from_torchvision import FILTERS, on_images
from batchfeed.ops.conversion.imitation import imitated
from batchfeed.ops.conversion.moves import Fit, PadTo
from batchfeed.ops.conversion.policies import RECOLOURINGS, WARPS, Candidate, TimmPolicy
from batchfeed.ops.conversion.recolouring import Erasings
from batchfeed.ops.conversion.table import Arguments, converts, is_stock, require
from batchfeed.ops.crops import CenterCrop, RandomCrop, RandomResizedCrop


def _filters(given: Any) -> tuple[str, ...]:
    """Our names for timm's `interpolation`, which is one filter or several to draw from."""
    names = [getattr(f, "value", f) for f in (given if isinstance(given, Sequence) else [given])]
    require(FILTERS.keys() >= set(names), f"interpolation={given} has no native op")
    return tuple(FILTERS[name] for name in names)


def _with_each_filter(t: Arguments, form: Form, make: Callable[[str], Any]) -> Any:
    require(form.type != "array", "it is given an array")
    ops = [make(name) for name in _filters(t.interpolation)]
    ops = [imitated(op, Form(form.type)) if form.planar else op for op in ops]
    return RandomChoice(ops) if len(ops) > 1 else ops


@converts("timm", "RandomResizedCropAndInterpolation")
def _resized_crop(t: Arguments, form: Form) -> Any:
    return _with_each_filter(t, form, partial(RandomResizedCrop, t.size, t.scale, t.ratio))


@converts("timm", "ResizeKeepRatio")
def _keep_ratio(t: Arguments, form: Form) -> Any:
    options = {
        "inside": t.longest,
        "zoom": tuple(t.random_scale_range),
        "zoom_p": t.random_scale_prob,
        "zoom_power": -0.5 if t.random_scale_area else 1,
        "stretch": tuple(t.random_aspect_range),
        "stretch_p": t.random_aspect_prob,
    }
    return _with_each_filter(t, form, lambda name: Fit((tuple(t.size),), name, True, **options))


@converts("timm", "CenterCropOrPad RandomCropOrPad")
def _crop_or_pad(t: Arguments, form: Form) -> Any:
    require(form.type != "array", "it is given an array")
    size, fill = tuple(t.size), tuple(t.fill) if isinstance(t.fill, Sequence) else t.fill
    if t.class_name == "CenterCropOrPad":
        return [PadTo(size, Border(t.padding_mode, fill)), CenterCrop(size)]
    return [PadTo(size, Border(t.padding_mode, fill), None), RandomCrop(size)]


def _policy(changes: Sequence[Any], layers: int, form: Form, **choice: Any) -> TimmPolicy:
    require(form.type == "pillow", "it is not given a Pillow image")
    module, settings = sys.modules["timm.data.auto_augment"], set()
    for each in changes:
        require(is_stock(each) and type(each) is module.AugmentOp, "it has a change of your own")
        name, options = each.name, each.kwargs
        require(name in RECOLOURINGS or name in WARPS, f"its change {name} has no native op")
        functions = (getattr(f, "func", f) for f in (each.aug_fn, each.level_fn) if f)
        require(all(f.__module__ == module.__name__ for f in functions), f"its {name} is your own")
        shifts = each.hparams.get("translate_const", 0), each.hparams.get("translate_pct", 0.45)
        looks = _filters(options["resample"]), tuple(options["fillcolor"]), shifts
        settings.add((max(each.magnitude_std, 0), each.magnitude_max or 10, *looks))
    require(len(settings) == 1 and layers > 0, "its changes differ in their settings")
    candidates = tuple(Candidate(each.name, each.prob, each.magnitude) for each in changes)
    return TimmPolicy(layers, *settings.pop(), candidates, **choice)


@on_images("timm", "RandAugment", rounds=True)
def _rand_augment(t: Arguments, form: Form) -> Any:
    weights = None if t.choice_weights is None else tuple(map(float, t.choice_weights))
    require(weights is None or min(weights) > 0, "one of its weights is 0")
    return _policy(t.ops, t.num_layers, form, weights=weights)


@on_images("timm", "AutoAugment", rounds=True)
def _auto_augment(t: Arguments, form: Form) -> Any:
    require(len(set(map(len, t.policy))) == 1, "its sub-policies differ in length")
    changes = [change for group in t.policy for change in group]
    return _policy(changes, len(t.policy[0]), form, in_groups=True)


@converts("timm", "RandomErasing")
def _erasing(t: Arguments, form: Form) -> Any:
    require(form.planar and form.dtype == "float32", "it is not given a tensor of floats")
    t.first("num_splits", "device", "mode")  # two are for batches, and the last is kept twice
    low, high = map(math.exp, t.log_aspect_ratio)
    mode = "pixel" if t.per_pixel else "rand" if t.rand_color else "const"
    count = t.min_count, t.max_count
    return Erasings(t.probability, (t.min_area, t.max_area), (low, high), mode, count)
