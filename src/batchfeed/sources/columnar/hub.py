"""How Hugging Face lays out a data set: its configurations, their splits, and the files of each."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile
from typing import Any
from urllib.parse import unquote

from batchfeed.codecs.foreign import EXTENSIONS
from batchfeed.core.errors import Fault, FormatError
from batchfeed.sources.columnar.fields import LABELS
from batchfeed.sources.documents import read_json
from batchfeed.sources.listing import Listing
from batchfeed.sources.names import some
from batchfeed.sources.records.shards import Pattern, ShardList, find_shards
from batchfeed.sources.splits import in_order, no_split, role_of, sibling_splits, word_in
from batchfeed.storage import listing as store
from batchfeed.storage.files import read_bytes

ARROW = (".arrow", ".feather", ".ipc")
_TABLES = (".parquet", ".parq", ".pq", *ARROW)
_SHARDED = re.compile(r"(.+?)-[0-9]{5}-of-[0-9]{5}.*")
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\r?\n(.*?)^---", re.S | re.M)
_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")  # in the folder of a partition
_FIGURES = ("assets", "docs", "figures")
_DEPTH = 5  # of the folders in which tables are looked for, as in config/train/year=2020/0.parquet


@dataclass(frozen=True)
class Split:
    """The files of one split.

    Attributes:
        paths: In the order of their rows.
        features: What the set's card says about its columns, in the form that the files use.
        siblings: The paths of all splits, the training split first, if they are known.
    """

    paths: list[str]
    features: dict[str, Any] = field(default_factory=dict)
    siblings: list[list[str]] = field(default_factory=list)

    def checked(self) -> Split:
        """Raises if the names of the files call for others."""
        if not self.paths:
            raise FormatError("the split has no files")
        find_shards(ShardList(self.paths, ["*"] * (len(self.siblings) > 0)))
        return self

    def all_splits(self) -> list[list[str]]:
        """The paths of each split. Without `siblings`, they are found by their names."""
        if self.siblings:
            return self.siblings
        folder, name = os.path.split(self.paths[0])
        if not word_in(name):
            folders = sibling_splits(folder) if role_of(os.path.basename(folder)) else [folder]
            return [self.paths if one == folder else _tables_in(one) for one in folders]
        splits = _by_name(folder, list(map(os.path.basename, _tables_in(folder)))).get(
            "default", {}
        )
        found = [splits[name] for name in in_order(splits)]
        return found if {*self.paths} <= {*chain(*found)} else [*found, self.paths]


def split_at(pattern: Pattern) -> Split:
    """The files that a pattern names, or those of a folder that holds one split."""
    if not (isinstance(pattern, (str, os.PathLike)) and store.isdir(store.absolute(pattern))):
        return Split(find_shards(pattern).paths)
    first, *others = splits = splits_in(Listing.at(pattern), None)
    if others:
        raise FormatError(
            f"{store.absolute(pattern)} holds the splits {', '.join(splits)}; "
            f"choose one with bf.open(..., split={first!r})"
        )
    return splits[first].checked()


def holds_tables(top: Listing) -> bool:
    """Whether tables hold the samples. Beside images or their folders, they only describe those."""
    if not top.is_folder:
        return len(top.having(*_TABLES)) == len(top.files)
    if top.file("dataset_dict.json"):
        return True
    folder = top
    for _ in range(_DEPTH):
        tables = [name for name in folder.having(*_TABLES) if name.lower() != "metadata.parquet"]
        if any(map(_SHARDED.fullmatch, tables)):
            return True
        if tables:
            return not any(_holds_images(one, top) for one in top.survey())
        inner = [name for name in folder.folders if name not in _FIGURES]
        if not inner or _holds_images(folder, top):
            return False
        usual = (name for name in inner if name in ("data", "default") or word_in(name))
        folder = folder.child(next(usual, inner[0]))
    return False


def _holds_images(folder: Listing, top: Listing) -> bool:
    """Whether a folder has more images than the few that a set's card shows."""
    most = 4 if folder is top or os.path.basename(folder.path) in _FIGURES else 0
    return len(folder.having(*EXTENSIONS)) > most


