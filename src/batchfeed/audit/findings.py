"""What a check can find."""

from __future__ import annotations

from dataclasses import dataclass, field

from batchfeed.core.errors import Fault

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

    @classmethod
    def of(cls, fault: Fault, key: str | None = None) -> Finding:
        return cls(fault.kind, str(fault), [key or fault.file], fault.sample)


def kind_of(error: BaseException | None) -> str:
    """The kind of finding that an error of opening or reading stands for."""
    if faults := getattr(error, "faults", None):
        return str(faults[0].kind)
    if isinstance(error, FileNotFoundError):
        return "missing"
    return getattr(error, "kind", "unreadable")
