"""What a check can find."""

from __future__ import annotations

from dataclasses import dataclass, field

# Each kind with its title. Faults stop a loader or spoil training; notices may well be harmless.
FAULTS = {
    "unreadable": "unreadable",
    "missing": "missing files",
    "unmatched": "files without a partner",
    "size": "size mismatches",
    "box": "invalid boxes",
    "label": "labels without a class",
    "leak": "duplicates across splits",
    "conflict": "duplicates with different labels",
}
NOTICES = {
    "duplicate": "duplicates",
    "clipped": "boxes that reach outside their image",
    "tiny": "boxes no larger than a pixel",
    "warning": "warnings",
}
TITLES = FAULTS | NOTICES


@dataclass
class Finding:
    """`message` stands by itself. `keys` are the samples or files concerned."""

    kind: str
    message: str
    keys: list[str] = field(default_factory=list)
    index: int | None = None
    split: str | None = None
