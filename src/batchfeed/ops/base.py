"""What the engine asks of an op."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from batchfeed.core.columns import Columns
from batchfeed.core.draws import Draws
from batchfeed.core.fields import COLOURED, SPATIAL
from batchfeed.core.scene import Scene


class Op(ABC):
    """An op that plans for a whole batch at once, and leaves the pixels to the native core.

    Subclasses are frozen dataclasses.
    """

    # The kinds of field that it changes. It is skipped if `keys` asks for none of them.
    changes: ClassVar[frozenset[str]] = COLOURED
    # The fields that it looks at, which are read even if `keys` leaves them out.
    reads: ClassVar[frozenset[str]] = frozenset()
    # Whether it may come after Normalize.
    follows_normalize: ClassVar[bool] = False
    # Whether it leaves the rows alone that are not `scene.active`, as RandomApply needs.
    conditional: ClassVar[bool] = False
    # Whether no op that reads boxes may follow it.
    ends_boxes: ClassVar[bool] = False
    # How many other rows of the global batch each row needs; see `Scene.partners`.
    partners: ClassVar[int] = 0
    # Whether it has pixels made early, to compute with them in NumPy. `explain()` says so.
    in_numpy: ClassVar[bool] = False
    # Whether it leaves masks no ignore value, so that they must be padded with 0.
    binary_masks: ClassVar[bool] = False

    @abstractmethod
    def plan(self, scene: Scene, draws: Draws) -> None:
        """Draw parameters for every row, and tell the scene what to do."""

    def _set(self, **values: Any) -> None:
        """Store checked arguments, from `__post_init__`."""
        for name, value in values.items():
            object.__setattr__(self, name, value)


class Geometric(Op):
    """An op that moves pixels, and every annotation with them."""

    changes = SPATIAL
    reads = frozenset({"image", "video", "flow", "boxes"})
    conditional = True


class Colour(Op):
    """An op that changes the values of images, and nothing else."""

    conditional = True


class Selection(Op):
    """An op that chooses among what a source offers, before any picture is opened."""

    follows_normalize = True

    @abstractmethod
    def select(self, columns: Columns, draws: Draws) -> Columns: ...

    def plan(self, scene: Scene, draws: Draws) -> None:
        raise ValueError("it chooses what is decoded, so move it before functions and Views")
