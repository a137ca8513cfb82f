"""Checking whole data sets: every sample, what opening them showed, and duplicates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from batchfeed.audit.findings import TITLES, Finding, kind_of
from batchfeed.audit.opening import OpenedSplit, diverted, open_splits, text_of
from batchfeed.audit.reading import in_parallel
from batchfeed.audit.samples import examine, name_of
from batchfeed.core.errors import Fault
from batchfeed.core.types import Integers
from batchfeed.sources.splits import find_split

_DISJOINT = ("train", "val", "test")
_NAMED = 4  # copies in a message; a finding's `keys` have them all


def check(
    paths: Sequence[str], options: dict[str, Any], workers: int
) -> tuple[list[OpenedSplit], list[Finding]]:
    """Several paths are taken as splits of one data set."""
    parts: list[OpenedSplit] = []
    findings: list[Finding] = []
    for path in paths:
        opened, failures = open_splits(path, options, with_faults=True)
        if not opened and not getattr(failures[0], "faults", None):
            raise failures[0]
        findings += [finding for failure in failures for finding in _from_failure(failure)]
        for part in _distinct(opened):
            if len(paths) > 1:
                part.name = path if part.name is None else f"{path}, {part.name}"
            parts.append(part)
    prints = [np.zeros((0, 5), np.int64)]
    said: list[str] = []
    for number, part in enumerate(parts):
        own: list[Finding] = []
        met: set[Fault] = set()
        work, unlabelled = partial(examine, part.source), 0
        with diverted(said.append):
            for examined in in_parallel(work, part.indices, workers, part.name or "samples"):
                own += examined.findings
                unlabelled += len(examined.unlabelled)
                met.update(examined.faults)
                prints.append(np.insert(examined.prints, 0, number, axis=1))
        if unlabelled == len(part.indices):  # as in the test splits of Hugging Face
            own = [one for one in own if one.kind != "label"]
        own[:0] = _on_opening(part, met)
        # Where there are findings, the source's warnings only sum them up.
        own = own or [Finding("warning", text) for text in part.warnings]
        for finding in own:
            finding.split = part.name
        findings += own
    findings += [Finding("warning", text) for text in said]
    findings += _duplicates(parts, np.concatenate(prints))
    distinct = {(finding.message, *finding.keys): finding for finding in findings}
    return parts, sorted(distinct.values(), key=lambda finding: list(TITLES).index(finding.kind))


def _distinct(opened: list[OpenedSplit]) -> list[OpenedSplit]:
    """Train, val and test, and then the samples of other splits that none of those holds.

    Other splits, such as `trainval`, often list the same samples again.
    """
    by_name = {part.name: part for part in opened if part.name}
    kept = [by_name[name] for role in _DISJOINT if (name := find_split(role, list(by_name)))]
    for part in opened:
        if part in kept or any(repr(other.source) == repr(part.source) for other in kept):
            continue
        if taken := {other.source.key(i) for other in kept for i in range(len(other.source))}:
            is_new = [part.source.key(i) not in taken for i in range(len(part.source))]
            part.indices = part.indices[is_new]
        kept.append(part)
    return kept


def _from_failure(error: Exception) -> list[Finding]:
    if len(faults := getattr(error, "faults", ())) > 1:
        return list(map(Finding.of, faults))
    return [Finding(kind_of(error), text_of(error), [fault.file for fault in faults])]


def _on_opening(part: OpenedSplit, met: set[Fault]) -> list[Finding]:
    """A source's faults, but for those `met` in reading it."""
    source, checked = part.source, set(part.indices.tolist())
    return [
        Finding.of(fault, None if fault.sample is None else name_of(source, fault.sample))
        for fault in getattr(source, "faults", ())
        if fault not in met and (fault.sample is None or fault.sample in checked)
    ]


def _duplicates(parts: list[OpenedSplit], prints: Integers) -> Iterator[Finding]:
    """`prints` has rows of part, index, two words of pixels and one of label."""
    prints = prints[np.lexsort((prints[:, 3], prints[:, 2]))]
    starts = np.flatnonzero(np.r_[True, (prints[1:, 2:4] != prints[:-1, 2:4]).any(axis=1), True])
    groups = [prints[starts[i] : starts[i + 1]] for i in np.flatnonzero(np.diff(starts) > 1)]
    for group in sorted(groups, key=lambda rows: rows[0, :2].tolist()):
        members = [(parts[number], index) for number, index in group[:, :2].tolist()]
        keys = [name_of(part.source, index) for part, index in members]
        kind = "conflict" if len(set(group[:, 4].tolist())) > 1 else "duplicate"
        if len({part.name for part, _ in members} - {None}) > 1:
            kind = "leak"
        names = [
            f"{key} ({part.name})" if part.name and len(parts) > 1 else key
            for key, (part, _) in zip(keys[:_NAMED], members, strict=False)
        ]
        more = f" and {len(keys) - _NAMED:,} more" if len(keys) > _NAMED else ""
        yield Finding(kind, " = ".join(names) + more, keys)
