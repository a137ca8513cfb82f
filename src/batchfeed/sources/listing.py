"""What a path holds, as formats see it."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from batchfeed.sources.names import pick, some
from batchfeed.storage import listing
from batchfeed.storage.files import open_binary, read_bytes
from batchfeed.storage.listing import Path
from batchfeed.storage.shard_names import shard_paths


@dataclass(eq=False)
class Listing:
    """A folder's entries, or the files that a path or a glob names, on any store.

    Look-ups ignore case, and take the first of the given names that is there. Each folder below
    is listed once, however many formats look into it.

    Attributes:
        files: Sorted names in a folder, and else whole paths. Hidden files are left out.
        folders: The sorted names of the folders in a folder.
    """

    path: str
    files: list[str]
    folders: list[str] = field(default_factory=list)
    is_folder: bool = True
    _children: dict[str, Listing] = field(default_factory=dict, init=False, repr=False)
    _having: dict[tuple[str, ...], list[str]] = field(default_factory=dict, init=False, repr=False)
    _lacking: dict[tuple[str, ...], list[str]] = field(default_factory=dict, init=False, repr=False)
    _heads: dict[tuple[str, int], bytes] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, folder: str) -> Listing:
        """The entries of a folder."""
        folders, files = listing.scan(folder := listing.looked_through(folder))
        return cls(folder, files, folders)

    @classmethod
    def at(cls, path: Path) -> Listing:
        """A folder, a file or a pattern. Raises FileNotFoundError if nothing is there."""
        if path == "":  # as from a variable that is not set; it must not mean the working folder
            raise listing.not_found("The path is empty", path)
        absolute, path = listing.absolute(path), listing.expanded(path)
        if not listing.isdir(absolute):
            return cls(path, listing.match(path) or shard_paths(path), is_folder=False)
        if not ((found := cls.of(absolute)).folders or found.files):
            raise listing.not_found("The folder is empty", path)
        return found

    def __str__(self) -> str:
        return " and ".join(
            f"{len(names)} {noun}{'s' * (len(names) > 1)} "
            f"({some([os.path.basename(name) for name in names[:5]], 4)})"
            for noun, names in (("folder", self.folders), ("file", self.files))
            if names
        )

    def join(self, name: str) -> str:
        """The path of one of `files` or `folders`."""
        return os.path.join(self.path, name) if self.is_folder else name

    def having(self, *extensions: str) -> list[str]:
        """The `files` that have one of the extensions, given as in ".xml"."""
        if extensions not in self._having:
            self._having[extensions] = listing.with_extension(self.files, extensions, self._present)
        return self._having[extensions]

    def lacking(self, *extensions: str) -> list[str]:
        """The `files` that have none of the extensions. Among a million images, those are few."""
        if extensions not in self._lacking:
            names = [] if self.having(*extensions) is self.files else self.files
            self._lacking[extensions] = [n for n in names if not n.lower().endswith(extensions)]
        return self._lacking[extensions]

    @cached_property
    def _present(self) -> set[str]:
        return listing.extensions_of(self.files)

    def file(self, *names: str) -> str | None:
        """The path of a file in the folder."""
        found = pick(self.having(*sorted({os.path.splitext(n)[1].lower() for n in names})), names)
        return found and self.join(found)

    def folder(self, *names: str) -> str | None:
        """The path of a folder in the folder."""
        found = pick(self.folders, names)
        return found and self.join(found)

    def inside(self, *names: str) -> Listing | None:
        """The listing of a folder in the folder."""
        found = pick(self.folders, names)
        return None if found is None else self.child(found)

    def child(self, name: str) -> Listing:
        """The listing of one of `folders`."""
        if name not in self._children:
            self._children[name] = Listing.of(self.join(name))
        return self._children[name]

    def read(self, name: str) -> bytes:
        """The content of one of `files`."""
        return read_bytes(self.join(name))

    def head(self, name: str, size: int) -> bytes:
        """The start of one of `files`, with zeros left out so that UTF-16 shows its ASCII too."""
        if (name, size) not in self._heads:
            with open_binary(self.join(name)) as file:
                self._heads[name, size] = file.read(size).replace(b"\0", b"")
        return self._heads[name, size]

    def survey(self, each: int = 4, most: int = 32) -> Iterator[Listing]:
        """This listing and a sample of those below: up to `each` in a folder, and `most` in all."""
        pending = deque([self])
        most -= 1
        while pending:
            yield (current := pending.popleft())
            names = current.folders[:: -(-len(current.folders) // each) or 1][:most]
            most -= len(names)
            listing.look_into(map(current.join, names))
            pending += map(current.child, names)
