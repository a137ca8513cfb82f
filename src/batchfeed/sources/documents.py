"""JSON, XML and YAML files. Each parser decodes the bytes itself, and errors name the place."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from batchfeed.core.errors import Fault, FormatError
from batchfeed.storage.files import read_bytes

if TYPE_CHECKING:
    from lxml.etree import _Element as Element

T = TypeVar("T")

_TOO_DEEP = "it is nested too deeply"
_NOT_UNICODE = "it is not Unicode text; save it as UTF-8"


def _malformed(path: str, kind: str, cause: str, line: int = 0, column: int = 0) -> FormatError:
    place = f"line {line}, column {column}" if line else ""
    return FormatError.of(Fault(path, f"bad {kind}: {cause}", place))


def parse_each(
    path: str, place: str, entries: Iterable[tuple[Any, Any]], parse: Callable[[Any], T]
) -> list[T]:
    """`parse` of each numbered entry of a file. One FormatError names all the entries that fail.

    `place` words an entry's number, as "line {}" does.
    """
    results, faults = [], []
    for number, entry in entries:
        try:
            results.append(parse(entry))
        except FormatError as cause:
            faults.append(Fault(path, str(cause), place.format(number)))
    if faults:
        raise FormatError.of(*faults)
    return results


def parse_json(content: str | bytes) -> Any:
    """JSON that is no file of its own. Every fault is a ValueError."""
    try:
        return json.loads(content)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def read_json(path: str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """`object_hook` replaces each object once it is parsed, which can keep a large file small."""
    return decode_json(read_bytes(path), path, object_hook)


def decode_json(
    data: bytes, path: str, object_hook: Callable[[dict[str, Any]], Any] | None = None
) -> Any:
    """As `read_json`, for bytes that have been read from `path`."""
    try:
        return json.loads(data, object_hook=object_hook)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").lower()
        cause += ", but the file ends" if error.pos >= len(error.doc) else ""
        raise _malformed(path, "JSON", cause, error.lineno, error.colno) from None
    except UnicodeDecodeError:
        raise _malformed(path, "JSON", _NOT_UNICODE) from None
    except ValueError:
        raise _malformed(path, "JSON", "a number has too many digits") from None
    except RecursionError:
        raise _malformed(path, "JSON", _TOO_DEEP) from None


@functools.cache
def _xml_parser() -> tuple[Any, Any]:
    """lxml and a parser, which is dearer to make than a small file is to parse. It has a lock."""
    from lxml import etree

    return etree, etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)


os.register_at_fork(after_in_child=_xml_parser.cache_clear)


def decode_xml(data: bytes, path: str) -> Element:
    """The outermost element. Declared entities are refused, so no other file is ever read."""
    etree, parser = _xml_parser()
    try:
        root: Element = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        cause = error.msg.partition(", line ")[0].strip()
        raise _malformed(path, "XML", cause, *error.position) from None
    for entity in root.iter(etree.Entity):
        cause = f"the XML entity {entity.text} is not expanded; write its text in its place"
        raise FormatError.of(Fault(path, cause, f"line {entity.sourceline}"))
    return root


def read_yaml(path: str) -> Any:
    """Nothing but strings, lists and dicts, so a class called "no" keeps its name."""
    import yaml

    try:
        return yaml.load(read_bytes(path), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = (mark.line + 1, mark.column + 1) if mark else (0, 0)
        raise _malformed(path, "YAML", str(error.problem), *place) from None
    except yaml.YAMLError:
        raise _malformed(path, "YAML", _NOT_UNICODE) from None
    except RecursionError:
        raise _malformed(path, "YAML", _TOO_DEEP) from None
