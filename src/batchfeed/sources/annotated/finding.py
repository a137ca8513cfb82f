"""Finding a data set's parts by name, whatever their case and the spelling of their accents."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import FormatError
from batchfeed.formats.values import composed
from batchfeed.sources.image_files import ImageFiles
from batchfeed.storage import listing
from batchfeed.storage.files import open_binary

_ALIASES = (("train", "training"), ("val", "valid", "validation"), ("test", "testing"))
SPLITS = frozenset(name for names in _ALIASES for name in names)


def folded(name: str) -> str:
    return composed(name).casefold()


def spellings(split: str) -> list[str]:
    """The name of a split, then the other names that tools give it."""
    if not isinstance(split, str):
        raise TypeError(f"a split is named by a string, not {split!r}")
    return [split, *(name for names in _ALIASES if split.lower() in names for name in names)]


def stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _pick(names: Sequence[str], wanted: Iterable[str]) -> str | None:
    for one in wanted:
        if one in names:
            return one
        target = folded(one)
        if found := next((name for name in names if folded(name) == target), None):
            return found
    return None


class Folder:
    """One folder's entries. Each look-up takes the first of the given names that is there."""

    def __init__(self, path: str, entries: tuple[list[str], list[str]] | None = None) -> None:
        self.path = path
        self.folders, self.files = entries or listing.scan(path)

    def folder(self, *names: str) -> str | None:
        found = _pick(self.folders, names)
        return found and os.path.join(self.path, found)

    def file(self, *names: str) -> str | None:
        endings = tuple({os.path.splitext(name)[1].lower() for name in names})
        found = _pick(self.having(*endings), names)
        return found and os.path.join(self.path, found)

    def inside(self, *names: str) -> Folder | None:
        path = self.folder(*names)
        return None if path is None else Folder(path)

    def having(self, *extensions: str) -> list[str]:
        return [name for name in self.files if listing.has_extension(name, extensions)]

    def leads_to(self, extension: str) -> bool:
        """Whether there are such files here, or in one of the first folders."""
        below = (Folder(os.path.join(self.path, name)) for name in self.folders[:3])
        return bool(self.having(extension)) or any(one.having(extension) for one in below)

    def splits(self) -> list[str]:
        """The paths of the folders that are named like splits."""
        return [os.path.join(self.path, name) for name in self.folders if name.lower() in SPLITS]


def head_of(path: str, size: int) -> bytes:
    """The start of a text file, with UTF-16's zeros left out, for a look at its ASCII."""
    with open_binary(path) as file:
        return file.read(size).replace(b"\0", b"")


def heads_beside_images(folder: Folder, extension: str) -> Iterator[bytes]:
    """The start of the first few files with `extension` that are named like an image."""
    if names := {stem(name): name for name in folder.having(extension)}:
        paired = (names.get(stem(image)) for image in folder.having(*EXTENSIONS))
        for name in islice(filter(None, paired), 16):
            yield head_of(os.path.join(folder.path, name), 1024)


class Stems:
    """Files, to be looked up by `stems`, which by default are their names without extension."""

    def __init__(self, root: str, names: Iterable[str], stems: list[str] | None = None) -> None:
        self.root = root
        self.names = list(names)
        self.stems = list(map(stem, self.names)) if stems is None else stems
        self._rows: dict[str, list[int]] = {}
        for row, name in enumerate(self.stems):
            self._rows.setdefault(folded(name), []).append(row)

    @classmethod
    def under(cls, root: str, extensions: tuple[str, ...] = EXTENSIONS) -> Stems:
        return cls(root, listing.walk(root, extensions) if listing.isdir(root) else ())

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._rows

    def row(self, name: str, preferred: str = "") -> int | None:
        """Of several files with that stem, the one whose own name is `preferred`."""
        rows = self._rows.get(folded(name), [])
        if len(rows) > 1:
            rows = [row for row in rows if self.stems[row] == name] or rows
            rows = [row for row in rows if os.path.basename(self.names[row]) == preferred] or rows
        if len(rows) > 1:
            found = reprlib.repr([self.names[row] for row in rows])
            raise FormatError(f"{name!r} could be any of {found} in {self.root}; keep one of them")
        return rows[0] if rows else None

    def path(self, row: int) -> str:
        return os.path.join(self.root, self.names[row])

    def find(self, name: str, preferred: str = "") -> str | None:
        row = self.row(name, preferred)
        return None if row is None else self.path(row)


def relative(paths: Sequence[str]) -> tuple[str, list[str]]:
    """The folder that holds all of `paths`, and their names in it."""
    root = listing.commonpath(list({os.path.dirname(path) for path in paths}))
    skipped = len(os.path.join(root, ""))
    return root, [path[skipped:] for path in paths]


def files_at(paths: Sequence[str], decoding: Decoding) -> ImageFiles:
    return ImageFiles(*relative(paths), decoding)
