"""Recognising tables of images."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from batchfeed.core.errors import FormatError
from batchfeed.sources.base import Source
from batchfeed.sources.combinators import Subset
from batchfeed.sources.files import Images
from batchfeed.sources.format import LIKELY, NO, Format, Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import IMAGE_FOLDER, MASK_FOLDER, stem
from batchfeed.sources.splits import find_split, in_order, split_folders, word_in
from batchfeed.sources.tables.sheet import SAMPLED, TABLES, lists_images, rows_in, splits_in
from batchfeed.sources.tables.table import Table, folder_beside

_BOXES = re.compile(r"(?i)(bbox[ _]?)?(x[ _]?min|min[ _]?x|x1|x[ _]?center)|b?box(es)?|objects")
_NO_SAMPLES = re.compile(r"(?i)submission|class_dict")


class TableFiles(Format):
    """A CSV or JSON Lines file, or a folder in which such a file lists the images.

    Splits are tables such as train.csv and val.csv, a column, or the folders of the images.
    """

    def claim(self, listing: Listing, options: Options) -> float:
        if not (tables := _tables(listing)):
            return NO
        path = next(iter(tables.values()))
        try:
            rows = rows_in(path, options.get("encoding"), SAMPLED)
        except FormatError:
            return NO if listing.is_folder else 0.6 * LIKELY  # which `open` explains
        headers = [[cell.lower() for cell in row.cells] for row in rows[:5]]
        has_boxes = any({"x", "y"} <= {*row} or any(map(_BOXES.fullmatch, row)) for row in headers)
        if has_boxes and not options.keys() & {"root", "image", "label", "mask"}:
            return NO
        is_own = not listing.is_folder or lists_images(rows, folder_beside(path))
        return 0.6 * LIKELY if is_own else NO

    def splits(self, listing: Listing, options: Options) -> Sequence[str]:
        tables = _tables(listing)
        if None not in tables:
            folders = [
                name
                for name in split_folders(listing)
                if not find_split(word_in(name) or name, [*map(str, tables)])
            ]
            return in_order([*map(str, tables), *folders])
        return splits_in(tables[None], options.get("encoding")) or split_folders(listing)

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        tables = _tables(listing)
        decoding = {n: options[n] for n in ("mode", "exif", "max_pixels") if n in options}
        if (path := tables.get(split) or tables.get(None)) is None:
            return Images(listing.join(str(split)), **decoding)  # it has no labels
        if os.path.basename(path) == "_classes.csv":  # Roboflow's has a column for each class
            options = {"label": rows_in(path, options.get("encoding"), 1)[0].cells[1:], **options}
        if split is None or split in tables:
            return build(Table, path, **options)
        if splits_in(path, options.get("encoding")):
            return build(Table, path, split=split, **options)
        table, folder = build(Table, path, **options), os.path.join(listing.join(split), "")
        inside = [str(table.key(index)).startswith(folder) for index in range(len(table))]
        if not any(inside):
            return Images(folder, **decoding)
        return table if all(inside) else Subset(table, inside)


def _tables(listing: Listing) -> dict[str | None, str]:
    """The table of each split, or under None the only one. Class folders go before any table."""
    names = listing.having(*TABLES)
    if not listing.is_folder:
        return {None: names[0]} if len(names) == len(listing.files) == 1 else {}
    if names and (metadata := listing.file("metadata.jsonl", "metadata.csv")):
        return {None: metadata}
    roles = (
        IMAGE_FOLDER.fullmatch(n) or MASK_FOLDER.fullmatch(n) or word_in(n) for n in listing.folders
    )
    if not names or (len(listing.folders) > 1 and not all(roles)):
        return {}
    names = [name for name in names if not _NO_SAMPLES.search(name)]
    words = [word_in(stem(name)) for name in names]
    if len(names) == 1 and not words[0]:
        return {None: listing.join(names[0])}
    named = {word: listing.join(name) for word, name in zip(words, names, strict=True) if word}
    if len(named) < len(list(filter(None, words))):
        return {}
    return {split: named[split] for split in in_order(named)}
