"""Images and videos without annotations: loose, or in a folder for each class."""

from __future__ import annotations

import os
import re
import reprlib
from collections.abc import Sequence

from batchfeed.codecs import video
from batchfeed.codecs.foreign import EXTENSIONS, UNREADABLE
from batchfeed.core.errors import FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.clips import Frames, Videos
from batchfeed.sources.combinators import Subset
from batchfeed.sources.files import ImageFolder, Images, holds
from batchfeed.sources.folders.captioned import with_captions
from batchfeed.sources.format import FALLBACK, NO, Format, Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import some
from batchfeed.sources.splits import find_split, split_folders

_FRAMES = 16  # in a clip, unless the options say otherwise
_PARTS_OF_A_CLASS = 4
_NO_CLASS = re.compile(r"test(ing)?|val(idation)?|unlabell?ed", re.IGNORECASE)
_FLOW_NAME = re.compile(r"(?:flow_([xy])_\d+|([xy])_\d{5})\.\w+")


class LooseImages(Format):
    """Image files, or a folder of them."""

    reads_annotations = False

    def claim(self, listing: Listing, options: Options) -> float:
        return FALLBACK if listing.having(*EXTENSIONS, *UNREADABLE) else NO

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        return with_captions(listing, Images, options)


class ClassFolders(Format):
    """A folder for each class. Its splits may lie inside it, as cat/train and cat/test do."""

    reads_annotations = False

    def claim(self, listing: Listing, options: Options) -> float:
        folders = map(listing.child, listing.folders)
        return FALLBACK if any(holds(one, (*EXTENSIONS, *UNREADABLE)) for one in folders) else NO

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        first, last = (split_folders(listing.child(listing.folders[end])) for end in (0, -1))
        return first if len(first) > 1 and last else ()

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        if "classes" not in options and (doubt := _doubt(listing, split)):
            raise FormatError(
                f"{listing.path} {doubt}. If its folders are classes, pass "
                f"classes={reprlib.repr(listing.folders)}"
            )
        source = with_captions(listing, ImageFolder, options)
        if split is None:
            return source
        start = len(os.path.join(listing.path, ""))
        folders = [str(source.key(i))[start:].split(os.sep)[1] for i in range(len(source))]
        wanted = {name for name in set(folders) if find_split(split, [name])}
        return Subset(source, [name in wanted for name in folders])


def _doubt(top: Listing, split: str | None) -> str | None:
    """Why the folders of `top` may not be its classes, and what to open if they are not."""
    if name := next(filter(_NO_CLASS.fullmatch, top.folders), None):
        return f"holds {name} among its folders; open it alone, or leave it out of `classes`"
    first, last = (_classes_in(top.child(top.folders[end]), split) for end in (0, -1))
    names = first.folders
    # Domains repeat a set's many classes. A few folders, as indoor and outdoor, divide a class.
    are_many = len(names) > max(len(top.folders), _PARTS_OF_A_CLASS) and _are_words(names)
    if names == last.folders and (are_many or (first is last and len(names) > 1)):
        return f"has the folders {some(names)} further down; open one such as {first.path}"
    initials = [top.folders[0], top.folders[-1]]
    below = [{n[0] for n in top.child(one).folders if n[1:2].isalpha()} for one in initials]
    if initials[0].isalpha() and below == [{initial} for initial in initials]:
        return "sorts folders by their first letter; list images and labels for bf.sources.Table"
    return None


def _classes_in(folder: Listing, split: str | None) -> Listing:
    """The level below a class folder at which there might be classes again."""
    if name := split and find_split(split, folder.folders):
        folder = folder.child(name)
    return folder.child(folder.folders[0]) if len(folder.folders) == 1 else folder


def _are_words(names: list[str]) -> bool:
    """Unlike 2023 and 2024, or part1 and part2."""
    return len({re.sub(r"[\W\d]", "", name) for name in names}) > 1


class ClipFolders(Format):
    """Video files, and folders of frames. RGB frames look like images, so only `frames` tells."""

    reads_annotations = False

    def claim(self, listing: Listing, options: Options) -> float:
        return NO if self._source(listing, options) is None else 1.5 * FALLBACK

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        source = self._source(listing, options) or Videos
        return build(source, listing.path, **{"frames": _FRAMES, **options})

    def _source(self, listing: Listing, options: Options) -> type[Videos | Frames] | None:
        """Judge by the first folder of videos or images. A lone demo beside folders is no set."""
        for one in listing.survey(each=3, most=16):
            videos, images = len(one.having(*video.EXTENSIONS)), one.having(*EXTENSIONS)
            if videos > 1 or ((videos or images) and not one.folders):
                break
        else:
            videos, images = len(listing.having(*video.EXTENSIONS)), listing.having(*EXTENSIONS)
        if videos and ("frames" in options or videos >= len(images)):
            return Videos
        flows = (_FLOW_NAME.fullmatch(name) for name in images if name[0] in "fxy")
        has_flow = len({found[1] or found[2] for found in flows if found}) == 2
        return (
            Frames if images and listing.is_folder and ("frames" in options or has_flow) else None
        )
