"""Pascal VOC's files: one XML for each image, lists of ids, and lists of class names."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from batchfeed.core import limits
from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import FormatError
from batchfeed.core.progress import progress
from batchfeed.core.types import Array
from batchfeed.formats import values
from batchfeed.storage.files import read_bytes, read_text

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DECLARATION = re.compile(r"\A(\s*)<\?xml\s[^>\n]*\?>")
_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w.-]+)""", re.IGNORECASE)
_FLAGGED = re.compile(r"(.*\S)\s+(-1|0|1)")
_IMAGE_PATH = re.compile(r"(?:.*?/)?JPEGImages/(.+?)\.\w+(?:\s.*)?")


class Object(NamedTuple):
    name: str
    corners: tuple[float, ...]  # as written: xmin, ymin, xmax, ymax
    difficult: bool
    truncated: bool
    line: int


class Annotation(NamedTuple):
    filename: str = ""
    size: tuple[int, int] = (0, 0)
    objects: Sequence[Object] = ()


@dataclass(slots=True)
class _Element:
    tag: str
    line: int
    texts: list[str] = field(default_factory=list)
    children: list[_Element] = field(default_factory=list)

    def child(self, tag: str) -> _Element | None:
        return next((child for child in self.children if child.tag == tag), None)

    def value(self, tag: str) -> str:
        child = self.child(tag)
        return "" if child is None else "".join(child.texts).strip()


def _xml_text(path: str) -> str:
    """The text without its declaration, which editors leave wrong or push off the first line."""
    data = read_bytes(path)
    try:
        # A file that names an old encoding and is valid UTF-8 was converted since.
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        declared = _ENCODING.match(data)
        try:
            text = data.decode(declared[1].decode()) if declared else read_text(path)
        except (LookupError, UnicodeError):
            text = read_text(path)
    return _DECLARATION.sub(r"\1", text)


def _parse_xml(path: str) -> _Element:
    from xml.parsers import expat

    parser, stack = expat.ParserCreate(), [_Element("", 0)]
    nesting = limits.nesting()

    def start(tag: str, attributes: Any) -> None:
        if len(stack) > nesting.most:
            raise nesting.excess(f"{path}, line {parser.CurrentLineNumber}: the XML is nested")
        element = _Element(tag.rpartition(":")[2].lower(), parser.CurrentLineNumber)
        stack[-1].children.append(element)
        stack.append(element)

    def text(data: str) -> None:
        if not stack[-1].children:
            stack[-1].texts.append(data)

    def refuse_entity(name: str, *details: Any) -> None:
        raise FormatError(
            f"{path}, line {parser.CurrentLineNumber}: the XML entity {name!r} is not expanded; "
            "write its text in its place"
        )

    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: stack.pop()
    parser.CharacterDataHandler = text
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(_xml_text(path), True)
    except expat.ExpatError as error:
        place = f"{path}, line {error.lineno}, column {error.offset + 1}"
        raise FormatError(f"{place}: bad XML: {expat.ErrorString(error.code)}") from None
    return stack[0].children[0]


def read_annotation(path: str) -> Annotation:
    """The objects of one image. The `<part>`s of an object are not objects."""
    element = root = _parse_xml(path)
    try:
        if root.tag != "annotation":
            raise FormatError(f"the outermost element is <{root.tag}>, not VOC's <annotation>")
        element = root.child("size") or root
        size = values.stated_size(element.value("height"), element.value("width"))
        objects = []
        for element in root.children:
            if element.tag == "object":
                objects.append(_object(element))
            elif element.child("object"):
                raise FormatError(f"<object> must lie in <annotation>, not in <{element.tag}>")
    except FormatError as cause:
        raise FormatError(f"{path}, line {element.line}: {cause}") from None
    return Annotation(root.value("filename"), size, objects)


def _object(element: _Element) -> Object:
    if not (name := element.value("name")):
        raise FormatError("the object has no <name>")
    boxes = [child for child in element.children if child.tag == "bndbox"]
    if len(boxes) != 1:
        raise FormatError(f"the object {name!r} must have one <bndbox>, not {len(boxes)}")
    return Object(
        values.class_name(name),
        tuple(values.number(f"<{tag}>", boxes[0].value(tag)) for tag in _CORNERS),
        values.flag(element.value("difficult")),
        values.flag(element.value("truncated")),
        element.line,
    )


def read_annotations(paths: Sequence[str]) -> dict[str, Array]:
    """Many XML files as flat arrays.

    For each file: `filenames`, `sizes`, and `errors`, which is empty or says why the file could
    not be parsed. For each object, cut by `offsets`: `corners`, `difficult`, `truncated`, `lines`,
    and `kinds`, its place in `names`.
    """
    annotations, errors = [], []
    with progress(len(paths), "Reading annotations") as advance:
        for path in paths:
            try:
                annotations.append(read_annotation(path))
                errors.append("")
            except FormatError as error:
                annotations.append(Annotation())
                errors.append(str(error))
            advance(1)
    objects = [one for annotation in annotations for one in annotation.objects]
    names: dict[str, int] = {}
    return {
        "filenames": values.pack(annotation.filename for annotation in annotations),
        "sizes": np.array([annotation.size for annotation in annotations], np.int64).reshape(-1, 2),
        "errors": values.pack(errors),
        "offsets": offsets_of([len(annotation.objects) for annotation in annotations]),
        "corners": np.array([one.corners for one in objects], np.float64).reshape(-1, 4),
        "difficult": np.array([one.difficult for one in objects], bool),
        "truncated": np.array([one.truncated for one in objects], bool),
        "lines": np.array([one.line for one in objects], np.int64),
        "kinds": np.array([names.setdefault(one.name, len(names)) for one in objects], np.int64),
        "names": values.pack(names),
    }


def read_ids(path: str, is_id: Callable[[str], bool]) -> list[tuple[int, str]]:
    """The line number and id of each image in a list.

    A class's list, such as `cat_val.txt`, has a flag after each id, and gives the images that show
    the class: those flagged 1, or 0 for difficult. `is_id` tells that from ids like "photo 1".
    """
    lines = [(place, values.with_slashes(line)) for place, line in values.text_lines(path)]
    flagged = [(place, match) for place, line in lines if (match := _FLAGGED.fullmatch(line))]
    if len(flagged) == len(lines) and not any(is_id(line) for _, line in lines):
        return [(place, match[1]) for place, match in flagged if match[2] != "-1"]
    # DeepLab's and PaddleDetection's lists give the paths of an image and of its annotation.
    return [
        (place, match[1] if not is_id(line) and (match := _IMAGE_PATH.fullmatch(line)) else line)
        for place, line in lines
    ]


def read_class_names(path: str) -> list[str]:
    """One name on each line. In CVAT's `labelmap.txt`, colours and parts follow after colons."""
    lines = [line for _, line in values.text_lines(path)]
    if all(line.count(":") >= 3 for line in lines):
        lines = [line.rsplit(":", 3)[0] for line in lines]
    return [values.class_name(line) for line in lines]
