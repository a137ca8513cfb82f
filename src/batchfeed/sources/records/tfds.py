"""`bf.sources.TFDS`, and how `bf.open` recognises its folders."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial

import numpy as np

from batchfeed.codecs.decoding import MAX_PIXELS
from batchfeed.core.kinds import EXTRAS, IMAGE, default_kind
from batchfeed.core.types import Integers
from batchfeed.sources.base import Source
from batchfeed.sources.format import Format, Options, build
from batchfeed.sources.listing import Listing
from batchfeed.sources.records import note, tfds_info
from batchfeed.sources.records.counted import counted, fit_to_count
from batchfeed.sources.records.counts import Counts
from batchfeed.sources.records.feature import Feature
from batchfeed.sources.records.index import Facts, RecordIndex
from batchfeed.sources.records.layouts import Survey, probe
from batchfeed.sources.records.tfds_info import INFO, DeclaredFeature, Prepared
from batchfeed.sources.records.tfrecord import Examples, SchemaOption, shifted_classes
from batchfeed.sources.stored import StorageOptions
from batchfeed.storage.listing import Path, exists, look_at, not_found
from batchfeed.storage.scanning import Entries

_OBJECTS = {"label": "labels", "is_difficult": "difficult", "is_crowd": "crowd"}
_MASKS = ("segmentation_mask", "segmentation", "segmentation_label", "mask", "annotation")


class TFDS(Examples):
    """A data set that TensorFlow Datasets has prepared. Nothing is downloaded.

    Args:
        name_or_path: `name`, `name/config` or `name:5.*.*`, which takes the highest version that
            matches; or the path of such a folder.
        split: A split, a slice such as "train[:10%]", several joined by "+", or "all". The records
            are in stored order.
        data_dir: Where names are looked up; by default $TFDS_DATA_DIR or ~/tensorflow_datasets.
        schema, columns, label_offset, binary: As for `TFRecord`; "auto" follows `features.json`.
        mode, exif, max_pixels: As for `ImageFolder`. By default images have the channels that
            `features.json` declares, and JPEGs with boxes stay as stored, as in TensorFlow.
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
        binary: bool | None = None,
        mode: str | None = None,
        exif: bool | None = None,
        max_pixels: int = MAX_PIXELS,
        storage_options: StorageOptions = None,
    ) -> None:
        with self.opening(storage_options):
            self.folder, self.split = tfds_info.find(name_or_path, data_dir), split
            prepared = Prepared.at(self.folder)
            pieces = prepared.pieces(split)
            lengths = {piece.path: piece.length for piece in pieces}
            _check_present(list(lengths), prepared)
            arrange, counts = partial(_to_declared_lengths, lengths), list(lengths.values())

            def index_of(paths: list[str]) -> RecordIndex:
                return RecordIndex(paths, "tfrecord", arrange, probe, counts[: len(paths)])

            paths, stated = list(lengths), Counts(counts, INFO)
            index = counted(paths, "tfrecord", index_of, counts=stated)
            self._lengths, rows = [piece.stop - piece.start for piece in pieces], None
            if self._lengths != counts:
                firsts = dict(zip(lengths, index.starts.tolist(), strict=False))
                rows = np.concatenate([firsts[p.path] + np.arange(p.start, p.stop) for p in pieces])

            declared = tfds_info.declared_features(self.folder)
            fields = _fields(declared)
            if schema == "auto" and fields:
                schema = {name: _feature(leaf, name, mode) for name, leaf in fields.items()}
            # TensorFlow never turns a photo, so boxes belong to its stored pixels.
            has_photos = any(seen.file_type == "jpg" for seen in Survey(index.facts).values())
            usual = {"exif": not (has_photos and "boxes" in fields)}
            decodings = note.decodings(usual, mode, exif, max_pixels, binary)
            super().__init__(index, schema, columns, label_offset, decodings, rows)
            labels = [fields.get("label"), fields.get("labels"), *declared]
            if label := next((leaf for leaf in labels if leaf and leaf.type == "ClassLabel"), None):
                names = tfds_info.class_names(self.folder, label)
                self._classes = shifted_classes(names, label_offset)

    def __repr__(self) -> str:
        return f"TFDS({len(self)} records of {self.split!r} in {self.folder})"

    def load_order(self) -> Integers:
        """The indices in the order in which `tfds.load` yields them when it does not shuffle."""
        return tfds_info.interleaved(self._lengths)


