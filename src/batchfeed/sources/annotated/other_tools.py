"""Annotation formats that batchfeed recognises but does not read, each with its way out."""

from __future__ import annotations

import re

from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.annotated.split_files import annotation_folders
from batchfeed.sources.base import Source
from batchfeed.sources.format import LIKELY, NO, Format, Options
from batchfeed.sources.listing import Listing

_EXPORT = "export the set again as COCO"
_TABULATE = "write its boxes as a table with the columns filename, class, xmin, ymin, xmax and ymax"
_NUMBER = rb"[ \t]+-?[\d.]+(?:e[-+]?\d+)?"

# The name of each format, what the start of one of its files holds, and the remedy.
_FORMATS = (
    ("CVAT's XML", rb"<annotations>\s*<version>", _EXPORT),
    ("Label Studio's export", rb'original_width"+:|"from_name"\s*:', _EXPORT),
    ("the VGG Image Annotator's format", rb'shape_attributes|"_via_', _EXPORT),
    ("Create ML's JSON", rb'"label"\s*:[^{}]*"coordinates"\s*:\s*\{', f"{_EXPORT}, or {_TABULATE}"),
    ("Datumaro's JSON", rb'"categories"\s*:\s*\{\s*"label"', _EXPORT),
    ("Supervisely's JSON", rb'"classTitle"\s*:', _EXPORT),
    ("a list of images and boxes", rb"\A.+\.(?i:jpe?g|png)(?: (?:\d+,){4}\d+)+\s", _TABULATE),
    ("KITTI's labels", rb"\A\W*[A-Za-z]\S*(?:%b){14}" % _NUMBER, _TABULATE),
)
_EXTENSIONS = (".json", ".xml", ".csv", ".txt")


class OtherTools(Format):
    """Claims those formats only to refuse them."""

    def claim(self, listing: Listing, options: Options) -> float:
        # Less than a format that reads a conversion beside it. Explicit options overrule this.
        is_meant = options.keys() - {"mode", "exif", "max_pixels"}
        return 0.9 * LIKELY if not is_meant and _refusal(listing) else NO

    def choose_split(self, listing: Listing, split: str | None, options: Options) -> str | None:
        return split

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        raise _refusal(listing) or FormatError(f"{listing.path} changed while it was opened")


def _refusal(root: Listing) -> FormatError | None:
    for folder in annotation_folders(root):
        labels = folder.inside("label_2", "labels", "ann")
        for inner in (folder, *(labels.survey(each=2, most=3) if labels else ())):
            for name in inner.having(*_EXTENSIONS)[:6]:
                head = inner.head(name, 1 << 14)
                for title, mark, remedy in _FORMATS:
                    if re.search(mark, head):
                        cause = f"this is {title}, which batchfeed does not read"
                        remedy += "; to read the images alone, use bf.sources.Images"
                        return FormatError.of(Fault(inner.join(name), cause), remedy=remedy)
    return None
