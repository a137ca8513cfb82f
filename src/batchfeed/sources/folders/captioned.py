"""Images that each have their caption in a text file beside them, as a.jpg has in a.txt."""

from __future__ import annotations

import os
import re
from typing import Any

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.columns import Columns
from batchfeed.core.errors import FormatError, RowFaults, naming_field
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.base import FieldNames, Source, wants
from batchfeed.sources.companions import NAMES_SEEN
from batchfeed.sources.files import FileSource, ImageFolder, Images
from batchfeed.sources.format import Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import stem
from batchfeed.sources.text import decode_text
from batchfeed.storage.files import read_files

_ENDINGS = (".txt", ".caption")
_MAX_BYTES = 1 << 20
_SAMPLED = 8


class _Captions(FileSource):
    """Adds `caption`: the text of the file that has the image's stem and `ending`."""

    def __init__(self, root: str, ending: str, encoding: str | None = None, **options: Any) -> None:
        super().__init__(root, **options)  # type: ignore[arg-type]
        self._ending, self._encoding = ending, encoding

    def annotations(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        columns = super().annotations(indices, fields, executor)
        if not wants(fields, "caption"):
            return columns
        paths = [stem(path) + self._ending for path in self._files.paths(indices)]
        captions, causes = [], dict[int, BaseException]()
        with naming_field("caption", paths):
            contents = read_files(paths, executor, _MAX_BYTES).tolist()
        for row, data in enumerate(contents):
            try:
                captions.append(decode_text(data, paths[row], self._encoding).strip())
            except FormatError as cause:
                causes[row] = cause
        if causes:
            raise RowFaults(causes)
        return {**columns, "caption": captions}


class CaptionedImages(_Captions, Images):
    """Images with captions."""


class CaptionedClasses(_Captions, ImageFolder):
    """Class folders of images with captions."""


def with_captions(top: Listing, plain: type[Images | ImageFolder], options: Options) -> Source:
    """The images under `top` as `plain` gives them, with their captions if they have any."""
    if not (ending := _ending(top)):
        return build(plain, top.path, **options)
    has_classes = plain is ImageFolder and ("classes" in options or not _is_downloaded(top))
    return (CaptionedClasses if has_classes else CaptionedImages)(top.path, ending, **options)


def caption_files(top: Listing) -> set[str]:
    """The captions in a sample of the folders under `top`, and img2dataset's notes beside them."""
    if not (ending := _ending(top)):
        return set()
    paths, notes = set[str](), (".json", ".parquet") if _is_downloaded(top) else ()
    for folder in top.survey(each=6):
        images = set(map(stem, folder.having(*EXTENSIONS)))
        for name in folder.having(*_ENDINGS, *notes)[:NAMES_SEEN]:
            if name.endswith(notes) or (name.endswith(ending) and stem(name) in images):
                paths.add(folder.join(name))
    return paths


def _is_downloaded(top: Listing) -> bool:
    """img2dataset numbers its folders, and keeps notes on each of them and on each download."""
    return bool(top.folders and top.file(f"{top.folders[0]}_stats.json"))


def _ending(top: Listing) -> str:
    """That of the captions, if most images of the first folder with several have one."""
    folder = next((one for one in top.survey(each=6) if len(one.having(*EXTENSIONS)) > 1), None)
    if folder is None or not (texts := folder.having(*_ENDINGS)[:NAMES_SEEN]):
        return ""
    images = {stem(name) for name in folder.having(*EXTENSIONS)[:NAMES_SEEN]}
    texts = [name for name in texts if stem(name) in images]
    if 2 * len(texts) <= len(images):
        return ""
    # Boxes and points, in any tool's text format, are mostly numbers.
    heads = b"".join(folder.head(name, 1024) for name in texts[:: len(texts) // _SAMPLED + 1])
    if re.search(rb'</\w+>|"\s*:', heads):  # XML or JSON
        return ""
    is_prose = 4 * sum(map(heads.count, b"0123456789")) < len(b"".join(heads.split()))
    return os.path.splitext(texts[0])[1] if is_prose else ""
