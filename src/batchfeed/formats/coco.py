"""COCO's JSON: instances, keypoints or captions, turned into flat arrays."""

from __future__ import annotations

import reprlib
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from batchfeed.core.columns import Ragged, offsets_of
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array, Integers
from batchfeed.formats import outlines, values
from batchfeed.formats.json_text import JsonReader, member


def read_coco(path: str) -> dict[str, Array]:
    """The arrays of a COCO file. Strings are packed as `values.pack` does it.

    For each image, in stored order: `names`, `sizes`, and `image_ids` or, if those are not all
    numbers, `image_names`. For each category, by rising id: `category_ids` and `classes`. `order`
    lists the annotations image by image, cut by `offsets`; in that order come `captions`, or
    `boxes`, `labels`, `crowd` and perhaps `keypoints`. Those of `Outlines` are in stored order.
    """
    reader, content = JsonReader(path), _Content(path)
    sections: dict[str, Callable[[Any], None]] = {
        "images": content.add_image,
        "annotations": content.add_annotation,
        "categories": content.add_category,
    }
    if reader.peek() == "[":
        raise FormatError(f"{path} holds a list, as COCO results do, not a data set with 'images'")
    seen: list[str] = []
    with reader.showing_progress() as catch_up:
        for key in reader.keys():  # noqa: SIM118
            if key in sections and key in seen:
                raise FormatError(f"{path} has {key!r} twice")
            seen.append(key)
            if key not in sections or reader.peek() == "n":
                reader.value()
                continue
            add = sections[key]
            for place, entry in enumerate(reader.items()):
                catch_up()
                try:
                    add(entry)
                except FormatError as cause:
                    raise FormatError(f"{path}, {key}[{place}]: {cause}") from None
    reader.finish()
    if not content.names:
        raise FormatError(f"{path} lists no 'images'; it has the keys {reprlib.repr(seen)}")
    return content.arrays()


def _image_id(name: str, value: Any) -> int | str:
    if isinstance(value, str) and not value.strip().isdecimal():
        return value
    return values.whole(name, value)


def _text(entry: Any, name: str) -> str:
    value = member(entry, name)
    if not isinstance(value, (str, int)):
        raise FormatError(f"{name} must be a string, not {reprlib.repr(value)}")
    return str(value)


def _extend(target: array[float], name: str, items: Any, count: int | None = None) -> None:
    if type(items) is list and count in (None, len(items)):
        try:
            return target.fromlist(items)  # adds all or nothing
        except (TypeError, OverflowError):
            pass
    return target.fromlist(values.numbers(name, items, count))