def splits_in(top: Listing, config: str | None) -> dict[str, Split]:
    """The splits of one configuration. A set without splits has one that is called ""."""
    card = _card(top) if top.is_folder else {}
    if not top.is_folder:
        return {"": Split(find_shards(top.path).paths)}
    try:
        configs, default = _as_saved(top) or _as_declared(top.path, card)
        infos = card.get("dataset_info") or []
        features = {
            info.get("config_name", "default"): _features(info.get("features") or [])
            for info in (infos if isinstance(infos, list) else [infos])
        }
    except (AttributeError, KeyError, TypeError) as error:
        cause = f"its list of splits or features is not as Hugging Face writes it ({error!r})"
        raise FormatError.of(Fault(top.path, cause)) from None
    if not (configs := configs or _by_name(top.path, _tables_under(top.path))):
        raise store.not_found("No Parquet or Arrow files in", top.path)
    names = list(configs)
    if config is None and (config := names[0] if len(names) == 1 else default) not in configs:
        raise FormatError(
            f"{top.path} holds the configurations {some(names, 20)}; "
            f"choose one with config={names[0]!r}, or open a glob of the files"
        )
    if config not in configs:
        raise no_split(str(config), names, top.path, "configuration")
    splits = {name: configs[config][name] for name in in_order(configs[config])}
    own = features.get(config) or (next(iter(features.values())) if len(features) == 1 else {})
    whole = Split([], own, [paths for paths in splits.values() if paths])
    if not whole.siblings:
        raise store.not_found(f"No files of the configuration {config!r} in", top.path)
    return {name: replace(whole, paths=paths) for name, paths in splits.items() if paths}


_Configs = dict[str, dict[str, list[str]]]  # the paths of each split of each configuration


def _as_saved(top: Listing) -> tuple[_Configs, str] | None:
    """`save_to_disk` lists the splits, and the files of each."""

    def files(folder: str) -> list[str]:
        state = read_json(os.path.join(folder, "state.json"))
        return [os.path.join(folder, one["filename"]) for one in state["_data_files"]]

    if path := top.file("dataset_dict.json"):
        return {"default": {n: files(top.join(n)) for n in read_json(path)["splits"]}}, "default"
    if top.file("state.json") and top.having(*ARROW):
        return {"default": {"": files(top.path)}}, "default"
    return None


def _card(top: Listing) -> dict[str, Any]:
    """The YAML at the top of README.md, with all its values as strings."""
    import yaml

    path = top.file("README.md")
    found = path and _FRONT_MATTER.match(read_bytes(path).decode("utf-8-sig", "replace"))
    try:
        card = yaml.load(found[1], yaml.BaseLoader) if found else None
    except (yaml.YAMLError, RecursionError) as error:
        cause = f"the YAML at its top is bad: {' '.join(str(error).split())}"
        raise FormatError.of(Fault(str(path), cause)) from None
    return card if isinstance(card, dict) else {}


def _as_declared(root: str, card: Mapping[str, Any]) -> tuple[_Configs, str]:
    configs, default = dict[str, dict[str, list[str]]](), "default"
    for entry in card.get("configs") or ():
        if not isinstance(entry, dict):  # old cards only name them
            continue
        name, folder = entry["config_name"], os.path.join(root, entry.get("data_dir", ""))
        default = name if entry.get("default", "").lower() == "true" else default
        files = entry.get("data_files")
        if not store.normpath(folder).startswith(root):
            raise FormatError.of(Fault(root, f"its card puts {name!r} outside the set"))
        if not files:
            configs[name] = next(iter(_by_name(folder, _tables_under(folder)).values()), {})
            continue
        if not (isinstance(files, list) and isinstance(files[0], dict)):
            files = [{"split": "train", "path": files}]
        configs[name] = {one["split"]: _matching(folder, one["path"]) for one in files}
    return configs, default


