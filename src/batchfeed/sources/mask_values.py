"""Deciding, once for a data set, which classes the values in its masks stand for."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from batchfeed.codecs import foreign
from batchfeed.codecs.class_table import BLACK, WHITE, ClassTable, is_black_and_white, palette_of
from batchfeed.codecs.decoding import Decoding
from batchfeed.core import checks
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.kinds import IGNORE
from batchfeed.core.types import Array, Integers
from batchfeed.sources.delimited import read_rows, whole_number
from batchfeed.sources.splits import role_of
from batchfeed.sources.text import read_lines
from batchfeed.storage import listing
from batchfeed.storage.listing import Path

Palette: TypeAlias = "Path | Sequence[Sequence[int]] | Mapping[str, Sequence[int]]"
ReadMasks: TypeAlias = Callable[[Integers], Iterable[bytes]]

_LEGENDS = (
    *("labelmap.txt", "labelmap.csv", "label_colors.txt", "_classes.csv"),
    *("class_dict.csv", "class_dict_seg.csv", "label_class_dict.csv"),
)
_NAME_HEADERS = ("name", "class", "class_name", "class_names", "label")
_TOTALS = ("total", "totals", "grand total")  # a spreadsheet's last row, and no class
_VOID = 0xE0E0C0  # the colour of Pascal VOC's ignored outlines
_GREY = 0x010101
_ROUNDS = (4, 16, 32, 64, 128, 256, 512)  # masks that have been read after each round
_ENOUGH_PIXELS = 1 << 25
_WHITE_LEVELS = {0: BLACK, 255: WHITE, 65535: WHITE}
_CHOICE = "binary=True makes all foreground class 1, and binary=False keeps the stored values"
_TWO_CLASSES = f"but the set's other masks have two classes; {_CHOICE}"


class Legend(NamedTuple):
    """The classes of a set's masks, in the order of their labels. Either list may be empty."""

    names: list[str]
    colours: list[int]  # as 0xRRGGBB
    origin: str = "the palette"

    @classmethod
    def of(cls, palette: Palette) -> Legend:
        """From the option `palette`: a file, (r, g, b) for each class, or those by name."""
        if isinstance(palette, (str, os.PathLike)):
            if not (legend := cls.read(path := listing.absolute(palette))).names:
                raise FormatError.of(Fault(path, "it lists no classes with their colours"))
            return legend
        if isinstance(palette, Mapping) and not all(isinstance(key, str) for key in palette):
            if set[object](palette) != set(range(len(palette))):
                raise ValueError(
                    "the keys of palette must be names, or the numbers from 0 on; list the "
                    "colours, and give their classes as a list in `remap`"
                )
            palette = [colour for _, colour in sorted(palette.items())]
        colours = palette.values() if isinstance(palette, Mapping) else palette
        packed = [_packed(checks.several("a colour", colour, (3,))) for colour in colours]
        if not 0 < len(set(packed)) == len(packed) <= 256:
            raise ValueError("palette must have 1 to 256 colours, all different")
        return cls(list(palette) if isinstance(palette, Mapping) else [], packed)

    @classmethod
    def read(cls, path: str) -> Legend:
        """From a table with a header, or lines such as "cat:50,110,30::" or "50 110 30 cat"."""
        entries = _table_entries(path) if path.lower().endswith(".csv") else _line_entries(path)
        names: list[str] = []
        colours: list[int] = []
        for line, name, cells in entries:
            numbers = [n for n in map(whole_number, cells) if n is not None and 0 <= n < 256]
            if len(cells) == len(numbers) == 1 and numbers[0] >= len(names):  # the class's label
                names += map(str, range(len(names), numbers[0]))
            elif len(cells) == len(numbers) == 3 and _packed(numbers) not in colours:
                colours.append(_packed(numbers))
            elif cells or colours:
                cause = f"{name!r} needs a colour or a label of its own, in numbers from 0 to 255"
                raise FormatError.of(Fault(path, cause, f"line {line}"))
            names.append(name)
        return cls(names, colours if len(colours) == len(names) else [], path)

    @classmethod
    def beside(cls, folder: str) -> Legend | None:
        """From a file such as labelmap.txt, in a folder of masks or at the top of its data set."""
        folders = [folder, above := os.path.dirname(folder)]
        if any(role_of(os.path.basename(one)) for one in folders):
            folders.append(os.path.dirname(above))
        paths = [os.path.join(one, name) for one in folders for name in _LEGENDS]
        with suppress(PermissionError):  # a store need not show what lies above
            listing.look_at(paths)
            return next(map(cls.read, filter(listing.isfile, paths)), None)
        return None


