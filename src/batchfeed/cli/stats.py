"""Measure each channel's mean and standard deviation, as Normalize takes them."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchfeed.audit.summary import some_indices
from batchfeed.cli import opening
from batchfeed.cli.terminal import add_workers, at_least, show, table
from batchfeed.collate import Append
from batchfeed.core.progress import progress
from batchfeed.core.types import Array
from batchfeed.generative.moments import Moments
from batchfeed.loader import Loader
from batchfeed.sources import Subset

_WHITE = {"uint8": 255, "uint16": 65535}  # Normalize's default max_value; else 1
_BATCH_VALUES = 1 << 23
_PART_VALUES = 1 << 18


def configure(parser: argparse.ArgumentParser) -> None:
    opening.add_arguments(parser)
    parser.add_argument(
        "--limit", type=at_least(1), metavar="N", help="measure a random N images, not all"
    )
    add_workers(parser)


def _images(source: Any, workers: int | None) -> Iterator[tuple[int, Array]]:
    """Each image whole, with its index. A clip is one image, of its frames one below another."""
    with Loader(source, shard=(0, 1), collate=lambda samples: samples[0], workers=0) as probe:
        first = probe.peek()
    if (field := next((name for name in ("image", "video") if name in first), None)) is None:
        raise ValueError(f"{source!r} has no image or video, only {', '.join(first)}")
    loader = Loader(
        source,
        batch_size=int(np.clip(_BATCH_VALUES // first[field].size, 1, 32)),
        shard=(0, 1),
        keys=("index", field),
        collate={field: Append()},
        workers=workers,
    )
    with loader, progress(len(source), "images") as advance:
        for indices, pictures in loader:
            images = pictures if field == "image" else list(map(np.concatenate, pictures))
            yield from zip(indices.tolist(), images, strict=True)
            advance(len(images))


def _parts(source: Any, workers: int | None) -> Iterator[Array]:
    """All pixels as rows (n, channels) on the scale 0..1, in parts that suit the CPU's cache."""
    held: list[Array] = []
    size = channels = 0
    for index, image in _images(source, workers):
        pixels = image.reshape(image.shape[0] * image.shape[1], -1)
        channels = channels or pixels.shape[1]
        if pixels.shape[1] != channels:
            name = source.key(index) or f"sample {index}"
            raise ValueError(f"{name} has {pixels.shape[1]} channels, but others have {channels}")
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise ValueError(f"{source.key(index) or f'sample {index}'} has NaN or infinite pixels")
        white, rows = np.float64(_WHITE.get(pixels.dtype.name, 1)), _PART_VALUES // channels + 1
        for start in range(0, len(pixels), rows):
            held.append(np.divide(pixels[start : start + rows], white, dtype=np.float64))
            if (size := size + held[-1].size) >= _PART_VALUES:
                yield np.concatenate(held)
                held, size = [], 0
    if held:
        yield np.concatenate(held)


def run(arguments: argparse.Namespace) -> int:
    whole = opening.opened(arguments)
    source = Subset(whole, some_indices(whole, arguments.limit))
    moments = None
    for part in _parts(source, arguments.workers):
        moments = moments or Moments(part.shape[1])
        moments.add(part)
    assert moments is not None
    report: dict[str, Any] = {
        "source": repr(whole),
        "images": len(source),
        "pixels": moments.count,
        "mean": moments.mean.tolist(),
        "std": np.sqrt(moments.variance).tolist(),
    }
    show(arguments, report, _lines)
    return 0


def _lines(report: dict[str, Any]) -> list[str]:
    rows = [
        ("source", report["source"]),
        ("images", "{images:,} ({pixels:,} pixels)".format(**report)),
    ]
    return table(rows + [(n, ", ".join(f"{v:.6g}" for v in report[n])) for n in ("mean", "std")])
