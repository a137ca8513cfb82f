"""`bf.sources.TFDS`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core import checks
from batchfeed.core.columns import Columns, offsets_of
from batchfeed.core.errors import FormatError
from batchfeed.core.executor import Executor
from batchfeed.core.fields import EXTRAS, SPATIAL, kind_of
from batchfeed.core.types import Integers
from batchfeed.formats import tfds
from batchfeed.formats.tfds import Described
from batchfeed.sources.base import Fields
from batchfeed.sources.records.base import checked_names, decoding_of
from batchfeed.sources.records.feature import Feature
from batchfeed.sources.records.index import Facts, RecordIndex
from batchfeed.sources.records.survey import probe
from batchfeed.sources.records.tfrecord import Examples, SchemaOption, checked_schema
from batchfeed.sources.stored import StoredSource
from batchfeed.storage.listing import Path
from batchfeed.storage.scanning import Entries

_LOG = logging.getLogger("batchfeed")
_OBJECTS = {"label": "labels", "is_difficult": "difficult", "is_crowd": "crowd"}
_MASKS = ("segmentation_mask", "segmentation", "segmentation_label", "mask", "annotation")


class TFDS(StoredSource):
    """A data set that TensorFlow Datasets has prepared. Nothing is downloaded.

    Args:
        name_or_path: `name`, `name/config` or `name:5.*.*`, which takes the highest version that
            matches; or the path of such a folder.
        split: A split, a slice such as "train[:10%]", several joined by "+", or "all". The records
            are in stored order.
        data_dir: Where names are looked up; by default $TFDS_DATA_DIR or ~/tensorflow_datasets.
        schema, columns, label_offset: As for `TFRecord`; "auto" follows `features.json`.
        mode, exif, max_pixels: As for `ImageFolder`. By default images have the channels that
            `features.json` declares.
    """

    def __init__(
        self,
        name_or_path: Path,
        split: str,
        data_dir: Path | None = None,
        *,
        schema: SchemaOption = "auto",
        columns: Sequence[str] | None = None,
        label_offset: int = 0,
        mode: str | None = None,
        exif: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        chosen = checked_schema(schema)
        columns = None if columns is None else checked_names("columns", columns)
        label_offset = checks.integer("label_offset", label_offset)
        decoding = decoding_of(mode, exif, max_pixels, {})
        self.folder, self.split = tfds.find(name_or_path, data_dir), split
        pieces = tfds.Prepared.at(self.folder).pieces(split)
        lengths = {piece.path: piece.length for piece in pieces}
        index = RecordIndex.open(
            list(lengths),
            "tfrecord",
            arrange=partial(_to_declared_lengths, lengths),
            probe=probe,
            options=list(lengths.values()),
        )
        firsts = dict(zip(lengths, index.starts.tolist(), strict=False))
        self._firsts = np.array([firsts[piece.path] + piece.start for piece in pieces])
        self._starts = offsets_of([piece.stop - piece.start for piece in pieces])

        described = tfds.described_features(self.folder) or []
        fields = _fields(described)
        if chosen == "auto" and fields:
            chosen = {name: _feature(leaf, name, mode) for name, leaf in fields.items()}
        self._records = Examples(index, chosen, columns, label_offset, decoding)
        labels = [fields.get("label"), fields.get("labels"), *described]
        self._label = next((leaf for leaf in labels if leaf and leaf.type == "ClassLabel"), None)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __repr__(self) -> str:
        return f"TFDS({len(self)} records of {self.split!r} in {self.folder})"

    def _stored(self, indices: Integers) -> Integers:
        pieces = np.searchsorted(self._starts, indices, "right") - 1
        return np.asarray(indices - self._starts[pieces] + self._firsts[pieces])

    def read(self, indices: Integers, fields: Fields, executor: Executor) -> Columns:
        return self._records.read(self._stored(indices), fields, executor)

    def key(self, index: int) -> str:
        return self._records.key(int(self._stored(np.array([index]))[0]))

    def load_order(self) -> Integers:
        """The indices in the order in which `tfds.load` yields them when it does not shuffle."""
        return tfds.interleaved(np.diff(self._starts).tolist())

    @property
    def runs_python(self) -> bool:
        return self._records.runs_python

    @property
    def features(self) -> dict[str, str]:
        return self._records.features

    @property
    def damage(self) -> list[str]:
        return self._records.damage

    @property
    def classes(self) -> list[str]:
        if self._label is None:
            raise AttributeError(f"{self!r} has no class names")
        return tfds.class_names(self.folder, self._label)

    @property
    def labels(self) -> Integers:
        return self._records.labels[self._stored(np.arange(len(self)))]

    @property
    def sizes(self) -> Integers:
        return self._records.sizes[self._stored(np.arange(len(self)))]


def _to_declared_lengths(lengths: dict[str, int], files: list[Entries]) -> Facts:
    """Records that are missing become bad samples, so that every slice keeps its place."""
    for file in files:
        found, declared = len(file.offsets), lengths[file.path]
        cause = f"the shard has {found} records, but {tfds.INFO} says {declared}"
        if found > declared:
            if not file.damage:
                raise FormatError(f"{file.path}: {cause}")
            raise FormatError(f"{file.path}, at byte {file.offsets[min(file.damage)]}: {cause}")
        if found < declared:
            end = file.offsets[-1] + file.lengths[-1] if found else 0
            file.offsets = np.pad(file.offsets, (0, declared - found), constant_values=end)
            file.lengths = np.pad(file.lengths, (0, declared - found))
            file.damage[found] = cause
    return {}


def _fields(described: list[Described]) -> dict[str, Described]:
    """The field that each feature becomes. Those of other types can be named in `columns`."""
    usable = [leaf for leaf in described if _is_usable(leaf)]
    if others := [leaf.name for leaf in described if leaf not in usable]:
        _LOG.info("features that are read only if `columns` names them: %s", ", ".join(others))
    boxes = next((leaf for leaf in usable if leaf.type == "BBoxFeature"), None)
    group = boxes.name.rpartition("/")[0] + "/" if boxes and boxes.depth else None
    images = [leaf for leaf in usable if leaf.type == "Image" and leaf.name not in _MASKS]
    main = min(images, key=lambda leaf: leaf.name != "image", default=None)
    fields: dict[str, Described] = {}
    for leaf in usable:
        name = leaf.name
        if leaf is boxes or leaf is main:
            name = "boxes" if leaf is boxes else "image"
        elif group and name.startswith(group):
            name = name.removeprefix(group)
            name = _OBJECTS.get(name, f"object.{name}")
        elif leaf.type in ("Image", "LabeledImage"):
            is_mask = name in _MASKS or leaf.type == "LabeledImage"
            kind = "mask" if is_mask else "image" if leaf.dtype == "uint8" else "target"
            name = "mask" if is_mask and "mask" not in fields else f"{kind}.{name}"
        elif name == "image" and len(leaf.shape) == 3 and main is None:
            pass  # bare pixels
        elif kind_of(name) in SPATIAL | EXTRAS | {"key"}:  # these mean something else here
            name = f"tfds/{name}"
        fields[name] = leaf
    return fields


def _is_usable(leaf: Described) -> bool:
    if leaf.type in ("Image", "LabeledImage"):
        return leaf.depth == 0 and leaf.dtype != "float32"
    if leaf.type in ("Tensor", "Scalar"):
        return leaf.encoding != "zlib" and leaf.depth + leaf.shape.count(-1) <= 1
    return leaf.type in ("ClassLabel", "Text", "BBoxFeature") and leaf.depth <= 1


def _feature(leaf: Described, field: str, mode: str | None) -> Feature:
    outer = (-1,) * leaf.depth
    if leaf.type in ("Image", "LabeledImage"):
        if kind_of(field) != "image" or mode is not None:
            return Feature(leaf.name)
        own = {1: "gray", 3: "rgb", -1: "rgb"}.get(leaf.shape[-1] if leaf.shape else 3)
        return Feature(leaf.name, mode=own if own and leaf.dtype != "uint16" else "unchanged")
    if field == "boxes":
        return Feature(leaf.name, shape=(-1, 4), format="yxyx", normalized=True)
    if leaf.type == "BBoxFeature":
        return Feature(leaf.name, "float32", (*outer, 4))
    if leaf.type == "Text":
        return Feature(leaf.name, str, outer)
    if leaf.type == "ClassLabel":
        return Feature(leaf.name, "int64", outer)
    dtype = "bytes" if leaf.dtype in ("object", "str") else leaf.dtype or None
    return Feature(leaf.name, dtype, (*outer, *leaf.shape))