def _matching(folder: str, patterns: str | list[str]) -> list[str]:
    """The tables that a card's patterns name. A file that is named outright must be there."""
    paths = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if ".." in pattern.split("/") or "://" in pattern:
            raise FormatError.of(
                Fault(folder, f"its card names files outside the set: {pattern!r}")
            )
        pattern = re.sub(r"\*\*(?=[^/])", "**/*", pattern.lstrip("/"))
        path = os.path.join(folder, pattern)
        paths += [path] if glob.escape(pattern) == pattern else store.match(path)
    return [store.normpath(path) for path in paths if store.has_extension(path, _TABLES)]


def _tables_in(folder: str) -> list[str]:
    try:
        names = store.scan(folder)[1]
    except (PermissionError, FileNotFoundError):  # a store need not show what lies around
        return []
    return [os.path.join(folder, name) for name in names if store.has_extension(name, _TABLES)]


def _tables_under(folder: str) -> list[str]:
    """The tables at any depth, except the caches of `datasets` and the notes of Spark."""
    names = store.walk(folder, _TABLES)
    return [name for name in names if not re.search(r"(^|/)(cache-\w+\.arrow|_)", name)]


def _by_name(root: str, names: list[str]) -> _Configs:
    """A file's name or folder tells its split, and its other folders its configuration."""
    configs: _Configs = {}
    shards = filter(None, map(_SHARDED.fullmatch, map(os.path.basename, names)))
    begin_with_split = any(map(word_in, {shard[1] for shard in shards}))
    for name in names:
        *folders, base = name.split("/")
        sharded, named = _SHARDED.fullmatch(base), list(filter(_names_split, folders))
        if named:
            split = named[-1].rpartition("=")[2].removeprefix("partial-")
        elif sharded and not base.endswith(ARROW) and ("data" in folders or begin_with_split):
            split = sharded[1]
        else:
            split = word_in(base) or ""
        rest = [one for one in folders if one not in ("data", *named[-1:]) and "=" not in one]
        splits = configs.setdefault("/".join(rest) or "default", {})
        splits.setdefault(split, []).append(os.path.join(root, name))
    for splits in configs.values():
        if "" in splits and len(splits) > 1:
            splits["other"] = splits.pop("")
    return configs


def _names_split(folder: str) -> bool:
    """In label=train, the word is a class."""
    return bool(word_in(folder)) and folder.partition("=")[0].lower() not in LABELS


def partitions(paths: list[str]) -> dict[str, list[Any]]:
    """The columns that folders such as label=cat hold in place of the files: each file's value."""
    folders = (reversed(path.split("/")[:-1]) for path in paths)
    found = [
        dict(one.split("=", 1) for one in takewhile(lambda one: "=" in one, own)) for own in folders
    ]
    columns: dict[str, list[Any]] = {}
    for name in sorted(set(found[0]).intersection(*found) - {"split"}):
        cells = [None if own[name] in _NO_VALUE else unquote(own[name]) for own in found]
        is_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", cell) for cell in cells if cell)
        columns[unquote(name)] = [int(cell) if is_whole and cell else cell for cell in cells]
    return columns


def _features(entries: list[Any]) -> dict[str, Any]:
    """The names of classes, from a card's list of features."""

    def feature(entry: Any) -> Any:
        if isinstance(entry, list):
            return {one["name"]: feature(one) for one in entry}
        if not isinstance(entry, dict):
            return {}
        if "class_label" in entry:
            names = entry["class_label"].get("names", [])
            by_number = sorted(names, key=lambda n: (len(n), n)) if isinstance(names, dict) else []
            return {"names": [names[number] for number in by_number] or names}
        inner = (entry[key] for key in ("dtype", "sequence", "list", "struct") if key in entry)
        return feature(next(inner, None))

    return dict(feature(entries))
