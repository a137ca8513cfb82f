"""Matching the names of files and classes, whatever their case and the spelling of accents."""

from __future__ import annotations

import os
import re
import reprlib
import unicodedata
from collections.abc import Iterable, Sequence

from batchfeed.core.errors import FormatError

# How data sets name masks and their folders. Group 1 is the rest of a name such as train_masks.
_MASK = r"(?:mask|seg|segmentation|label|annotation|gt|ground_?truth|matte|trimap)s?"
MASK_SUFFIX = re.compile(rf"[-_. ](?:{_MASK}|annot?)$", re.IGNORECASE)
MASK_FOLDER = re.compile(rf"(?:(.+)[-_ ])?{_MASK}", re.IGNORECASE)
IMAGE_FOLDER = re.compile(r"(?:(.+)[-_ ])?(?:image|img)s?", re.IGNORECASE)
# In the folded name of a file that is about a whole set, and not about its samples.
ABOUT_THE_SET = re.compile(
    r"(?<![a-z])(read_?me|licen[cs]es?|copying|copyright|notice|citation|credits|authors|"
    r"attributions?|changelog|checksums?|md5(sums?)?|sha\d*(sums?)?|(sample_?)?submission)(?![a-z])"
)


def folded(name: str) -> str:
    """The form in which names are compared: Windows ignores case, and macOS splits accents off."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def stem(name: str) -> str:
    """A name without its extension. Its folders stay."""
    before, _, extension = name.rpartition(".")
    is_plain = before and before[-1] not in "./" and os.sep not in extension
    return before if is_plain else os.path.splitext(name)[0]


def bare(name: str) -> str:
    """A file's name without its folders and its extension."""
    return name.rpartition(os.sep)[2].rpartition(".")[0]


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)


def refuse_repeats(option: str, names: list[str]) -> None:
    """Raise if the list that was given as `option` has a name twice."""
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{option} names {repeated!r} more than once")


def pick(names: Sequence[str], wanted: Iterable[str]) -> str | None:
    """The first of `wanted` that is among `names`, spelled as it is there."""
    for one in wanted:
        if one in names:
            return one
        target = folded(one)
        if found := next((name for name in names if folded(name) == target), None):
            return found
    return None


class FileIndex:
    """Files under `root`, to be found by their `stems`: by default, names without extension."""

    def __init__(self, root: str, names: Iterable[str], stems: list[str] | None = None) -> None:
        self.root = root
        self.names = list(names)
        self.stems = list(map(stem, self.names)) if stems is None else stems
        self._prefix = os.path.join(root, "")
        keys = list(map(folded, self.stems))
        self._last = dict(zip(keys, range(len(keys)), strict=True))  # the row of each stem
        self._shared: dict[str, list[int]] = {}  # all rows of the stems that have several
        for row, key in enumerate(keys) if len(self._last) < len(keys) else ():
            if self._last[key] != row or key in self._shared:
                self._shared.setdefault(key, []).append(row)

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._last

    def rows(self, name: str, preferred: str = "") -> list[int]:
        """The files with that stem. Of several, the same case wins, then the name `preferred`."""
        if (rows := self._shared.get(key := folded(name))) is None:
            return [self._last[key]] if key in self._last else []
        rows = [row for row in rows if self.stems[row] == name] or rows
        return [row for row in rows if os.path.basename(self.names[row]) == preferred] or rows

    def row(self, name: str, preferred: str = "") -> int | None:
        """The one file that `rows` finds. Several are an error."""
        if not self._shared:
            return self._last.get(folded(name))
        if len(rows := self.rows(name, preferred)) > 1:
            found = reprlib.repr([self.names[row] for row in rows])
            raise FormatError(f"{name!r} could be any of {found} in {self.root}; keep one of them")
        return rows[0] if rows else None

    def path(self, row: int) -> str:
        return self._prefix + self.names[row]

    def paths(self) -> list[str]:
        return [self._prefix + name for name in self.names]

    def find(self, name: str, preferred: str = "") -> str | None:
        """The path of the file that `row` finds."""
        row = self.row(name, preferred)
        return None if row is None else self.path(row)
