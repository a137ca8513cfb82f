"""Measure each channel's mean and standard deviation, as Normalize takes them."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from batchfeed.audit.samples import name_of
from batchfeed.audit.summary import some_indices
from batchfeed.cli import opening
from batchfeed.cli.terminal import Result, add_number, add_workers, table
from batchfeed.collate import Append
from batchfeed.core.progress import progress
from batchfeed.core.types import Array
from batchfeed.generative.moments import Moments
from batchfeed.loader import Loader
from batchfeed.sources import Source, Subset

_WHITE = {"uint8": 255, "uint16": 65535}  # Normalize's default max_value; else 1
_BATCH_VALUES = 1 << 23
_PART_VALUES = 1 << 18  # which fit the CPU's cache


def configure(parser: argparse.ArgumentParser) -> None:
    opening.add_arguments(parser)
    add_number(parser, "--limit", "measure a random N images, not all")
    add_workers(parser)


def _batches(source: Source, workers: int) -> Iterator[list[Array]]:
    """Lists of whole images or clips, each as rows (n, channels) of pixels."""
    with Loader(source, shard=(0, 1), collate=lambda samples: samples[0], workers=0) as probe:
        first = probe.peek()
    if (field := next((name for name in ("image", "video") if name in first), None)) is None:
        raise ValueError(f"{source!r} has no image or video, only {', '.join(first)}")
    axes = 2 if field == "image" else 3  # before the channels
    channels = math.prod(first[field].shape[axes:])
    loader = Loader(
        source,
        batch_size=int(np.clip(_BATCH_VALUES // first[field].size, 1, 32)),
        shard=(0, 1),
        keys=("index", field),
        collate={field: Append()},
        workers=workers,
    )
    with loader, progress(len(source), "images") as advance:
        for indices, images in loader:
            for index, image in zip(indices.tolist(), images, strict=True):
                if (own := math.prod(image.shape[axes:])) != channels:
                    name = name_of(source, index)
                    raise ValueError(f"{name} has {own} channels, but others have {channels}")
                if image.dtype.kind == "f" and not np.isfinite(image).all():
                    raise ValueError(f"{name_of(source, index)} has NaN or infinite pixels")
            yield [image.reshape(-1, channels) for image in images]
            advance(len(images))


def run(arguments: argparse.Namespace) -> Result:
    whole = opening.opened(arguments)
    source, moments = Subset(whole, some_indices(whole, arguments.limit)), Moments()
    for batch in _batches(source, arguments.workers):
        for dtype, images in groupby(batch, lambda image: image.dtype):
            pixels, white = np.concatenate([*images]), _WHITE.get(dtype.name, 1)
            for part in np.array_split(pixels, pixels.size // _PART_VALUES + 1):
                moments.add(np.divide(part, white, dtype=np.float64))
    figures = {"mean": moments.mean.tolist(), "std": np.sqrt(moments.variance).tolist()}
    rows = [("source", repr(whole)), ("images", f"{len(source):,} ({moments.count:,} pixels)")]
    rows += [(name, ", ".join(f"{v:.6g}" for v in values)) for name, values in figures.items()]
    report = {"source": repr(whole), "images": len(source), "pixels": moments.count}
    return report | figures, table(rows)
