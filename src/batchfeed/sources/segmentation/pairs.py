"""Images and masks in files of their own."""

from __future__ import annotations

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.core import checks
from batchfeed.core.columns import Columns
from batchfeed.core.errors import FormatError, RowFaults, warn
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.base import Fields, wants
from batchfeed.sources.files import FileSource, find_images
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.mask_files import MaskFiles
from batchfeed.sources.segmentation.matching import Listing, match
from batchfeed.sources.segmentation.names import some
from batchfeed.storage import listing
from batchfeed.storage.listing import Path

_LOOKED_AT = 32  # masks at most, to see whether they are black and white
_CONVINCING = 3  # such masks with some foreground


class Pairs(FileSource):
    """Images with a mask each, matched by stem. Gives `image`, `mask` and `key` (the image's path).

    A mask's stem may add a suffix such as `_mask`. Files without a partner are left out with a
    warning, and their paths are in `unmatched`.

    Args:
        images, masks: Folders or globs. They may be the same, if a suffix tells the files apart.
        binary: True makes all foreground 1. False keeps the stored palette indices or grey
            levels. None does too, but warns if the masks look black and white.
        suffix: What the masks' stems end in. Other files among the masks are ignored.
        image_suffix: What the images' stems end in and the masks' do not.
        mode, exif, max_pixels: As for `ImageFolder`. `mode` is that of the images.
    """

    def __init__(
        self,
        images: Path,
        masks: Path,
        binary: bool | None = None,
        *,
        suffix: str | None = None,
        image_suffix: str = "",
        mode: str = "rgb",
        exif: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        decoding = Decoding(mode, exif, max_pixels)
        binary = binary if binary is None else checks.flag("binary", binary)
        if not isinstance(image_suffix, str) or not isinstance(suffix, (str, type(None))):
            raise TypeError(f"suffixes must be strings, not {suffix!r} and {image_suffix!r}")
        photos, maps = Listing(*find_images(images)), Listing(*find_images(masks))
        found = match(photos, maps, suffix, image_suffix)
        if not found.images:
            raise listing.not_found(
                f"No mask ({some(maps.names)}) has the stem of an image ({some(photos.names)}); "
                "`suffix` and `image_suffix` say what the stems end in",
                masks,
            )
        super().__init__(ImageFiles(photos.root, found.images, decoding))
        self._masks = MaskFiles(maps.root, found.masks, decoding, bool(binary))
        self.unmatched = found.lone_images + found.lone_masks
        if self.unmatched:
            kinds = {"images without a mask": found.lone_images}
            kinds["masks without an image"] = found.lone_masks
            parts = [
                f"{kind}: {len(paths)} ({some(paths)})" for kind, paths in kinds.items() if paths
            ]
            warn(f"Pairs leaves out {', and '.join(parts)}; `unmatched` lists them")
        if binary is None and (doubt := self._doubt(found.masks)):
            warn(
                f"the masks in {maps.root} {doubt}; pass binary=True to make all foreground "
                "class 1, or binary=False to keep the values"
            )

    def read(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        columns = super().read(indices, fields, executor)
        if wants(fields, "mask"):
            self._masks.add_to(columns, indices, executor)
        return columns

    def _doubt(self, names: list[str]) -> str | None:
        """Why the stored values are probably not the classes that the user has in mind."""
        if any(listing.has_extension(name, (".jpg", ".jpeg")) for name in names):
            return "are JPEGs, whose compression invents classes along every edge"
        whites = []
        for index in np.unique(np.linspace(0, len(self) - 1, _LOOKED_AT).astype(np.int64)):
            try:
                mask = np.asarray(self._masks.read(np.array([index]), Executor())[0])
            except (RowFaults, FormatError):
                continue  # reported when its turn comes
            if not (white := mask.max()):
                continue
            if white not in (255, 65535) or ((mask != 0) & (mask != white)).any():
                return None
            whites.append(int(white))
            if len(whites) == _CONVINCING:
                break
        if not whites:
            return None
        meaning = "the ignore value" if whites[0] == 255 else "taken as a class's number"
        return f"seem to hold only 0 and {whites[0]}, and {whites[0]} is {meaning}"
