"""Turns transforms of torchvision, timm and Albumentations into ops, without importing them.

`pipeline` walks a transform's steps and looks each up in `table`. The `from_*` modules fill that
table, with the ops of `bf.ops` and those in `moves`, `recolouring`, `policies` and `imitation`. A
step that has no converter runs in Python, through `as_is`. `calls` translates the arguments and the
result of one call of a transform. A `Form` is the type that the image has between two steps.
"""

from batchfeed.ops.conversion import from_albumentations, from_timm, from_torchvision  # noqa: F401
from batchfeed.ops.conversion.calls import Call
from batchfeed.ops.conversion.forms import Form
from batchfeed.ops.conversion.pipeline import Conversion, Step, convert, converted
from batchfeed.ops.conversion.table import family_of

__all__ = ["Call", "Conversion", "Form", "Step", "convert", "converted", "family_of"]
