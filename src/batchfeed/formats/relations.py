"""Scene graphs in the JSON of the Visual Relationship Detection set, and of DGL's Visual Genome.

A file maps each image's name to a list of {"subject", "predicate", "object"}, where subject and
object are {"category": number, "bbox": [ymin, ymax, xmin, xmax]}.
"""

from __future__ import annotations

import reprlib
from array import array
from typing import Any

import numpy as np

from batchfeed.core.columns import offsets_of
from batchfeed.core.errors import FormatError
from batchfeed.core.types import Array
from batchfeed.formats import values
from batchfeed.formats.json_text import JsonReader, member, read_json


def read_names(path: str) -> list[str]:
    """`objects.json` or `predicates.json`."""
    names = read_json(path)
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise FormatError(f"{path} must hold a list of names, not {reprlib.repr(names)}")
    return names


def read_relations(path: str, classes: int, predicates: int) -> dict[str, Array]:
    """The graphs as flat arrays, given how many classes and predicates there are.

    `names` has one entry for each image; `boxes` and `labels` are cut by `offsets`, and `relations`
    by `relation_offsets`. Mentions with the same category and box are one object.
    """
    reader = JsonReader(path)
    names: list[str] = []
    objects, triples = array("d"), array("q")
    object_counts, triple_counts = array("q"), array("q")
    for name in reader.keys():  # noqa: SIM118
        rows: dict[tuple[float, ...], int] = {}
        entries = list(reader.items())
        for place, entry in enumerate(entries):
            try:
                subject, target = (
                    rows.setdefault(_object(member(entry, role), classes), len(rows))
                    for role in ("subject", "object")
                )
                triples.extend((subject, _index(entry, "predicate", predicates), target))
            except FormatError as cause:
                raise FormatError(f"{path}, {name!r}[{place}]: {cause}") from None
        names.append(values.with_slashes(name))
        for row in rows:
            objects.extend(row)
        object_counts.append(len(rows))
        triple_counts.append(len(entries))
    reader.finish()
    if not names:
        raise FormatError(f"{path} lists no images")
    table = np.array(objects).reshape(-1, 5)
    return {
        "names": values.pack(names),
        "offsets": offsets_of(object_counts),
        "labels": table[:, 0].astype(np.int64),
        "boxes": table[:, [3, 1, 4, 2]],
        "relation_offsets": offsets_of(triple_counts),
        "relations": np.array(triples, np.int64).reshape(-1, 3),
    }


def _object(entry: Any, classes: int) -> tuple[float, ...]:
    return _index(entry, "category", classes), *values.numbers("bbox", member(entry, "bbox"), 4)


def _index(entry: Any, name: str, count: int) -> int:
    index = values.whole(name, member(entry, name))
    if not 0 <= index < count:
        raise FormatError(f"{name} {index} is unknown: there are {count} names, numbered from 0")
    return index
