"""Text files that list the samples of a split, such as train.txt."""

from __future__ import annotations

import re

from batchfeed.codecs import video
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.combinators import Subset
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import folded, stem
from batchfeed.sources.splits import in_order, role_of
from batchfeed.sources.text import read_lines

_EXTENSION = re.compile(rf"\.({'|'.join(e[1:] for e in (*EXTENSIONS, *video.EXTENSIONS))})(\s.*)?$")


def split_lists(folder: Listing) -> dict[str, str]:
    """Each split's list: in the folder, in `splits`, or in the newest year of `ImageSets`."""
    places = [folder]
    if inner := folder.inside("splits", "ImageSets"):
        years = [name for name in reversed(inner.folders) if name.isdigit()]
        places += [inner, *map(inner.child, years or inner.folders[-1:])]
    for place in places:
        lists = {
            stem(name): place.join(name) for name in place.having(".txt") if role_of(stem(name))
        }
        if len(lists) > 1:
            return {split: lists[split] for split in in_order(lists)}
    return {}


def listed(source: Source, path: str, lines: dict[int, str] | None = None) -> Source:
    """The samples that a list names: each by the end of its path, or by its folder's name."""
    wanted = {
        _EXTENSION.sub("", folded(line).replace("\\", "/")).removeprefix(".").strip("/"): number
        for number, line in (read_lines(path) if lines is None else lines).items()
    }
    depths = {name.count("/") + 1 for name in wanted}
    indices, found = [], set()
    for index in range(len(source)):
        parts = stem(folded(str(source.key(index)))).split("/")
        if names := wanted.keys() & {parts[-2], *("/".join(parts[-depth:]) for depth in depths)}:
            indices.append(index)
            found |= names
    if lost := [name for name in wanted if name not in found]:
        faults = (Fault(path, f"there is no {n!r}", f"line {wanted[n]}", "missing") for n in lost)
        raise FormatError.of(*faults)
    return Subset(source, indices)
