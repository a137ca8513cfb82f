"""The base classes of ops, and what each op declares to the engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from batchfeed.core.columns import Columns
from batchfeed.core.draws import Draws
from batchfeed.core.kinds import BOXES, COLOURED, FLOW, IGNORE, IMAGE, SPATIAL, VIDEO, Kind, Kinds
from batchfeed.core.scene import Border, Scene
from batchfeed.ops.arguments import Checked


class Op(Checked, ABC):
    """An op that plans for a whole batch at once, and leaves the pixels to the native core.

    Subclasses are frozen dataclasses. The class's name seeds its draws: renaming it changes them.
    """

    # The kinds, or names, of the fields that it changes. It is skipped if `keys` has none of them.
    changes: ClassVar[frozenset[Kind | str]] = COLOURED
    # The fields that it looks at, which are read even if `keys` leaves them out.
    reads: ClassVar[frozenset[Kind | str]] = frozenset()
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
    # Whether it makes masks binary, so that they are padded with 0 and not with the ignore value.
    binary_masks: ClassVar[bool] = False

    @property
    def title(self) -> str:
        """The op's name in error messages."""
        return type(self).__name__

    @abstractmethod
    def plan(self, scene: Scene, draws: Draws) -> None:
        """Draw parameters for every row, and tell the scene what to do."""


class Geometric(Op):
    """The base of an op that moves pixels.

    Its `plan` calls `scene.crop`, `flip`, `resize` or `warp`, which move every annotation too.
    """

    changes: ClassVar[frozenset[Kind | str]] = SPATIAL
    reads: ClassVar[frozenset[Kind | str]] = frozenset({IMAGE, VIDEO, FLOW, BOXES})
    conditional = True


class Colour(Op):
    """The base of an op that changes only the values of images, through `scene.recolour`."""

    conditional = True


class Selection(Op):
    """The base of an op that chooses what to decode, such as a clip's frames."""

    follows_normalize = True

    @abstractmethod
    def select(self, columns: Columns, draws: Draws, kinds: Kinds) -> Columns:
        """The columns with the choice made."""

    def plan(self, scene: Scene, draws: Draws) -> None:
        raise ValueError("it chooses what is decoded, so move it before functions and Views")


def border_of(op: Op) -> Border:
    """The `Border` for an op's `padding_mode`, `fill` and `mask_fill`, or their defaults."""
    given = vars(op)
    return Border(
        given.get("padding_mode", "constant"), given.get("fill", 0), given.get("mask_fill", IGNORE)
    )