class TFDSFormat(Format):
    """A prepared folder, or one that holds such folders for its versions or configs."""

    def claim(self, listing: Listing, options: Options) -> float:
        if INFO in listing.files:
            return any(".tfrecord-" in name or ".array_record-" in name for name in listing.files)
        if any(name[0].isdigit() and name.count(".") == 2 for name in listing.folders):
            return bool(tfds_info.versions_in(listing.path))
        return listing.is_folder and exists(os.path.join(listing.path, ".config", "metadata.json"))

    def splits(self, listing: Listing, options: Options) -> list[str]:
        return list(Prepared.at(tfds_info.find(listing.path, None)).splits)

    def choose_split(self, listing: Listing, split: str | None, options: Options) -> str | None:
        if isinstance(split, str) and (split == "all" or "[" in split or "+" in split):
            return split
        return super().choose_split(listing, split, options)

    def open(self, listing: Listing, split: str | None, options: Options) -> Source:
        return build(TFDS, listing.path, split or "all", **options)


def _check_present(paths: list[str], prepared: Prepared) -> None:
    look_at(paths)
    if missing := [path for path in paths if not exists(path)]:
        whole = [n for n, own in prepared.splits.items() if all(exists(one.path) for one in own)]
        choice = f"split={whole[0]!r} is whole, and " if whole else ""
        remedy = f"{choice}a slice such as 'train[:2shard]' needs only its own shards"
        raise not_found(f"Shards that {INFO} lists are missing ({remedy})", missing[0])


def _to_declared_lengths(lengths: dict[str, int], files: list[Entries]) -> Facts:
    for file in files:
        fit_to_count(file, lengths[file.path], INFO)
    return {}


def _fields(declared: list[DeclaredFeature]) -> dict[str, DeclaredFeature]:
    """The field that each feature becomes. Those of other types can be named in `columns`."""
    usable = [leaf for leaf in declared if _is_usable(leaf)]
    boxes = next((leaf for leaf in usable if leaf.type == "BBoxFeature"), None)
    group = boxes.name.rpartition("/")[0] + "/" if boxes and boxes.depth else None
    images = [leaf for leaf in usable if leaf.type == "Image" and leaf.name not in _MASKS]
    main = min(images, key=lambda leaf: leaf.name != "image", default=None)
    fields: dict[str, DeclaredFeature] = {}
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
        elif name == "image/class/label" and all(other.name != "label" for other in usable):
            fields["label"] = leaf
        elif name == "image" and len(leaf.shape) == 3 and main is None:
            pass  # bare pixels
        elif default_kind(name).spatial or name in (*EXTRAS, "key"):  # mean something else here
            name = f"tfds/{name}"
        fields[name] = leaf
    return fields


def _is_usable(leaf: DeclaredFeature) -> bool:
    if leaf.type in ("Image", "LabeledImage"):
        return leaf.depth == 0 and leaf.dtype != "float32"
    if leaf.type in ("Tensor", "Scalar"):
        return leaf.encoding != "zlib" and leaf.depth + leaf.shape.count(-1) <= 1
    return leaf.type in ("ClassLabel", "Text", "BBoxFeature") and leaf.depth <= 1


def _feature(leaf: DeclaredFeature, field: str, mode: str | None) -> Feature:
    outer = (-1,) * leaf.depth
    if leaf.type in ("Image", "LabeledImage"):
        if default_kind(field) != IMAGE or mode is not None:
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
