"""A competition's submission of scores, classes or tags."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from batchfeed.codecs.csv_files import write_csv
from batchfeed.core.tensors import to_numpy
from batchfeed.core.types import Array
from batchfeed.sources.classes import checked_classes, labels_of
from batchfeed.sources.names import some
from batchfeed.sources.tables.table import Table
from batchfeed.storage.listing import Path


def write_submission(
    path: Path,
    table: Table,
    predictions: Iterable[Any],
    *,
    classes: Sequence[str] | None = None,
    tags: str | None = None,
    threshold: Any = 0.5,
    header: Sequence[str] | None = None,
    allow_formulas: bool = False,
) -> int:
    """Write a CSV file with the table's ids, in its order, and return how many rows it has.

    Args:
        path: The file. A name that ends in ".gz" is compressed.
        table: The `Table` of the sample submission, or of any list of the test images.
        predictions: What `predict` yields, in any order; or an array or a list with the scores,
            the number or the text of each sample, in the table's order.
        classes: The names of the scores, such as the training source's `classes`. Each column
            then gets the score of its name, and a single column gets the best class's name.
        tags: With `classes`, the text to put between the names of those that reach `threshold`.
        threshold: One for all classes, or one for each.
        header: The names of the columns, with that of the ids first. By default the table's or,
            if it has only ids, the classes.
        allow_formulas: Whether to write text that a spreadsheet would run as a formula, such as
            "=1+1". By default that is an error, since escaping it would change an id or a name.
    """
    if not isinstance(table, Table):
        raise TypeError(
            "table must be a bf.sources.Table, as in Table('sample_submission.csv', 'test'), "
            f"not {table!r:.80}"
        )
    names = None if classes is None else list(checked_classes(classes))
    if tags is not None and (names is None or not tags or not isinstance(tags, str)):
        raise ValueError("tags is the text between two names, and needs `classes`, the names")
    first, *columns = table.header if header is None else header
    if not columns and (tags or not (columns := names or [])):
        raise ValueError(
            f"{table!r} has no column for the answers; name all, as in header=[{first!r}, 'label']"
        )
    values = _in_order(table, predictions)
    if values.dtype.kind == "f" and not (sound := np.isfinite(values).all(axis=1)).all():
        raise ValueError(f"the prediction for {table.key(int(sound.argmin()))} is NaN or infinite")
    if names is not None:
        values = _by_name(values, names, columns, tags, threshold)
    if values.shape[1] != len(columns):
        raise ValueError(
            f"each sample has {values.shape[1]} values, but the columns are {len(columns)} "
            f"({some(columns)}); pass `classes` for the best class's name, `tags` too for several "
            "names, or another `header`"
        )
    values = values.view(np.uint8) if values.dtype == np.bool_ else values
    rows = ((name, *row) for name, row in zip(table.ids, values, strict=True))
    return write_csv(path, [first, *columns], rows, allow_formulas)


def _in_order(table: Table, predictions: Iterable[Any]) -> Array:
    """The predictions as one (samples, values) array, in the table's order."""
    items = list(to_numpy(predictions) if hasattr(predictions, "__array__") else predictions)
    if items and isinstance(items[0], tuple) and isinstance(items[0][0], Mapping):
        # A key also holds if the loader's source is made of the table, or lists the same files.
        by = "key" if "key" in items[0][0] else "index"
        found = {np.asarray(sample[by]).item(): output for sample, output in items}
        wanted = [table.key(row) if by == "key" else row for row in range(len(table))]
        if lost := [table.key(row) for row, name in enumerate(wanted) if name not in found]:
            raise ValueError(
                f"{len(lost)} of {len(table)} samples have no prediction ({some(lost)}); use a "
                "loader over the whole table, without `shard`, last_batch='discard' or on_error"
            )
        items = [found[name] for name in wanted]
    if len(items) != len(table):
        raise ValueError(f"{table!r} needs {len(table)} predictions, not {len(items)}")
    rows = [np.ravel(item if isinstance(item, str) else to_numpy(item)) for item in items]
    if len({len(row) for row in rows}) > 1 or rows[0].dtype.hasobject:
        raise ValueError("each prediction must be one text, or an array as long as the others")
    return np.stack(rows)


def _by_name(
    values: Array, names: list[str], columns: list[str], tags: str | None, threshold: Any
) -> Array:
    """What each column gets of the scores of the classes `names`, or of a class's number."""
    is_label = values.shape[1] == 1 < len(names) and values.dtype.kind in "iu"
    if is_label and 0 <= values.min() <= values.max() < len(names):
        values = values == np.arange(len(names))
    if values.shape[1] != len(names) or values.dtype.kind not in "biuf":
        raise ValueError(
            f"with {len(names)} classes, each sample needs as many scores or a class's number, "
            f"not {values[0].tolist()!r:.80}; leave out `classes` to write that as it is"
        )
    if tags is not None:
        if broken := [name for name in names if tags in name]:
            raise ValueError(f"the class {broken[0]!r} would be read as several; use other `tags`")
        limits = to_numpy(threshold)
        if 0 < limits.min() <= limits.max() < 1 and (values.min() < 0 or values.max() > 1.001):
            raise ValueError(
                f"the scores reach from {values.min()} to {values.max()}, so they are no "
                "probabilities; apply a sigmoid, or pass threshold=0 for logits"
            )
        marks = values >= limits
        return np.array([[tags.join(names[n] for n in np.flatnonzero(row))] for row in marks])
    if len(columns) == 1 < len(names) and columns[0] not in names:
        return np.array([[names[best]] for best in values.argmax(axis=1)])
    if (places := labels_of(columns, names)).min() < 0:
        raise ValueError(
            f"the column {columns[places.argmin()]!r} is none of the classes ({some(names)}); "
            "leave out `classes` to fill the columns in the order of the scores"
        )
    return values[:, places]
