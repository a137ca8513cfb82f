"""The files of a published data set: their names, where they may lie, and where they come from."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from batchfeed.core.errors import FormatError
from batchfeed.storage import listing
from batchfeed.storage.download import download

SPLITS = ("train", "test")


@dataclass(frozen=True)
class PublishedFile:
    """One file of a data set."""

    name: str  # as published
    aliases: tuple[str, ...] = ()  # as unpacked or passed on; these are looked for first
    md5: str | None = None
    folder: str | None = None  # what it unpacks to, if it is an archive

    @property
    def names(self) -> list[str]:
        return list(filter(None, (self.folder, *self.aliases, self.name)))

    def is_at(self, path: str) -> bool:
        name = os.path.basename(path)
        return name in self.names and (listing.isdir if name == self.folder else listing.isfile)(
            path
        )

    def under(self, parent: str) -> str | None:
        # Some archivers unpack into a folder of the same name.
        paths = (os.path.join(parent, *[name] * times) for name in self.names for times in (2, 1))
        return next(filter(self.is_at, paths), None)


@dataclass(frozen=True)
class FileForm:
    """One way in which a data set is stored."""

    files: Mapping[str, tuple[PublishedFile, ...]]  # by split
    sites: tuple[str, ...] = ()  # addresses of folders that hold the files


class Found(NamedTuple):
    """A data set in one form and one folder."""

    form: str
    splits: dict[str, list[str]]  # the paths of each split that is whole


@dataclass(frozen=True)
class Catalogue:
    """The forms of a data set, and the folders where it may lie, each in order of preference."""

    forms: Mapping[str, FileForm]
    folders: tuple[str, ...]  # under the root; downloads go to the first
    marks: tuple[set[str], ...] = ()  # the files of any one show a renamed, unpacked archive

    @property
    def files(self) -> list[PublishedFile]:
        return [file for form in self.forms.values() for s in SPLITS for file in form.files[s]]

    def may_be_among(self, names: Collection[str]) -> bool:
        """Whether a folder with these entries is worth searching."""
        known = {name for file in self.files for name in file.names}
        known |= {folder.partition("/")[0] for folder in self.folders}
        return not known.isdisjoint(names) or self._is_marked(names)

    def _is_marked(self, names: Collection[str]) -> bool:
        return any(all(name in names for name in mark) for mark in self.marks)

    def names(self, path: str) -> bool:
        """Whether a path is one of the set's own files."""
        return any(file.is_at(path) for file in self.files)

    def find(self, root: str) -> list[Found]:
        """What lies at `root`, which is a folder above the files, or one of them.

        Forms differ in their pixels, so those that have both splits come first.
        """
        if self.marks and listing.isdir(root) and self._is_marked(listing.scan(root)[1]):
            return [Found(next(iter(self.forms)), {split: [root] for split in SPLITS})]
        is_own = self.names(root)

        def paths(files: tuple[PublishedFile, ...], folder: str) -> list[str]:
            if is_own and not any(file.is_at(root) for file in files):
                return []
            own = [(f.under(root) or root) if f.is_at(root) else f.under(folder) for f in files]
            return list(filter(None, own)) if all(own) else []

        below = [os.path.join(root, folder) for folder in self.folders]
        found = [
            Found(name, {s: own for s in SPLITS if (own := paths(form.files[s], folder))})
            for folder in ([os.path.dirname(root)] if is_own else below)
            for name, form in self.forms.items()
        ]
        return sorted((one for one in found if one.splits), key=lambda one: -len(one.splits))

    def fetch(
        self, root: str, split: str, mirror: str | None, check: Callable[[str], object]
    ) -> list[str]:
        """Download a split. `check` reads the files that have no published checksum."""
        forms = {name: form for name, form in self.forms.items() if form.sites or mirror}
        if not forms:
            raise ValueError(f"the form {', '.join(self.forms)} has no public address to download")
        # The form of a split that is already there, else the first with checksums.
        present = {one.form for one in self.find(root)}
        form = forms[min(forms, key=lambda n: (n not in present, not forms[n].files[split][0].md5))]
        sites = [mirror] if mirror else form.sites
        folder = listing.normpath(os.path.join(root, self.folders[0]))
        paths = []
        for file in form.files[split]:
            if (path := file.under(folder)) is None:
                path = os.path.join(folder, file.name)
                urls = [f"{site.rstrip('/')}/{file.name}" for site in sites]
                download(urls, path, file.md5, None if file.md5 else check)
            paths.append(path)
        return paths


def paths_of(split: str, found: list[Found], root: str) -> list[str] | None:
    """The best of what was found of a split. Raises if the other is there only in another form."""
    train, test = ([one.form for one in found if name in one.splits] for name in SPLITS)
    if train and test and not set(train) & set(test):
        raise FormatError(
            f"{root} has its train split as {train[0]!r} and its test split as {test[0]!r}, "
            "whose pixels differ; get both in one form, or name the form with form="
        )
    return next((one.splits[split] for one in found if split in one.splits), None)
