"""The formats that consist of folders of pictures, with masks, tables or lists beside them."""

from batchfeed.sources.folders.paired import PairedFiles, PairedFolders
from batchfeed.sources.folders.plain import ClassFolders, ClipFolders, LooseImages
from batchfeed.sources.folders.published import PUBLISHED
from batchfeed.sources.folders.tabled import TableFiles

FORMATS = (
    *PUBLISHED,
    PairedFolders(),
    PairedFiles(),
    TableFiles(),
    ClipFolders(),
    ClassFolders(),
    LooseImages(),
)
