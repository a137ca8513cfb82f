"""`bf.sources.Frames`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

import batchfeed._native as _native
from batchfeed.codecs.clips import FLOW_BOUND, Footage, as_flow
from batchfeed.codecs.decoding import MAX_PIXELS, Decoding
from batchfeed.codecs.depth import SetDepth, spread
from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core import checks
from batchfeed.core.errors import FormatError, RowFaults
from batchfeed.core.executor import Executor
from batchfeed.core.types import Array, Integers
from batchfeed.sources.clips.base import ClipSource, span_of
from batchfeed.sources.clips.frame_files import frames_of, roles_of
from batchfeed.sources.files import holds, strays
from batchfeed.sources.image_files import ImageFiles
from batchfeed.sources.listing import Listing
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage import listing
from batchfeed.storage.listing import Path


class _Pictures(Footage):
    def __init__(self, folder: str, names: list[str], decoding: Decoding, depth: SetDepth) -> None:
        self.name, self.length = folder, len(names)
        self._folder, self._names, self._decoding, self._depth = folder, names, decoding, depth

    def decode(self, numbers: Integers) -> Array:
        names = [self._names[number] for number in numbers.tolist()]
        files = ImageFiles(self._folder, names, self._decoding, self._depth)
        paths = files.paths(np.arange(len(names)))
        try:
            encoded = files.read(paths, Executor())
        except RowFaults as faults:
            row, cause = next(iter(faults.causes.items()))
            if isinstance(cause, OSError):
                raise OSError(cause.errno, cause.strerror, paths[row]) from None
            raise FormatError(f"{names[row]}: {cause}") from None
        return encoded.stacked(names)


class _Flow(_Pictures):
    """`names` are all the x, then all the y."""

    def __init__(
        self, folder: str, names: list[str], decoding: Decoding, depth: SetDepth, bound: float
    ) -> None:
        super().__init__(folder, names, replace(decoding, mode="gray"), depth)
        self.length, self._bound = len(names) // 2, bound

    def decode(self, numbers: Integers) -> Array:
        x, y = np.split(super().decode(np.concatenate([numbers, numbers + self.length])), 2)
        return as_flow(np.stack([x[..., 0], y[..., 0]], axis=-1), self._bound)


def _folders_with_images(root: str, levels: int = 2) -> Iterator[str]:
    """Relative to `root`. Each video is walked apart, so as not to hold every frame's name."""
    if not levels:
        yield from {name.rpartition(os.sep)[0] for name in listing.walk(root, EXTENSIONS)}
        return
    folders, files = listing.scan(root)
    if any(listing.has_extension(name, EXTENSIONS) for name in files):
        yield ""
    for folder in folders:
        for inner in _folders_with_images(os.path.join(root, folder), levels - 1):
            yield os.path.join(folder, inner) if inner else folder


class Frames(ClipSource):
    """A clip from each folder of numbered images, of which only the clip's own are read.

    Pictures give `video` (T, H, W, 3). Pairs such as x_00001.jpg and y_00001.jpg, or flow_x_ and
    flow_y_, give `flow`: float32 (T, H, W, 2), in pixels. The other fields are those of `Videos`.

    Args:
        root: One video's folder, a folder of those, or a folder of class folders that hold them.
        frames, stride, pad: As for `Videos`.
        bound: The displacement that the grey level 255 stands for; 0 stands for its negative.
        classes, mode, exif, max_pixels, storage_options: As for `ImageFolder`.
    """

    clip_decoder = "only a clip's own image files, each of them whole"

    def __init__(
        self,
        root: Path,
        frames: int,
        stride: int = 1,
        *,
        pad: str = "last",
        bound: float = FLOW_BOUND,
        classes: Sequence[str] | None = None,
        mode: str = "rgb",
        exif: bool = True,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        span = span_of(frames, stride, pad)
        self._decoding = Decoding(mode, exif, max_pixels)
        self._depth = SetDepth(self._sample)
        self._bound = checks.number("bound", bound)
        if self._bound <= 0:
            raise ValueError(f"bound must be positive, not {bound}")
        with self.opening(storage_options):
            root = listing.absolute(root)
            names = sorted(_folders_with_images(root))
            if not names:
                raise listing.not_found("No folders of frames", root)
            loose = []
            if len(names) > 1 and "" in names:
                names.remove("")
                loose = Listing.of(root).having(*EXTENSIONS)
            super().__init__(root, names, span, classes)
            self.faults += strays(root, loose, classes)
            first = roles_of(self.key(0))
        self._fields = ["video"] * ("video" in first) + ["flow"] * bool(first.keys() - {"video"})

    def _sample(self, executor: Executor) -> Iterator[_native.Blobs]:
        """The middle frame of videos from all over the set."""
        paths = []
        for folder in map(self.key, spread(len(self))):
            names = Listing.of(folder).having(*EXTENSIONS)
            paths += [os.path.join(folder, name) for name in names[len(names) // 2 :][:1]]
        return ImageFiles("", paths, self._decoding).sample(executor)

    def _holds_videos(self, folder: str) -> bool:
        top = Listing.of(folder)
        return any(holds(top.child(name), EXTENSIONS) for name in top.folders)

    def _footage(self, path: str) -> dict[str, Footage]:
        roles = frames_of(path)
        fields: dict[str, Footage] = {}
        if "video" in roles:
            fields["video"] = _Pictures(path, roles["video"], self._decoding, self._depth)
        if "x" in roles:
            fields["flow"] = _Flow(
                path, roles["x"] + roles["y"], self._decoding, self._depth, self._bound
            )
        if list(fields) != self._fields:
            raise FormatError(f"it has {list(fields)}, but {self.key(0)} has {self._fields}")
        return fields

    def _size(self, path: str) -> tuple[int, int]:
        roles = frames_of(path)
        first = ImageFiles(path, (roles.get("video") or roles["x"])[:1], self._decoding)
        try:
            height, width = first.sizes(Executor())[0].tolist()
        except RowFaults as faults:
            raise faults.causes[0] from None
        return height, width