def _table_entries(path: str) -> Iterator[tuple[int, str, list[str]]]:
    """The line, the name, and the colour or the label of each class."""
    rows = iter(read_rows(path))
    for header in ([cell.lower() for cell in row.cells] for row in rows):
        for words in (("r", "g", "b"), ("red", "green", "blue"), ("pixel value",)):
            if not set(words) <= set(header):
                continue
            texts = [c for c, word in enumerate(header) if word and word not in words]
            column = next((c for c in texts if header[c] in _NAME_HEADERS), (*texts, -1)[0])
            for label, (line, cells) in enumerate(rows):
                cells = cells + [""] * (len(header) + 1)
                if cells[column].lower().rstrip(":") in _TOTALS:
                    continue
                yield line, cells[column] or str(label), [cells[header.index(w)] for w in words]


def _line_entries(path: str) -> Iterator[tuple[int, str, list[str]]]:
    """As `_table_entries`. A plain list of names has none, as it may leave out the background."""
    lines = read_lines(path)
    has_colons = any(line.count(":") > 2 or re.search(r":\s*\d+,", line) for line in lines.values())
    has_colours = has_colons or any(re.match(r"\d+\s+\d+\s+\d", line) for line in lines.values())
    for number, line in lines.items() if has_colours else ():
        if has_colons:
            name, colour, *_ = (*line.split(":"), "?")
            yield number, name.strip(), colour.replace(",", " ").split()
        else:
            cells = line.split(None, 3)
            yield number, "".join(cells[3:]).partition("\t")[0], [*cells, "", ""][:3]


def _packed(colour: Iterable[int]) -> int:
    return int.from_bytes(bytes(checks.integer("a colour", v, 0, 255) for v in colour), "big")


class _Content(NamedTuple):
    """What one mask file holds."""

    colours: set[int]  # that it shows
    levels: dict[int, int]  # the colour of each stored number; empty if it stores colours
    pixels: int
    format: str | None = None
    palette: Sequence[int] = ()
    is_blurred: bool = False  # black and white, but for its edges

    @property
    def is_black_and_white(self) -> bool:
        is_pure = self.colours <= {BLACK, WHITE} and len(self.levels) == len(self.colours)
        return is_pure or self.is_blurred

    @property
    def shows_classes(self) -> bool:
        """Whether it rules out a two-class set that needs translating."""
        if 1 in self.levels and self.levels[1] == WHITE and self.format != "GIF":
            return True
        if self.levels:
            return not (self.is_black_and_white or self.levels.keys() <= _WHITE_LEVELS.keys())
        return not self.is_blurred and len(self.colours - {BLACK}) > 1


def mask_decoding(
    read: ReadMasks,
    count: int,
    images: Decoding,
    binary: bool | None = None,
    legend: Legend | None = None,
) -> Decoding:
    """How to decode the masks of a set into classes.

    Up to 512 masks are looked at, and few if they are large or plainly hold classes. Where that
    changes the stored values, a later mask that does not fit is an error.

    Args:
        read: Gives the files with some numbers below `count`, leaving out unreadable ones.
        count: The number of masks in all splits, so that each split comes to the same decision.
        images: The decoding of the images, whose `exif` and `max_pixels` hold for masks too.
        binary: True makes all foreground 1, False keeps the stored values, and None decides.
        legend: The classes, if they are known.
    """
    stored = Decoding("binary" if binary else "index", images.exif, images.max_pixels)
    if binary is not None:
        return stored
    seen = list(_survey(read, count, stored))
    if legend and legend.colours and _are_painted(seen, legend):
        return replace(stored, table=_by_legend(seen, legend))
    if legend and len(legend.names or legend.colours) > 2:
        return stored
    return replace(stored, table=_two_classes(seen)) if seen else stored


def _survey(read: ReadMasks, count: int, decoding: Decoding) -> Iterator[_Content]:
    picks = np.linspace(0, count - 1, min(count, _ROUNDS[-1])).astype(np.int64)
    picks = picks[np.argsort(np.arange(len(picks)) * 0.618 % 1)]  # each round spans the set
    pixels = 0
    for start, end in zip((0, *_ROUNDS), _ROUNDS, strict=False):
        if start >= len(picks) or (start >= 16 and pixels >= _ENOUGH_PIXELS):
            return
        seen = []
        for data in read(picks[start:end]):
            with suppress(FormatError, OSError, SyntaxError, ValueError):  # reported in its turn
                seen.append(_content(data, decoding))
        yield from seen
        if any(content.shows_classes for content in seen):
            return
        pixels += sum(content.pixels for content in seen)


