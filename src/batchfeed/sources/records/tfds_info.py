"""The metadata of TensorFlow Datasets: prepared folders, versions, splits and their slices."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Integers
from batchfeed.sources.documents import read_json
from batchfeed.sources.splits import find_split
from batchfeed.sources.text import read_text
from batchfeed.storage import listing, urls
from batchfeed.storage.listing import Path

INFO = "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
_PART = re.compile(r"([\w-]+)(?:\[([^\[\]]*)\])?")
_BOUND = re.compile(r"(-?[0-9][0-9_]*(?:\.[0-9]+)?)(%|shard)?")


def versions_in(folder: str) -> list[str]:
    """The finished versions that a folder holds, oldest first."""
    names = filter(_VERSION.fullmatch, listing.scan(folder)[0])
    found = [name for name in names if listing.exists(os.path.join(folder, name, INFO))]
    return sorted(found, key=lambda name: [int(part) for part in name.split(".")])


def find(name_or_path: Path, data_dir: Path | None) -> str:
    """The prepared folder of `name[/config][:version]`, or of a path to it or above it."""
    text = listing.expanded(name_or_path)
    name, wanted = text, "*.*.*"
    if not listing.isdir(text) and ":" in os.path.basename(text):
        name, _, wanted = text.rpartition(":")
        if not re.fullmatch(r"([0-9]+|\*)(\.([0-9]+|\*)){2}", wanted):
            raise ValueError(f"a version looks like 5.1.0 or 5.*.*, not {wanted!r}")
    root = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    places = [os.path.join(listing.absolute(root), name)]
    if urls.is_url(name):
        places = [listing.absolute(name)]
    elif data_dir is None:
        places.insert(0, listing.absolute(name))
    folders = list(filter(listing.isdir, dict.fromkeys(places)))
    for folder in folders:
        if name == text and listing.exists(os.path.join(folder, INFO)):
            return folder
        folder = _with_config(folder)
        for version in reversed(versions_in(folder)):
            pairs = zip(wanted.split("."), version.split("."), strict=True)
            if all(want == "*" or int(want) == int(have) for want, have in pairs):
                return os.path.join(folder, version)
    if not folders:
        raise listing.not_found("No prepared TFDS data set", places[-1])
    found = ", ".join(listing.scan(_with_config(folders[-1]))[0][:8]) or "no folder"
    raise listing.not_found(f"No prepared version {wanted} (found {found})", folders[-1])


def _with_config(folder: str) -> str:
    """The folder of the default or only config, if the data set has configs."""
    if versions_in(folder):
        return folder
    configs = [name for name in listing.scan(folder)[0] if versions_in(os.path.join(folder, name))]
    if listing.exists(metadata := os.path.join(folder, ".config", "metadata.json")):
        default = read_json(metadata).get("default_config_name")
        configs = [default] if default in configs else configs
    if len(configs) > 1:
        raise ValueError(f"{folder} has the configs {', '.join(configs)}; add one to the name")
    return os.path.join(folder, *configs)


class ShardSlice(NamedTuple):
    """Records `start` to `stop` of a shard that holds `length`."""

    path: str
    length: int
    start: int
    stop: int


@dataclass(frozen=True)
class Prepared:
    """A folder that TFDS has prepared, as its dataset_info.json describes it."""

    folder: str
    splits: dict[str, list[ShardSlice]]  # whole shards

    @classmethod
    def at(cls, folder: str) -> Prepared:
        path = os.path.join(folder, INFO)
        info = read_json(path)
        try:
            name, format = info["name"], info.get("fileFormat", "tfrecord")
            splits = {s["name"]: list(_shards(folder, name, s)) for s in info.get("splits", [])}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise FormatError(f"{path} does not describe a TFDS data set: {error!r}") from None
        if format != "tfrecord":
            raise FormatError(f"{folder} is stored as {format}, and only tfrecord can be read")
        return cls(folder, splits)

    def pieces(self, split: str) -> list[ShardSlice]:
        """What a split string selects, in stored order."""
        if not isinstance(split, str):
            raise TypeError(f"split must be a string such as 'train[:10%]', not {split!r}")
        parts = list(self.splits) if split == "all" else split.replace(" ", "").split("+")
        if not (pieces := [piece for part in parts for piece in self._part(part)]):
            raise ValueError(f"the split {split!r} of {self.folder} holds no record")
        return pieces

    def _part(self, part: str) -> Iterator[ShardSlice]:
        parsed = _PART.fullmatch(part)
        if not parsed or not (name := find_split(parsed[1], list(self.splits))):
            raise ValueError(f"{self.folder} has the splits {list(self.splits)}, not {part!r}")
        shards = self.splits[name]
        starts = offsets_of([shard.length for shard in shards]).tolist()
        first, last = (0, starts[-1]) if parsed[2] is None else _bounds(parsed[2], starts, part)
        for shard, start in zip(shards, starts, strict=False):
            piece = shard._replace(start=max(first - start, 0), stop=min(last - start, shard.stop))
            if piece.start < piece.stop:
                yield piece


def _shards(folder: str, name: str, split: dict[str, Any]) -> Iterator[ShardSlice]:
    lengths = [int(length) for length in split.get("shardLengths", [])]
    total = f"{len(lengths):05}"
    for number, length in enumerate(lengths):
        index = f"{number:0{len(total)}}"
        file = (split.get("filepathTemplate") or _TEMPLATE).format(
            DATASET=name,
            SPLIT=split["name"],
            FILEFORMAT="tfrecord",
            SHARD_INDEX=index,
            NUM_SHARDS=total,
            SHARD_X_OF_Y=f"{index}-of-{total}",
        )
        yield ShardSlice(os.path.join(folder, file), length, 0, length)


def _bounds(inside: str, starts: list[int], part: str) -> tuple[int, int]:
    ends = inside.split(":")
    parsed = [_BOUND.fullmatch(end) for end in ends if end]
    units = {bound[2] if bound else "?" for bound in parsed}
    one_shard = len(ends) == 1 and units == {"shard"}
    if "?" in units or len(units) > 1 or not (len(ends) == 2 or one_shard):
        raise ValueError(f"{part!r} is not a slice like [10:20], [:10%], [:2shard] or [1shard]")
    unit = units.pop() if units else None
    size = len(starts) - 1 if unit == "shard" else starts[-1]

    def bound(end: str, default: int) -> int:
        if not end:
            return default
        number = float(end.removesuffix(unit or ""))
        if abs(number) > (100 if unit == "%" else size) or (unit != "%" and number % 1):
            noun = "shards" if unit == "shard" else "records"
            raise ValueError(f"{part!r} is out of range: the split has {size} {noun}")
        place = round(number * size / 100) if unit == "%" else int(number)
        return place + size if number < 0 else place

    first = bound(ends[0], 0)
    last = min(first + 1, size) if one_shard else bound(ends[1], size)
    if first >= last:
        raise ValueError(f"{part!r} selects no record")
    return (starts[first], starts[last]) if unit == "shard" else (first, last)


def interleaved(lengths: list[int], cycle: int = 16, block: int = 16) -> Integers:
    """The order in which `tfds.load` yields pieces of these lengths, as places in stored order."""
    waiting = iter(np.split(np.arange(sum(lengths)), offsets_of(lengths)[1:-1]))
    slots: list[Integers | None] = [None] * cycle
    order: list[Integers] = []
    remaining = len(lengths)
    while remaining:
        for slot, piece in enumerate(slots):
            if (piece := next(waiting, None) if piece is None else piece) is not None:
                order.append(piece[:block])
                # Only a turn that comes up short shows that a piece has ended.
                slots[slot] = piece[block:] if len(piece) >= block else None
                remaining -= len(piece) < block
    return np.concatenate(order)


@dataclass(frozen=True)
class DeclaredFeature:
    """One leaf of `features.json`."""

    keys: tuple[str, ...]  # of the dicts that it lies in, and its own
    type: str  # TFDS's class: Image, ClassLabel, Text, BBoxFeature, Tensor and so on
    depth: int  # the sequences around it
    shape: tuple[int, ...]  # -1 for any size
    dtype: str
    encoding: str
    classes: int

    @property
    def name(self) -> str:
        """As in the records."""
        return "/".join(self.keys)


def declared_features(folder: str) -> list[DeclaredFeature]:
    """Nothing, if the folder is too old to have `features.json`."""
    path = os.path.join(folder, "features.json")
    if not listing.exists(path):
        return []
    try:
        return list(_leaves(read_json(path), (), 0))
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise FormatError(f"{path} does not describe TFDS features: {error!r}") from None


def _leaves(node: dict[str, Any], keys: tuple[str, ...], depth: int) -> Iterator[DeclaredFeature]:
    """Reads both forms: {"pythonClassName", one other key}, and the older {"type", "content"}."""
    class_name = (node.get("pythonClassName") or node["type"]).rpartition(".")[2]
    content = next((value for value in node.values() if isinstance(value, dict)), {})
    if "proto_cls" in node:  # the newer content inside the older form
        node = {class_name[0].lower() + class_name[1:]: content}
    if class_name == "FeaturesDict":
        children = content.get("features", {}) if "featuresDict" in node else content
        for child, inner in sorted(children.items()):
            yield from _leaves(inner, (*keys, child), depth)
    elif class_name == "Sequence":
        yield from _leaves(content["feature"], keys, depth + 1)
    else:
        shape = content.get("shape") or ()
        sides = shape.get("dimensions", ()) if isinstance(shape, dict) else shape
        yield DeclaredFeature(
            keys,
            class_name,
            depth,
            tuple(-1 if side is None else int(side) for side in sides),
            content.get("dtype") or "",
            content.get("encoding") or "none",
            int(content.get("numClasses") or content.get("num_classes") or 0),
        )


def class_names(folder: str, feature: DeclaredFeature) -> list[str]:
    """The names of a ClassLabel; its numbers, if it has none."""
    name = "-".join(key.replace("/", ".") for key in feature.keys)
    path = os.path.join(folder, f"{name}.labels.txt")
    if not listing.exists(path):
        return [str(label) for label in range(feature.classes)]
    names = [name for line in read_text(path).split("\n") if (name := line.strip())]
    if feature.classes and len(names) != feature.classes:
        raise FormatError(f"{path} has {len(names)} names for {feature.classes} classes")
    return names
