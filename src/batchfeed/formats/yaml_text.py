"""YAML files, as nothing but strings, lists and dicts. Errors name the file, line and column."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from batchfeed.core import limits
from batchfeed.core.errors import FormatError
from batchfeed.storage.files import read_text

_VALUE_BYTES = 64  # about what Python takes for a value, beside its text


@dataclass
class _Node:
    """A value, measured as if its aliases were written out."""

    anchor: str | None
    levels: int
    size: int = _VALUE_BYTES


def read_yaml(path: str) -> Any:
    import yaml

    text = read_text(path)
    try:
        _check_limits(text, path)
        # This loader converts no value, so a class "no" keeps its name.
        return yaml.load(text, yaml.BaseLoader)
    except RecursionError:
        raise FormatError(f"{path}: {limits.BEYOND_PYTHON}") from None
    except yaml.YAMLError as error:
        place = _place(path, getattr(error, "problem_mark", None))
        raise FormatError(f"{place}: bad YAML: {getattr(error, 'problem', error)}") from None


def _place(path: str, mark: Any) -> str:
    return f"{path}, line {mark.line + 1}, column {mark.column + 1}" if mark else path


def _check_limits(text: str, path: str) -> None:
    import yaml

    nesting, unpacked = limits.nesting(), limits.unpacked()
    parents, anchored, aliased = [_Node(None, 0)], dict[str | None, _Node](), 0
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            node = _Node(event.anchor, 1)
        elif isinstance(event, yaml.CollectionEndEvent):
            node = parents.pop()
        elif isinstance(event, yaml.ScalarEvent):
            node = _Node(event.anchor, 0, _VALUE_BYTES + len(event.value))
        elif isinstance(event, yaml.AliasEvent) and event.anchor in anchored:
            node = anchored[event.anchor]
            aliased += node.size
        else:
            continue
        if len(parents) - 1 + node.levels > nesting.most:
            raise nesting.excess(f"{_place(path, event.start_mark)}: the YAML is nested")
        if aliased > unpacked.most:
            raise unpacked.excess(f"{_place(path, event.start_mark)}: the YAML's aliases unpack to")
        if isinstance(event, yaml.CollectionStartEvent):
            parents.append(node)
            continue
        if node.anchor is not None:
            anchored[node.anchor] = node
        parents[-1].size += node.size
        parents[-1].levels = max(parents[-1].levels, node.levels + 1)
