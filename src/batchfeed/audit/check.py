"""Checking whole data sets: every sample, what opening them showed, and duplicates."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batchfeed.audit.findings import TITLES, Finding
from batchfeed.audit.places import Place, diverted, find_places, text_of
from batchfeed.audit.reading import in_parallel
from batchfeed.audit.samples import examine, name_of
from batchfeed.core.types import Integers

_NAMED = 4  # copies in a message; a finding's `keys` have them all
_BOXES = {
    "dropped": ("box", "has no area in its image or is not finite, and is dropped"),
    "clipped": ("clipped", "is cut back to its image"),
    "tiny": ("tiny", "is no larger than a pixel"),
}
# The kind of finding that a source's warning is; None if it sums up what a check lists in full.
# Each pattern is tied to an end of the message, so that no path inside it can match.
_WARNINGS = {
    r"^\d+ of \d+ boxes [\w ,]+ \(see the source's `report`\)": None,
    r"^\d+ of \d+ images are missing or unreadable": None,
    r"`unmatched` lists them$": None,
    r" and are left out$": "unmatched",
    r"^\d+ [\w ]+ and are left out, such as ": "unmatched",
    r" lacks its train shards, so '[^']*' is opened$": "missing",
    r" lacks \d+ of the shards that its file names count$": "missing",
}


@dataclass
class Part:
    """Those samples of a place that are checked. `name` is None outside any split."""

    name: str | None
    place: Place
    indices: Integers


def check(
    paths: Sequence[str], options: dict[str, Any], workers: int
) -> tuple[list[Part], list[Finding]]:
    """Several paths are taken as splits of one data set."""
    parts: list[Part] = []
    findings: list[Finding] = []
    for path in paths:
        places, failures = find_places(path, options)
        for failure in failures:
            kind = "missing" if isinstance(failure, FileNotFoundError) else "unreadable"
            findings.append(Finding(kind, text_of(failure)))
        for part in _parts(places):
            if len(paths) > 1:
                part.name = path if part.name is None else f"{path}, {part.name}"
            parts.append(part)
    prints = [np.zeros((0, 5), np.int64)]
    said: list[str] = []
    for number, part in enumerate(parts):
        own = list(_on_opening(part))
        work = partial(examine, part.place.source)
        with diverted(said.append):
            for examined in in_parallel(work, part.indices, workers, part.name or "samples"):
                own += examined.findings
                prints.append(np.insert(examined.prints, 0, number, axis=1))
        for finding in own:
            finding.split = part.name
        findings += own
    findings += [Finding("warning", text) for text in said]
    findings += _duplicates(parts, np.concatenate(prints))
    distinct = {(finding.message, *finding.keys): finding for finding in findings}
    return parts, sorted(distinct.values(), key=lambda finding: list(TITLES).index(finding.kind))


def _parts(places: list[Place]) -> Iterator[Part]:
    """The splits, and then whatever else the data set holds when it is opened without one."""
    splits = [place for place in places if place.split is not None]
    for place in places:
        source, indices = place.source, np.arange(len(place.source))
        if splits and place.split is None:
            if any(repr(split.source) == repr(source) for split in splits):
                continue
            taken = {split.source.key(i) for split in splits for i in range(len(split.source))}
            indices = indices[[source.key(i) not in taken for i in range(len(source))]]
        yield Part(place.split, place, indices)


def _on_opening(part: Part) -> Iterator[Finding]:
    source: Any = part.place.source
    for path in getattr(source, "unmatched", ()):
        yield Finding("unmatched", f"{os.fspath(path)} has no partner, and is left out", [path])
    for text in part.place.warnings:
        kinds = (kind for pattern, kind in _WARNINGS.items() if re.search(pattern, text))
        if found := next(kinds, "warning"):
            yield Finding(found, text)
    if not hasattr(source, "report"):
        return
    for name, (kind, what) in _BOXES.items():
        boxes = getattr(source.report, name)
        for index, number in boxes[np.isin(boxes[:, 0], part.indices)].tolist():
            message = f"object {number + 1} of {source.origin(index)} {what}"
            yield Finding(kind, message, [name_of(source, index)], index)


def _duplicates(parts: list[Part], prints: Integers) -> Iterator[Finding]:
    """`prints` has rows of part, index, two words of pixels and one of label."""
    prints = prints[np.lexsort((prints[:, 3], prints[:, 2]))]
    starts = np.flatnonzero(np.r_[True, (prints[1:, 2:4] != prints[:-1, 2:4]).any(axis=1), True])
    groups = [prints[starts[i] : starts[i + 1]] for i in np.flatnonzero(np.diff(starts) > 1)]
    for group in sorted(groups, key=lambda rows: rows[0, :2].tolist()):
        members = [(parts[number], index) for number, index in group[:, :2].tolist()]
        keys = [name_of(part.place.source, index) for part, index in members]
        kind = "conflict" if len(set(group[:, 4].tolist())) > 1 else "duplicate"
        if len({part.name for part, _ in members} - {None}) > 1:
            kind = "leak"
        names = [
            f"{key} ({part.name})" if part.name and len(parts) > 1 else key
            for key, (part, _) in zip(keys[:_NAMED], members, strict=False)
        ]
        more = f" and {len(keys) - _NAMED:,} more" if len(keys) > _NAMED else ""
        yield Finding(kind, " = ".join(names) + more, keys)