def _content(data: bytes, decoding: Decoding) -> _Content:
    try:
        image = foreign.pillow_image(data)
    except FormatError:
        image = None
    if image is None or image.mode.startswith(("I", "F")):
        values = foreign.decode(data, decoding).ravel()
        levels = {level: _WHITE_LEVELS.get(level, -1) for level in _distinct(values)}
        return _Content(set(levels.values()), levels, len(values))
    decoding.check_size(image.height, image.width)
    pixels = image.height * image.width
    palette = palette_of(image).tolist() if image.mode == "P" else []
    if image.mode in ("P", "L", "1"):
        used = np.flatnonzero(image.histogram()).tolist()
        levels = {level: palette[level] if palette else level * _GREY for level in used}
        levels = {min(level, 1): c for level, c in levels.items()} if image.mode == "1" else levels
        colours = set(levels.values())
    else:
        shown = np.asarray(image.convert("RGBX")).view(">u4").ravel() >> 8
        colours = set(_distinct(shown))
        is_grey = not any(colour % _GREY for colour in colours)
        levels = {colour // _GREY: colour for colour in colours} if is_grey else {}
    # Resizing leaves many levels between black and white, or some that are almost white.
    greys = [colour // _GREY for colour in colours if colour % _GREY == 0 and colour >= 48 * _GREY]
    is_graded = len(greys) > 8 or (len(greys) > 3 and sorted(greys)[-2] > 224)
    may_be_blurred = image.format in ("JPEG", "MPO") or (is_graded and {BLACK, WHITE} <= colours)
    is_blurred = may_be_blurred and is_black_and_white(image.convert("L"))
    return _Content(colours, levels, pixels, image.format, palette, is_blurred)


def _distinct(values: Array) -> list[int]:
    return list(np.unique(values[np.r_[True, values[1:] != values[:-1]]]).tolist())


def _are_painted(seen: list[_Content], legend: Legend) -> bool:
    """Whether masks show the legend's colours, and do not store its labels."""
    if any(not content.levels or content.is_blurred for content in seen):
        return True
    if all(content.palette[: len(legend.colours)] == legend.colours for content in seen):
        return False
    shown = set().union(*(content.colours for content in seen)) - {_VOID}
    is_grey = not any(content.palette for content in seen)
    if is_grey and shown <= {BLACK} and any(colour % _GREY for colour in legend.colours):
        return False
    # A given colour under another number rules out stored labels, so a stray colour is an error.
    places = {colour: label for label, colour in enumerate(legend.colours) if colour != BLACK}
    may_fit = not is_grey or not any(colour % _GREY for colour in places)
    is_moved = any(places.get(c, n) != n for content in seen for n, c in content.levels.items())
    return shown <= set(legend.colours) or (legend.origin == "the palette" and may_fit and is_moved)


def _by_legend(seen: list[_Content], legend: Legend) -> ClassTable:
    labels = {_VOID: IGNORE} | {colour: label for label, colour in enumerate(legend.colours)}
    remedy = f"which is not in {legend.origin}"
    if any(content.is_blurred for content in seen) and {*legend.colours} == {BLACK, WHITE}:
        return ClassTable(tuple(labels.items()), remedy, "shade")
    return ClassTable(tuple(labels.items()), remedy, "colour")


def _two_classes(seen: list[_Content]) -> ClassTable | None:
    """The table of a set whose masks hold only a background and one foreground, if it needs one."""
    black_and_white = ((BLACK, 0), (WHITE, 1))
    is_black_and_white = all(content.is_black_and_white for content in seen)
    if is_black_and_white and any(content.is_blurred for content in seen):
        return ClassTable(black_and_white, _TWO_CLASSES, "shade")
    if any(content.format in ("JPEG", "MPO") for content in seen):
        raise FormatError(
            "the masks are JPEGs, whose compression invents classes along every edge, and they are "
            f"not black and white; save them as PNG, or choose: {_CHOICE}"
        )
    levels = {pair for content in seen for pair in content.levels.items()}
    if is_black_and_white:
        # GIF writers number the colours anew in each file.
        if any(content.format == "GIF" for content in seen):
            return ClassTable(black_and_white, _TWO_CLASSES, "colour")
        if (1, WHITE) in levels and levels <= {(0, BLACK), (1, WHITE)}:
            return None
        if not levels <= _WHITE_LEVELS.items():
            return ClassTable(black_and_white, _TWO_CLASSES, "colour")
    if all(content.levels for content in seen):
        is_two = {level for level, _ in levels} <= _WHITE_LEVELS.keys()
        return ClassTable(((0, 0), (255, 1), (65535, 1)), _TWO_CLASSES) if is_two else None
    lit = set().union(*(content.colours for content in seen)) - {BLACK}
    return (
        ClassTable(((BLACK, 0), (lit.pop(), 1)), _TWO_CLASSES, "colour") if len(lit) == 1 else None
    )


@functools.lru_cache(maxsize=64)
def renumbered(decoding: Decoding, changes: tuple[tuple[int, int], ...]) -> Decoding:
    """The same decoding, after which each class in `changes` becomes its partner."""
    if decoding.table is not None:
        return replace(decoding, table=decoding.table.then(dict(changes)))
    pairs = {level: level for level in range(256)} | dict(changes)
    return replace(decoding, table=ClassTable(tuple(pairs.items()), "which is given no class"))
