"""The names of splits, and finding the other splits of a data set."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from batchfeed.sources.listing import Listing
from batchfeed.sources.names import pick, some
from batchfeed.storage import listing

# Each role that a split can have, and the words that tools use for it.
_WORDS = {
    "train": ("train", "training"),
    "trainval": ("trainval",),
    "val": ("val", "valid", "validation", "eval", "evaluation", "dev"),
    "test": ("test", "testing", "holdout", "heldout"),
}
_ROLES = {word: role for role, words in _WORDS.items() for word in words}
_WORD = re.compile(  # as in seg_train, train2017, trainA, trainset or SegTrainImages
    rf"(?:(?<![a-zA-Z])|(?<=[a-z])(?=[A-Z][a-z]))(?i:{'|'.join(_ROLES)})"
    r"(?=(?i:sets?|data|dataset|images|imgs)?(?:(?![a-zA-Z])|(?<=[a-z])[A-Z](?![A-Z])))"
)
_LEVELS = 3  # of a path that may name its split, as in val/labels/a.json


def role_of(name: str) -> str | None:
    """The role (train, trainval, val or test), if the whole name is a word for one."""
    return _ROLES.get(name.lower())


def word_in(name: str) -> str | None:
    """The last word for a split in a name, as "val" is in instances_val2017.json."""
    return words[-1] if (words := _WORD.findall(name)) else None


def spellings(split: str) -> list[str]:
    """The name of a split, then the other words for it."""
    if not isinstance(split, str):
        raise TypeError(f"a split is named by a string, not {split!r}")
    return [split, *_WORDS.get(role_of(split) or "", ())]


def find_split(split: str, among: Sequence[str]) -> str | None:
    """The name that `split` has among some splits: "val" also finds Validation or val2017."""
    if found := pick(among, spellings(split)):
        return found
    same = [name for name in among if role_of(split) and role_in(name) == role_of(split)]
    return same[0] if len(same) == 1 else None


def no_split(split: str, among: Iterable[str], path: str, noun: str = "split") -> FileNotFoundError:
    """The error for a split that the data set at `path` does not have."""
    return listing.not_found(
        f"No {noun} {split!r} (it has {some([*among], 12) or 'none'}) in", path
    )


def rows_in_split(split: str, cells: Sequence[str], path: str) -> list[int]:
    """The rows of a split in the table at `path`, whose `cells` name the split of each row."""
    if (name := find_split(split, splits := in_order(set(cells)))) is None:
        raise no_split(split, splits, path)
    return [row for row, cell in enumerate(cells) if cell.lower() == name.lower()]


def in_order(names: Iterable[str]) -> list[str]:
    """Training splits first, then validation and test, then all others."""
    roles = [*_WORDS, None]
    return sorted(names, key=lambda name: (roles.index(role_in(name)), name))


def split_folders(folder: Listing) -> list[str]:
    """Those of a folder's folders that are splits, and so are not classes.

    Among other folders, one called `train` may be the vehicle and one called `valid` a verdict.
    So it takes two names that differ only in their split, such as seg_train and seg_test, or a
    `train` whose own folders come again in the only folder beside it.
    """
    alike: dict[str, list[str]] = {}
    for name in filter(word_in, folder.folders):
        alike.setdefault(_without_split(name).rstrip("0123456789"), []).append(name)
    found = [n for names in alike.values() if len(set(map(role_in, names))) > 1 for n in names]
    if found or all(map(role_of, folder.folders)):
        return in_order({*found, *filter(role_of, folder.folders)})
    if len(folder.folders) < 5 and (train := folder.inside(*_WORDS["train"])):
        classes = {*train.folders}
        found = [
            name for name in folder.folders if len(classes & {*folder.child(name).folders}) > 1
        ]
    return in_order(found) if len(found) > 1 else []


def sibling_splits(path: str) -> list[str]:
    """The paths of all splits of the data set of which `path` is one, the training split first.

    They differ from `path` only in the word for the split, as train/images does from val/images,
    or train.csv from val.csv. A plain `train` also stands beside val1 or test_clean. A path
    without such siblings is its own only split.
    """
    folder, below = path, list[str]()
    for _ in range(_LEVELS):
        folder, own = os.path.split(folder)
        if word_in(own):
            try:
                folders, files = listing.scan(folder)
            except (FileNotFoundError, PermissionError):  # a store need not show what lies above
                break
            forms = {name: _without_split(name) for name in folders + files}
            like, plain = _without_split(own), "*" + os.path.splitext(own)[1].lower()
            names = [name for name, form in forms.items() if form == like]
            if "train" not in map(role_in, names):
                names += [name for name, form in forms.items() if form == plain]
            paths = [
                os.path.join(folder, *(name if step == own else step for step in [own, *below]))
                for name in in_order({own, *names})
            ]
            if len(found := [one for one in paths if one == path or listing.exists(one)]) > 1:
                return found
        below.insert(0, own)
    return [path]


def role_in(name: str) -> str | None:
    """The role of the last word for a split in a name."""
    return role_of(word_in(name) or "")


def _without_split(name: str) -> str:
    return _WORD.sub("*", name).lower()
