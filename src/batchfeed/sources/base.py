"""What the loader asks of a source."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from batchfeed.core.columns import Columns
from batchfeed.core.errors import RowFaults, SampleError
from batchfeed.core.executor import Executor
from batchfeed.core.retry import retry
from batchfeed.core.types import Integers, Sample
from batchfeed.order.samplers import Order, Sequential, Shuffled

FieldNames: TypeAlias = frozenset[str] | None  # None stands for all


def wants(fields: FieldNames, name: str) -> bool:
    return fields is None or name in fields


class Readable(NamedTuple):
    """The indices and the columns of the samples that could be read, and the errors of the rest."""

    indices: Integers
    columns: Columns
    errors: list[SampleError]


class Source(ABC):
    """The base of the built-in sources, which read many samples at once, as columns.

    Where they apply, a source also has `classes` (names), `labels` (N,) and `sizes` (N, 2: height
    and width), none of which decodes pixels, and `keypoint_pairs`, which a mirror exchanges.
    """

    has_order = False  # whether `sample_order` is part of what it means, as a Mix's shares are

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: Integers, fields: FieldNames, executor: Executor) -> Columns:
        """Those of `fields` (None: all) that the source has, for the samples at `indices`.

        Several threads call this at once. The caller owns the result. Bad samples raise
        RowFaults, numbered by their place in `indices`.
        """

    def read_readable(self, indices: Integers, fields: FieldNames, executor: Executor) -> Readable:
        """Like `read`, but leaves bad samples out. A fault of the machine still raises."""
        errors: list[SampleError] = []

        def read(left: Integers) -> Readable:
            return Readable(left, self.read(left, fields, executor) if len(left) else {}, errors)

        def leave_out(tried: Integers, failed: dict[int, SampleError]) -> Integers:
            errors.extend(failed.values())
            return np.delete(tried, list(failed))

        return retry(read, indices, lambda row, index: self.key(index), leave_out)

    def key(self, index: int) -> str | None:
        """The name of a sample, without reading it."""
        return None

    def sample_order(self, shuffle: bool, seed: int) -> Order:
        """The order in which a loader without a sampler takes the samples."""
        return Shuffled(len(self), seed) if shuffle else Sequential(len(self))

    @cached_property
    def blocks(self) -> Integers | None:
        """For `bf.samplers.Blocks`: the index at which each shard begins, and then the length."""
        return None

    def expect(self, runs: Integers, executor: Executor) -> None:  # noqa: B027
        """Prepare to read whole index ranges, given as rows (start, stop), such as by fetching."""

    @property
    def indexed_length(self) -> int:
        """How many of the first samples can be read without downloading a shard for each."""
        return len(self)

    @cached_property
    def kinds(self) -> Mapping[str, str]:
        """The kinds of the fields whose names do not tell, such as `{"depth": "target"}`."""
        return {}

    @property
    def on_request(self) -> frozenset[str]:
        """Costly fields, which `read` gives only if `fields` names them. `source[i]` has them."""
        return frozenset()

    @property
    def withheld(self) -> Mapping[str, str]:
        """Fields that are left out as some samples cannot give them, with the cause and remedy."""
        return {}

    @property
    def outlined(self) -> bool:
        """Whether `read` gives instance masks as polygons that are still to be drawn."""
        return False

    @property
    def runs_python(self) -> bool:
        """Whether `read` runs Python code for each sample."""
        return False

    @property
    def serial(self) -> bool:
        """Whether that code runs for one sample at a time, as it may be unsafe on threads."""
        return False

    @property
    def clip_decoder(self) -> str | None:
        """For a source of clips alone, how they are decoded, in words for `explain()`."""
        return None

    def __getitem__(self, index: int) -> Sample:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} samples")
        indices = np.array([index % len(self)])
        with self.naming_faults(indices):
            columns = self.read(indices, None, Executor())
            if self.on_request:
                columns |= self.read(indices, self.on_request, Executor())
        return {name: column[0] for name, column in columns.items()}

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} samples)"

    @contextmanager
    def naming_faults(self, indices: Integers) -> Iterator[None]:
        """Turn faults in the rows `indices` into a SampleError for the first."""
        try:
            yield
        except RowFaults as faults:
            row = next(iter(faults.causes))
            error = faults.error(row, self.key(int(indices[row])), int(indices[row]))
            raise error from error.__cause__
