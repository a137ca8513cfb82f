"""The files of a published data set: their names, where they may lie, and where they come from."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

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

    def is_at(self, path: str) -> bool:
        name = os.path.basename(path)
        if name == self.folder:
            return listing.isdir(path)
        return name in (*self.aliases, self.name) and listing.isfile(path)

    def under(self, parent: str) -> str | None:
        for name in filter(None, (self.folder, *self.aliases, self.name)):
            # Some archivers unpack into a folder of the same name.
            for path in (os.path.join(parent, name, name), os.path.join(parent, name)):
                if self.is_at(path):
                    return path
        return None


@dataclass(frozen=True)
class FileForm:
    """One way in which a data set is stored."""

    files: Mapping[str, tuple[PublishedFile, ...]]  # by split
    sites: tuple[str, ...] = ()  # addresses of folders that hold the files

    def includes(self, path: str, split: str) -> bool:
        return any(file.is_at(path) for file in self.files[split])

    def under(self, folder: str, split: str) -> list[str] | None:
        paths = [path for file in self.files[split] if (path := file.under(folder))]
        return paths if len(paths) == len(self.files[split]) else None


@dataclass(frozen=True)
class Catalogue:
    """The forms of a data set, and the folders where it may lie, each in order of preference."""

    forms: Mapping[str, FileForm]
    folders: tuple[str, ...]  # under the root; downloads go to the first

    @property
    def entries(self) -> set[str]:
        """The names of which a folder must have one to hold the data set."""
        files = [file for form in self.forms.values() for s in SPLITS for file in form.files[s]]
        names = {name for file in files for name in (file.name, file.folder or "", *file.aliases)}
        return names | {folder.partition("/")[0] for folder in self.folders}

    def includes(self, path: str) -> bool:
        return any(form.includes(path, split) for form in self.forms.values() for split in SPLITS)

    def only(self, form: str) -> Catalogue:
        return Catalogue({form: self.forms[form]}, self.folders)

    def find(self, root: str, split: str) -> list[str] | None:
        """The paths of a split's files. `root` is a folder above them, or one of them."""
        above = os.path.dirname(root)
        for form in self.forms.values():
            if form.includes(root, split):
                paths = [
                    (file.under(root) or root) if file.is_at(root) else file.under(above)
                    for file in form.files[split]
                ]
                return None if None in paths else list(filter(None, paths))
        places = [
            (form, os.path.join(root, folder))
            for folder in self.folders
            for form in self.forms.values()
        ]
        # Forms differ in their pixels, so both splits should come from the same one.
        places.sort(key=lambda place: not all(place[0].under(place[1], s) for s in SPLITS))
        return next(filter(None, (form.under(folder, split) for form, folder in places)), None)

    def refuse_mixed_forms(self, root: str) -> None:
        """Raise if both splits are there, but no form has both."""
        if len(self.forms) < 2:
            return
        train, test = ([n for n in self.forms if self.only(n).find(root, s)] for s in SPLITS)
        if train and test and not set(train) & set(test):
            raise FormatError(
                f"{root} has its train split as {train[0]!r} and its test split as {test[0]!r}, "
                "whose pixels differ; get both in one form, or name the form with form="
            )

    def fetch(
        self, root: str, split: str, mirror: str | None, check: Callable[[str], object]
    ) -> list[str]:
        """Download a split. `check` reads the files that have no published checksum."""
        forms = [form for form in self.forms.values() if form.sites or mirror]
        if not forms:
            raise ValueError(f"the form {', '.join(self.forms)} has no public address to download")
        # The form of a split that is already there, else the first with checksums.
        form = min(
            forms,
            key=lambda form: (
                not any(Catalogue({"": form}, self.folders).find(root, s) for s in SPLITS),
                form.files[split][0].md5 is None,
            ),
        )
        sites: Sequence[str] = [mirror] if mirror else form.sites
        folder = listing.normpath(os.path.join(root, self.folders[0]))
        paths = []
        for file in form.files[split]:
            if (path := file.under(folder)) is None:
                path = os.path.join(folder, file.name)
                urls = [f"{site.rstrip('/')}/{file.name}" for site in sites]
                download(urls, path, file.md5, None if file.md5 else check)
            paths.append(path)
        return paths

    def missing(self, title: str, root: str, split: str) -> FileNotFoundError:
        wanted = " or ".join(
            " with ".join(file.name for file in form.files[split]) for form in self.forms.values()
        )
        hint = "download=True fetches it"
        for other in SPLITS:
            if self.find(root, other):
                hint = f"split={other!r} is there"
        return listing.not_found(f"No {split} split of {title} ({wanted}); {hint}", root)
