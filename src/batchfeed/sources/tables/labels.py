"""A table's labels: a class for each row, several tags, or numbers from several columns."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array, Integers
from batchfeed.sources.classes import across_splits, checked_classes, labels_of, near_twin
from batchfeed.sources.delimited import whole_number
from batchfeed.sources.names import some
from batchfeed.sources.tables.sheet import LIST_MARK, NOTHING, Sheet
from batchfeed.storage import listing

_NUMERIC = re.compile(r"[+-]?[.,]?\d[\d.,' ]*(?:[eE][+-]?\d+|%)?")
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d+)?[eE]\+0\d")  # as numpy.savetxt writes
_FAILED = re.compile(r"#[A-Z/0]+[!?]|[+-]?(?i:inf|infinity)")  # what a formula leaves
DECIMAL = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+|0,\d+|\d+,(?:\d\d?|\d{4,}))(?:[eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_LARGEST = float(np.finfo(np.float32).max)
_LISTED = re.compile(r"\[(.*)\]")  # as pandas saves a list
_MOST_NAMED = 1 << 20  # numbers beyond this are ids, and get no list of names


def read_labels(
    sheet: Sheet,
    column: int,
    classes: Sequence[str] | None,
    tags: str | bool | None,
    splits: Sequence[list[str] | None],
) -> tuple[Array, list[str] | None]:
    """Each row's label, and the names of the classes, which fractions do not have.

    `splits` has that column of each split of the data set, with None for this one.
    """
    cells = sheet.cells(column)
    if any(cell.endswith(LIST_MARK) for cell in cells):
        tags = LIST_MARK

    def names_in(cell: str) -> list[str]:
        cell = unicodedata.normalize("NFC", cell)  # macOS splits accents off
        if isinstance(tags, str):
            if listed := _LISTED.fullmatch(cell):
                names = listed[1].split("," if "," in listed[1] else tags)
                return list(filter(None, (name.strip(" '\"") for name in names)))
            return list(filter(None, map(str.strip, cell.split(tags))))
        return [cell]

    def refuse(name: str, reason: str) -> FormatError:
        cause = f"the label {name!r} {reason}" if name else "there is no label"
        faults = (sheet.fault(i, cause, "label") for i, c in enumerate(cells) if name in parts[c])
        return FormatError.of(
            *faults, remedy="" if name else "fill it in, or label=False reads none"
        )

    parts = {cell: names_in(cell) for cell in dict.fromkeys(cells)}
    own = list(dict.fromkeys(name for names in parts.values() for name in names))
    if "" in own or not own:
        raise refuse("", "") if own else FormatError(f"no row of {sheet.path} has a tag")
    width, *others = {len(names) for names in parts.values()}
    if width > 1 and not others and _are_scores(own) and len(classes or [""] * width) == width:
        return np.array([parts[cell] for cell in cells], np.float32), list(map(str, range(width)))
    lists = [own if one is None else [n for c in set(one) for n in names_in(c)] for one in splits]
    if classes is None and not tags and _are_fractions(own, lists):
        if tags is None:
            _refuse_numbered_tags(own, refuse)
        return read_numbers(sheet, [column])[:, 0], None
    if classes is None and tags is None:
        _refuse_tags(own, refuse)
    labels, names = _numbered(own, classes, lists, refuse)
    label_of = dict(zip(own, labels.tolist(), strict=True))
    if not isinstance(tags, str):
        value_of = {cell: label_of[name] for cell, (name,) in parts.items()}
        return np.array([value_of[cell] for cell in cells], np.int64), names
    if names is None or labels.min() < 0:
        raise refuse(own[np.abs(labels).argmax()], "is no class's number; list them in `classes`")
    hot = np.zeros((len(cells), len(names)), np.float32)
    for row, cell in enumerate(cells):
        hot[row, [label_of[name] for name in parts[cell]]] = 1
    return hot, names


def _are_scores(items: list[str]) -> bool:
    """Whether lists of one length hold a value for each class, as [0, 1, 0] does, and no tags."""
    return all(DECIMAL.fullmatch(n) and "," not in n and 0 <= float(n) <= 1 for n in items)


def _numbered(
    own: list[str],
    classes: Sequence[str] | None,
    splits: list[list[str]],
    refuse: Callable[[str, str], FormatError],
) -> tuple[Integers, list[str] | None]:
    """The label of each of the names `own`, and the classes of the whole data set."""
    numbers = list(map(_number, own))
    words = [name for name, number in zip(own, numbers, strict=True) if number is None]
    if classes is not None:
        names = checked_classes(classes)
        if words or any(whole_number(name) is not None for name in names):
            labels = labels_of(own, names)
            labels = np.where(labels < 0, labels_of(map(str, numbers), names), labels)
        else:
            labels = np.array(numbers)
        for place in np.flatnonzero((labels < 0) | (labels >= len(names))):
            raise refuse(own[place], f"is none of the {len(names)} classes ({some(names)})")
        return labels, names
    # Beside other names, "None" is a class too.
    keeps = [bool if one is own or any(map(_is_name, one)) else _is_label for one in splits]
    lists = [sorted(filter(keep, set(one))) for keep, one in zip(keeps, splits, strict=True)]
    names = across_splits(sorted(own), lists)
    # The training split says whether numbers are labels or names, so that all splits agree.
    is_numbered = all(_number(name) is not None for name in lists[0])
    if is_numbered and not words:
        count = max(n for one in lists for n in map(_number, one) if n is not None) + 1
        return np.array(numbers), list(map(str, range(count))) if count <= _MOST_NAMED else None
    if words and not any(map(_is_name, words)):
        raise refuse(
            words[0],
            "is not a whole number, a plain fraction or a name; correct it, list names in "
            "`classes`, or part several labels with `tags`",
        )
    if words and all(listing.has_extension(word, EXTENSIONS) for word in words):
        raise refuse(words[0], "is a file; give a column of masks as `mask`, or pass label=False")
    if words and (2 * len(words) < len(own) or (is_numbered and lists[0])):
        raise refuse(words[0], "is no number, as most are; correct it, or list all in `classes`")
    if doubt := near_twin(own):
        raise refuse(*doubt)
    return labels_of(own, names), names


def _number(cell: str) -> int | None:
    if _SCIENTIFIC.fullmatch(cell) and (value := float(cell.replace(",", "."))).is_integer():
        return int(value)
    return whole_number(cell)


def _is_name(cell: str) -> bool:
    return not (cell.lower() in NOTHING or _NUMERIC.fullmatch(cell) or _FAILED.fullmatch(cell))


def _is_label(cell: str) -> bool:
    return _is_name(cell) or _number(cell) is not None


def _are_fractions(own: list[str], splits: list[list[str]]) -> bool:
    """Whether most cells are numbers, and some in any split are not whole."""
    cells = (_typed(cell) for one in splits for cell in one)
    return 2 * sum(not _is_name(_typed(cell)) for cell in own) > len(own) and any(
        _number(cell) is None and DECIMAL.fullmatch(cell) and not cell.isdigit() for cell in cells
    )


def _typed(cell: str) -> str:
    """With the digits and the minus sign of a keyboard."""
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\u2212", "-")


def _refuse_numbered_tags(cells: list[str], refuse: Callable[[str, str], FormatError]) -> None:
    """Stop at "1,5" beside "5", where the comma need not be a decimal one."""
    leading = {cell.partition(",")[0] for cell in cells}
    pairs = [cell for cell in cells if "," in cell]
    if not any(re.search(r"-|,0\d|[eE]", cell) for cell in pairs):
        for cell in (cell for cell in pairs if cell.partition(",")[2] in leading):
            raise refuse(cell, "may be two labels; pass tags=',' if so, or tags=False for a number")


def _refuse_tags(cells: list[str], refuse: Callable[[str, str], FormatError]) -> None:
    """Stop at cells such as "rot rust" beside "rot", but not at names such as "golden retriever".

    A tag also stands alone, or comes first in one cell and later in another. Most words of names
    do neither, and names outnumber their words only if all have the same length.
    """
    for mark in "|;, ":
        lists = {cell: list(filter(None, map(str.strip, cell.split(mark)))) for cell in cells}
        several = {
            cell: words for cell, words in lists.items() if len(words) > 1 and _is_name(cell)
        }
        alone = {words[0] for words in lists.values() if len(words) == 1}
        first = {words[0] for words in several.values()}
        later = {word for words in several.values() for word in words[1:]}
        free = alone | (first & later)
        mixed = [cell for cell, words in several.items() if free.issuperset(words)]
        leads = any(not alone.isdisjoint(several[cell][:-1]) for cell in mixed)  # unlike "hot dog"
        are_many = len(cells) > len(alone | first | later) and len({*map(len, lists.values())}) > 2
        are_lists = all(map(_LISTED.fullmatch, cells))
        is_plain = mark in "|;" or (mark == "," and not any(", " in cell for cell in several))
        are_mixed = leads and 2 * len(mixed) >= len(several)
        if several and (are_lists or is_plain or are_many or are_mixed):
            raise refuse(
                (mixed or list(several))[0],
                f"may be several labels; pass tags={mark!r} if so, for a multi-hot label, "
                "or tags=False if each cell names one class",
            )


def read_numbers(sheet: Sheet, columns: list[int]) -> Array:
    """float32 (rows, columns)."""
    values = np.zeros((len(sheet.rows), len(columns)), np.float32)
    texts = [sheet.cells(column) for column in columns]
    has_commas = any("," in cell for cells in texts for cell in cells)
    for place, cells in enumerate(texts):
        value_of = {cell: _value(_typed(cell).lower(), has_commas) for cell in dict.fromkeys(cells)}
        for cell in (cell for cell, value in value_of.items() if value is None):
            cause = f"{cell!r} under {sheet.name(columns[place])} is not a plain number"
            remedy = "write it as in 1234.5 or leave its row out; names of classes go in `classes`"
            raise FormatError.of(sheet.fault(cells.index(cell), cause, "label"), remedy=remedy)
        values[:, place] = [value_of[cell] for cell in cells]
    return values


def _value(cell: str, has_commas: bool) -> float | None:
    """A cell's number, or None. Among decimal commas, 1.200 may mean 1200, and is None."""
    if not DECIMAL.fullmatch(cell) or (has_commas and _THOUSANDS.fullmatch(cell)):
        return {"true": 1.0, "false": 0.0}.get(cell)
    value = float(cell.replace(",", "."))
    return value if abs(value) <= _LARGEST else None
