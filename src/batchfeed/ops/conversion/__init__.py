"""The transforms of torchvision, timm and Albumentations as ops. No module here imports them.

`pipeline` walks a transform's steps and asks `table` for each. The `from_*` modules fill that
table, with the ops of `bf.ops` and those in `moves`, `recolouring`, `policies` and `imitation`.
What has no converter runs through `as_is`. `calls` takes the arguments of one call.
"""

from batchfeed.ops.conversion import from_albumentations, from_timm, from_torchvision  # noqa: F401
from batchfeed.ops.conversion.calls import Call
from batchfeed.ops.conversion.forms import Form
from batchfeed.ops.conversion.pipeline import Conversion, Step, convert, converted
from batchfeed.ops.conversion.table import family_of

__all__ = ["Call", "Conversion", "Form", "Step", "convert", "converted", "family_of"]
