"""Ops that turn annotations into training targets."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np

from batchfeed.core import checks
from batchfeed.core.columns import numeric
from batchfeed.core.draws import Draws
from batchfeed.core.errors import refuse
from batchfeed.core.scene import Scene
from batchfeed.core.types import Array
from batchfeed.ops.base import Op


@dataclass(frozen=True)
class OneHot(Op):
    """Turn `label` into float32 (num_classes,). A label outside the classes is an error.

    Args:
        num_classes: The length of the result.
        smoothing: The share of the weight that is spread evenly over all classes.
    """

    num_classes: int
    _: KW_ONLY
    smoothing: float = 0.0

    changes = frozenset({"label"})
    follows_normalize = True

    def __post_init__(self) -> None:
        checks.integer("num_classes", self.num_classes, 1)
        checks.number("smoothing", self.smoothing, 0, 1)

    def plan(self, scene: Scene, draws: Draws) -> None:
        scene.columns["label"] = one_hot(scene, self.num_classes, self.smoothing)


def one_hot(scene: Scene, classes: int, smoothing: float) -> Array:
    labels = numeric(scene.columns.get("label"))
    if labels is None or labels.dtype.kind not in "iu" or labels.size != len(scene):
        raise ValueError("every sample needs a 'label' that is one integer")
    labels = labels.reshape(-1)
    refuse(
        (labels < 0) | (labels >= classes),
        lambda row: ValueError(f"label {labels[row]} is outside 0..{classes - 1}"),
    )
    weights = np.full((len(scene), classes), smoothing / classes, np.float32)
    weights[np.arange(len(scene)), labels] = 1 - smoothing + smoothing / classes
    return weights
