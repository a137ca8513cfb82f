"""TF-GAN's ImageNet providers."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import numpy as np

import batchfeed.recipes as recipes
from batchfeed.core import checks
from batchfeed.core.types import Array
from batchfeed.loader import Loader
from batchfeed.sources import Subset
from batchfeed.sources.records import TFDS
from batchfeed.storage.listing import Path


def provide_dataset(
    batch_size: int,
    shuffle_buffer_size: int | None,
    split: str = "train",
    data_dir: Path | None = None,
    *,
    image_size: int = 128,
    seed: int = 0,
) -> Generator[tuple[Array, Array], None, None]:
    """Endless batches of imagenet2012: float32 (B, 128, 128, 3) in -1..1, and int32 labels (B,).

    Args:
        batch_size: Batches are always full, and run across the end of an epoch.
        shuffle_buffer_size: Has no effect: the shuffle is global, and needs no buffer.
        split: Only "train" itself is shuffled. Others come in the order of `tfds.load`.
        data_dir: As for `bf.sources.TFDS`.
        image_size: The side of the images.
        seed: Decides the shuffle.
    """
    if shuffle_buffer_size is not None:
        checks.integer("shuffle_buffer_size", shuffle_buffer_size, 0)
    source = TFDS("imagenet2012:5.*.*", split, data_dir)
    loader = Loader(
        source if split == "train" else Subset(source, source.load_order()),
        recipes.gan_imagenet(image_size),
        batch_size=batch_size,
        shuffle=split == "train",
        seed=seed,
        epochs=None,
        last_batch="rollover",
        shard=(0, 1),
        keys=("image", "label"),
    )

    def batches() -> Generator[tuple[Array, Array], None, None]:
        with loader:
            for images, labels in loader:
                yield images, labels.astype(np.int32)

    return batches()


def provide_data(
    batch_size: int,
    num_batches: int,
    shuffle_buffer_size: int | None,
    split: str = "train",
    data_dir: Path | None = None,
    *,
    image_size: int = 128,
    seed: int = 0,
) -> list[tuple[Array, Array]]:
    """The first `num_batches` batches of `provide_dataset`, with labels shaped (B, 1).

    Each call starts anew, so a training loop should use `provide_dataset`.
    """
    rows = checks.integer("batch_size", batch_size, 1) * checks.integer(
        "num_batches", num_batches, 1
    )
    stream = provide_dataset(
        rows, shuffle_buffer_size, split, data_dir, image_size=image_size, seed=seed
    )
    with closing(stream):
        images, labels = next(stream)
    parts = (np.split(images, num_batches), np.split(labels[:, None], num_batches))
    return list(zip(*parts, strict=True))
