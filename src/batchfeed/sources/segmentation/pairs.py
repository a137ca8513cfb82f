"""Images and masks in files of their own."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.core import checks
from batchfeed.core.columns import Columns
from batchfeed.core.errors import Fault, FormatError, warn
from batchfeed.core.executor import Executor
from batchfeed.core.types import Integers
from batchfeed.sources.base import FieldNames, wants
from batchfeed.sources.files import FileSource, bare, find_images
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.mask_files import MaskFiles
from batchfeed.sources.mask_values import Legend, Palette
from batchfeed.sources.names import some
from batchfeed.sources.segmentation.matching import FileList, Matches, match
from batchfeed.sources.splits import sibling_splits
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing
from batchfeed.storage.listing import Path


class Pairs(FileSource):
    """Images with a mask each, matched by stem. Gives `image`, `mask` and `key` (the image's path).

    A mask's stem may add a suffix such as `_mask`. The paths of the files that are left out for
    want of a partner are in `unmatched`.

    Args:
        images, masks: Folders or globs. They may be the same, if a suffix tells the files apart.
        binary: True makes all foreground 1. False keeps the stored palette indices or grey
            levels. None does too, unless the set is black and white or painted in a palette.
        palette: The (red, green, blue) of each class, as a list, a dict by name, or a file. By
            default a file such as labelmap.txt or class_dict.csv beside the masks.
        remap: New numbers for some classes, as in `{0: 255}`.
        suffix: What the masks' stems end in. Other files among the masks are ignored.
        image_suffix: What the images' stems end in and the masks' do not.
        missing: "raise", or "skip" to leave out the images without a mask, with a warning.
        mode, exif, max_pixels, storage_options: As for `ImageFolder`. `mode` is that of the images.
    """

    def __init__(
        self,
        images: Path,
        masks: Path,
        binary: bool | None = None,
        *,
        palette: Palette | None = None,
        remap: Mapping[int, int] | None = None,
        suffix: str | None = None,
        image_suffix: str = "",
        missing: str = "raise",
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        decoding = Decoding(mode, exif, max_pixels)
        binary = binary if binary is None else checks.flag("binary", binary)
        checks.choice("missing", missing, ("raise", "skip"))
        if not isinstance(image_suffix, str) or not isinstance(suffix, (str, type(None))):
            raise TypeError(f"suffixes must be strings, not {suffix!r} and {image_suffix!r}")
        if palette is not None and binary is not None:
            raise ValueError("pass either palette or binary")
        changes = tuple(
            (checks.integer("remap's keys", old, 0, 65535), checks.integer("remap", new, 0, 255))
            for old, new in dict(remap or {}).items()
        )
        with self.opening(storage_options):
            photos, maps = FileList(*find_images(images)), FileList(*find_images(masks))
            found = match(photos, maps, suffix, image_suffix)
            if not found.images:
                raise listing.not_found(
                    f"No mask ({some(maps.names)}) has the stem of an image "
                    f"({some(photos.names)}); `suffix` and `image_suffix` say what stems end in",
                    masks,
                )
            self.unmatched = found.lone_images + found.lone_masks
            self.faults = _report(found, missing)
            super().__init__(ImageFiles(photos.root, found.images, decoding))
            legend, whole_set = None, []
            if binary is None:
                legend = Legend.beside(maps.root) if palette is None else Legend.of(palette)
                whole_set = _masks_of_all_splits(listing.absolute(masks), maps, found, image_suffix)
            self._masks = MaskFiles(
                maps.root, found.masks, decoding, binary, legend, whole_set, changes
            )
        if legend and legend.names and not changes:
            self.classes = legend.names

    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        columns = super().read(indices, fields, executor)
        with self.reading():
            self._masks.add_to(columns, indices, executor, wants(fields, "mask"))
        return columns

    def _measure(self, executor: Executor) -> Integers:
        return self._masks.sizes_of(self._files, executor)


def _report(found: Matches, missing: str) -> list[Fault]:
    """An image without a mask may show nothing or be unlabelled, which only the user knows."""
    faults = [Fault(path, "it has no mask", kind="unmatched") for path in found.lone_images]
    must_stop = bool(faults) and missing == "raise"
    faults += [Fault(path, "it has no image", kind="unmatched") for path in found.lone_masks]
    kinds = {"images without a mask": found.lone_images, "masks without an image": found.lone_masks}
    lone = ", and ".join(
        f"{k}: {len(paths)} ({some(paths)})" for k, paths in kinds.items() if paths
    )
    if must_stop:
        raise FormatError(
            f"there are {lone}; give an image that shows nothing an empty mask, or pass "
            "missing='skip' to leave such images out",
            faults=faults,
        )
    if faults:
        warn(f"Pairs leaves out {lone}; `unmatched` lists them")
    return faults


def _masks_of_all_splits(
    pattern: str, masks: FileList, found: Matches, image_suffix: str
) -> list[str]:
    """The same list, whichever split is opened: val/masks stands for train/masks too."""
    stems = (bare(name).removesuffix(image_suffix) for name in found.images)
    suffixes = tuple({bare(mask)[len(own) :] for own, mask in zip(stems, found.masks, strict=True)})
    if "" in suffixes and len(masks.names) > len(found.masks) + len(found.lone_masks):
        return []  # no name tells the masks from the images among them
    paths = []
    for split in sibling_splits(masks.root):
        with suppress(FileNotFoundError):
            like = split + pattern[len(masks.root) :] if pattern.startswith(masks.root) else split
            one = masks if split == masks.root else FileList(*find_images(like))
            paths += [one.path(name) for name in one.names if bare(name).endswith(suffixes)]
    return paths
