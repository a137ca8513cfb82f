"""Decoding samples one by one, and checking each by itself."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from batchfeed.audit.findings import Finding, kind_of
from batchfeed.audit.reading import visit_samples
from batchfeed.core.errors import Fault, FormatError
from batchfeed.core.kinds import BOXES, LABEL, LABELS, Kind, Kinds
from batchfeed.core.types import Array, Integers, Sample
from batchfeed.sources.base import Source

_ROUNDING = 0.05  # pixels that a box may overshoot, as for the annotated sources


@dataclass
class Examined:
    """`prints` has a row for each image: its index, 128 bits of its pixels, and 64 of its label."""

    findings: list[Finding]
    prints: Integers
    faults: list[Fault]  # those that the errors among the findings stand for
    unlabelled: list[int]  # the samples with the label -1


def name_of(source: Source, index: int) -> str:
    return source.key(index) or f"sample {index}"


def examine(source: Source, indices: Integers) -> Examined:
    """Decode some samples, and check their pictures, labels and boxes."""
    kinds, classes = Kinds.of(source), len(getattr(source, "classes", ()))
    findings: list[Finding] = []
    prints: list[list[int]] = []
    unlabelled: list[int] = []

    def visit(index: int, sample: Sample) -> None:
        pictures = dict(_decoded(sample, kinds))
        lead = kinds.lead(name for name in pictures if kinds[name].coloured)
        found = list(_in_labels(sample, kinds, classes))
        if np.array_equal(sample.get(kinds.main(LABEL, sample) or "", 0), -1):
            unlabelled.append(index)
        if lead is not None:
            found += _in_pictures(pictures, kinds, lead)
            boxes = sample.get(kinds.main(BOXES, sample) or "", ())
            found += _in_boxes(np.asarray(boxes), size_of(pictures[lead], kinds[lead]))
            label = np.asarray(sample.get(kinds.main(LABEL, sample) or "", 0))
            prints.append([index, *_print(pictures[lead]), _print(label)[0]])
        for kind, text in found:
            name = name_of(source, index)
            findings.append(Finding(kind, f"{name}: {text}", [name], index))

    errors = visit_samples(source, indices, None, visit)
    for error in errors:
        keys = [error.key or f"sample {error.index}"]
        findings.append(Finding(kind_of(error.__cause__), str(error), keys, error.index))
    findings.sort(key=lambda finding: finding.index or 0)
    faults = [fault for error in errors for fault in getattr(error.__cause__, "faults", ())]
    return Examined(findings, np.array(prints, np.int64).reshape(-1, 4), faults, unlabelled)


def _decoded(sample: Sample, kinds: Kinds) -> Iterator[tuple[str, Array]]:
    for name, value in sample.items():
        if not kinds[name].picture:
            continue
        try:
            pixels = np.asarray(value)
        except FormatError as cause:
            if name == "image":
                raise
            raise FormatError(f"its {name}: {cause}") from cause
        if pixels.ndim >= 2 + kinds[name].framed and pixels.size:
            yield name, pixels


def size_of(pixels: Array, kind: Kind) -> tuple[int, ...]:
    """A picture's height and width."""
    return np.shape(pixels)[kind.framed :][:2]


def _print(values: Array) -> list[int]:
    digest = hashlib.sha256(f"{values.shape}{values.dtype.str}".encode())
    digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return [*np.frombuffer(digest.digest(), np.int64, 2).tolist()]


def _in_pictures(pictures: dict[str, Array], kinds: Kinds, lead: str) -> Iterator[tuple[str, str]]:
    height, width = size_of(pictures[lead], kinds[lead])
    for name, pixels in pictures.items():
        if kinds[name].coloured:
            if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
                yield "unreadable", f"its {name} has NaN or infinite pixels"
        elif (own := size_of(pixels, kinds[name])) != (height, width):
            yield "size", f"it is {width}x{height} pixels, but its {name} is {own[1]}x{own[0]}"


def _in_labels(sample: Sample, kinds: Kinds, classes: int) -> Iterator[tuple[str, str]]:
    for name in filter(None, (kinds.main(LABEL, sample), kinds.main(LABELS, sample))):
        labels = np.ravel(sample[name])
        if classes and labels.dtype.kind in "iu":
            for label in sorted({n for n in labels.tolist() if not 0 <= n < classes}):
                yield "label", f"it has the label {label}, but the classes are 0 to {classes - 1}"


def _in_boxes(boxes: Array, size: tuple[int, ...]) -> Iterator[tuple[str, str]]:
    """For sources that give boxes as they are stored. The annotated ones have cleaned theirs."""
    if boxes.shape[1:] != (4,):
        return
    with np.errstate(invalid="ignore"):
        inside = boxes.clip(0, np.tile(size[::-1], 2))
        valid = np.all(np.isfinite(boxes), axis=1) & np.all(inside[:, 2:] > inside[:, :2], axis=1)
        outside = (np.abs(inside - boxes) > _ROUNDING).any(axis=1)
    for row in np.flatnonzero(~valid | outside).tolist():
        corners = ", ".join(f"{value:g}" for value in boxes[row].tolist())
        how = "reaches outside" if valid[row] else "has no area in"
        text = f"object {row + 1} ({corners}) {how} the image of {size[1]}x{size[0]}"
        yield "clipped" if valid[row] else "box", text
