"""The stable names for your own ops and formats; see docs/extending.md."""

from batchfeed.core.draws import Draws
from batchfeed.core.errors import Fault
from batchfeed.core.scene import Border, Scene
from batchfeed.ops.base import Colour, Geometric
from batchfeed.sources.base import Source
from batchfeed.sources.format import Format
from batchfeed.sources.listing import Listing
from batchfeed.sources.opening import register

__all__ = [
    "Border",
    "Colour",
    "Draws",
    "Fault",
    "Format",
    "Geometric",
    "Listing",
    "Scene",
    "Source",
    "register",
]
