"""Finding the image file that a table's cell stands for."""

from __future__ import annotations

import os
from functools import cached_property

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.sources.delimited import whole_number
from batchfeed.sources.names import MASK_FOLDER, bare, folded
from batchfeed.storage import listing


class ImageLookup:
    """The images under `root`. A cell may leave out their folders and their extension."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.names = list(listing.walk(root, EXTENSIONS))
        self._exact = set(self.names)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.names:
            found.setdefault(folded(bare(name)), []).append(name)
        return found

    @cached_property
    def _by_number(self) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {}
        for text, names in self._by_stem.items():
            if text.isascii() and text.isdigit():
                found.setdefault(int(text), []).extend(names)
        return found

    def find(self, cell: str) -> list[str]:
        """The files that fit best, relative to the root."""
        if cell in self._exact:
            return [cell]
        if not cell:
            return []
        path = listing.normpath(cell.replace("\\", os.sep))
        if os.path.isabs(path) or path.startswith(os.pardir + os.sep):
            whole = listing.normpath(os.path.join(self.root, path))
            return [listing.relpath(whole, self.root)] if listing.isfile(whole) else []
        found = self._ending_in(path)
        # A spreadsheet turns the id 0042 into 42 or 42.0.
        if not found and (number := whole_number(cell)) is not None:
            found = self._by_number.get(number, [])
        if len(found) > 1:
            found = [name for name in found if path in (name, name.rpartition(".")[0])] or found
            found = [name for name in found if bare(name) in path] or found  # in the same case
            found = [name for name in found if not _is_among_masks(name)] or found
        return found

    def _ending_in(self, path: str) -> list[str]:
        has_extension = listing.has_extension(path, EXTENSIONS)
        tail = folded(path)
        names = self._by_stem.get(bare(tail) if has_extension else os.path.basename(tail), [])
        if not has_extension and os.sep not in tail:
            return names

        def fits(name: str) -> bool:
            whole = os.path.join(self.root, name if has_extension else name.rpartition(".")[0])
            return folded(whole).endswith(os.sep + tail)

        return list(filter(fits, names))


def _is_among_masks(name: str) -> bool:
    """Whether a file lies in a folder of masks. with_mask and no_mask are classes instead."""
    roles = map(MASK_FOLDER.fullmatch, name.split(os.sep)[:-1])
    return any(role and (role[1] is None or role[0].endswith("s")) for role in roles)