class _Content:
    """Collects entries. The three lists may come in any order, so ids are resolved last."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.names: list[str] = []
        self._sizes = array("q")
        self._images: dict[int | str, int] = {}  # the place of each id
        self._categories: dict[int, str] = {}
        self._keypoint_names: list[str] = []
        self._mentioned: dict[int | str, int] = {}  # image ids, numbered as annotations name them
        self._owners = array("q")
        self._captions: list[str] = []
        self._kinds = array("q")
        self._boxes = array("d")
        self._crowd = array("b")
        self._keypoints = array("f")
        self._keypoint_counts = array("q")
        self._outlines = _OutlineBuilder()

    def add_image(self, entry: Any) -> None:
        identity = _image_id("id", member(entry, "id"))
        if identity in self._images:
            raise FormatError(f"images[{self._images[identity]}] has the same id, {identity!r}")
        self._images[identity] = len(self.names)
        if "file_name" not in entry and "coco_url" in entry:  # as in LVIS
            self.names.append("/".join(_text(entry, "coco_url").split("/")[-2:]))
        else:
            self.names.append(values.with_slashes(_text(entry, "file_name")))
        self._sizes.extend(values.stated_size(entry.get("height"), entry.get("width")))

    def add_category(self, entry: Any) -> None:
        identity = values.whole("id", member(entry, "id"))
        name = values.class_name(_text(entry, "name"))
        if self._categories.setdefault(identity, name) != name:
            raise FormatError(f"the id {identity} is also that of {self._categories[identity]!r}")
        points = entry.get("keypoints")
        if isinstance(points, list) and len(points) > len(self._keypoint_names):
            self._keypoint_names = list(map(str, points))

    def add_annotation(self, entry: Any) -> None:
        image = _image_id("image_id", member(entry, "image_id"))
        self._owners.append(self._mentioned.setdefault(image, len(self._mentioned)))
        if "segments_info" in entry:
            raise FormatError("panoptic annotations are not supported; open the instances file")
        if self._captions or ("caption" in entry and "bbox" not in entry and not self._kinds):
            self._captions.append(_text(entry, "caption"))
            return
        self._kinds.append(values.whole("category_id", member(entry, "category_id")))
        _extend(self._boxes, "bbox", member(entry, "bbox"), 4)
        self._crowd.append(values.flag(entry.get("iscrowd")))
        if points := entry.get("keypoints") or ():
            _extend(self._keypoints, "keypoints", points)
            if len(points) % 3:
                raise FormatError(f"keypoints must be triples, not {len(points)} numbers")
        self._keypoint_counts.append(len(points) // 3)
        self._outlines.add(entry.get("segmentation"))

    def arrays(self) -> dict[str, Array]:
        owners = self._image_places()
        order = np.argsort(owners, kind="stable")
        category_ids = np.array(sorted(self._categories), np.int64)
        arrays = {
            "names": values.pack(self.names),
            "sizes": np.array(self._sizes).reshape(-1, 2),
            "category_ids": category_ids,
            "classes": values.pack(self._categories[i] for i in category_ids.tolist()),
            "keypoint_names": values.pack(self._keypoint_names),
            "order": order,
            "offsets": offsets_of(np.bincount(owners, minlength=len(self.names))),
        }
        if all(isinstance(identity, int) for identity in self._images):
            arrays["image_ids"] = np.array(list(self._images), np.int64)
        else:
            arrays["image_names"] = values.pack(map(str, self._images))
        if self._captions:
            return arrays | {"captions": values.pack(self._captions[i] for i in order.tolist())}

        boxes = np.array(self._boxes).reshape(-1, 4)[order]
        with np.errstate(invalid="ignore", over="ignore"):
            boxes[:, 2:] += boxes[:, :2]
            arrays["boxes"] = boxes.astype(np.float32)
        arrays["labels"] = self._labels(category_ids)[order]
        arrays["crowd"] = np.array(self._crowd, bool)[order]
        if self._keypoints:
            arrays["keypoints"] = self._padded_keypoints()[order]
        return arrays | self._outlines.arrays(self.path)

    def _image_places(self) -> Integers:
        places = np.array([self._images.get(image, -1) for image in self._mentioned], np.int64)
        owners = places[np.array(self._owners, np.int64)]
        if (owners < 0).any():
            place = int(owners.argmin())
            image = list(self._mentioned)[self._owners[place]]
            raise FormatError(f"{self.path}, annotations[{place}]: no image has the id {image!r}")
        return owners

    def _labels(self, category_ids: Integers) -> Integers:
        kinds = np.array(self._kinds, np.int64)
        if len(unknown := np.flatnonzero(~np.isin(kinds, category_ids))):
            raise FormatError(
                f"{self.path}, annotations[{unknown[0]}]: no category has the id "
                f"{kinds[unknown[0]]}; 'categories' has {reprlib.repr(category_ids.tolist())}"
            )
        return np.searchsorted(category_ids, kinds).astype(np.int64)

    def _padded_keypoints(self) -> Array:
        """Objects with fewer keypoints than others, or none, get invisible ones."""
        counts = np.array(self._keypoint_counts)
        padded = np.zeros((len(counts), counts.max(), 3), np.float32)
        padded[np.arange(counts.max()) < counts[:, None]] = np.reshape(self._keypoints, (-1, 3))
        return padded


class _OutlineBuilder:
    def __init__(self) -> None:
        self._pending = array("d")  # snapped in bulk, which makes them four times smaller
        self._snapped: list[Array] = []
        self._stray: int | None = None  # the first coordinate that is out of range
        self._vertex_counts = array("q")
        self._polygon_counts = array("q")
        self._runs = array("q")
        self._run_counts = array("q")

    def add(self, segmentation: Any) -> None:
        polygons, runs = len(self._vertex_counts), len(self._runs)
        if not segmentation:
            pass
        elif isinstance(segmentation, dict):
            self._add_runs(segmentation)
        elif isinstance(segmentation, list):
            for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
                self._add_polygon(polygon)
        else:
            found = reprlib.repr(segmentation)
            raise FormatError(f"segmentation must be polygons or run lengths, not {found}")
        self._polygon_counts.append(len(self._vertex_counts) - polygons)
        self._run_counts.append(len(self._runs) - runs)

    def _add_polygon(self, polygon: Any) -> None:
        _extend(self._pending, "a polygon", polygon)
        if len(polygon) % 2:
            raise FormatError(f"a polygon must be pairs of x and y, not {len(polygon)} numbers")
        if polygon:
            self._vertex_counts.append(len(polygon) // 2)
        if len(self._pending) > 1 << 20:
            self._snap()

    def _add_runs(self, entry: dict[str, Any]) -> None:
        height, width = values.stated_size(*values.numbers("size", member(entry, "size"), 2))
        counts = member(entry, "counts")
        runs = (
            outlines.expand_runs(counts)
            if isinstance(counts, str)
            else np.array(values.numbers("counts", counts))
        )
        if not ((runs >= 0) & (runs <= height * width)).all() or (runs % 1).any():
            raise FormatError("its mask has a run that is negative, fractional or too long")
        if runs.sum() != height * width:
            raise FormatError(
                f"the runs of its {width}x{height} mask cover {int(runs.sum())} pixels, "
                f"not {height * width}"
            )
        self._runs.extend((height, width))
        self._runs.frombytes(runs.astype(np.int64).tobytes())

    def _snap(self) -> None:
        coordinates = np.array(self._pending)
        del self._pending[:]
        stray = ~(np.abs(coordinates) <= outlines.MAX_COORDINATE)
        if self._stray is None and stray.any():
            self._stray = sum(map(len, self._snapped)) + int(stray.argmax())
        self._snapped.append(outlines.snapped(np.where(stray, 0, coordinates)))

    def arrays(self, path: str) -> dict[str, Array]:
        """Nothing if no object has an outline."""
        if not self._vertex_counts and not self._runs:
            return {}
        self._snap()
        vertices = Ragged(
            np.concatenate(self._snapped).reshape(-1, 2), offsets_of(self._vertex_counts)
        )
        polygon_offsets = offsets_of(self._polygon_counts)
        if self._stray is not None:
            polygon = np.searchsorted(vertices.offsets, self._stray // 2, "right") - 1
            place = np.searchsorted(polygon_offsets, polygon, "right") - 1
            raise FormatError(
                f"{path}, annotations[{place}]: a polygon has a coordinate that is not a number "
                f"within {outlines.MAX_COORDINATE} pixels of the origin"
            )
        runs = np.array(self._runs, np.int64)
        return {
            "vertices": vertices.values,
            "vertex_offsets": vertices.offsets,
            "polygon_offsets": polygon_offsets,
            "runs": runs.astype(np.int32) if runs.max(initial=0) < 1 << 31 else runs,
            "run_offsets": offsets_of(self._run_counts),
        }
