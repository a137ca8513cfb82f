"""Every seed's stream is part of the API. The reference here is written from docs/streams.md."""

import hashlib

import numpy as np
from support.images import noise
from support.streams import labels, numbers

import batchfeed as bf
from batchfeed import ops

MASK, GOLDEN = 2**64 - 1, 0x9E3779B97F4A7C15


def scramble(x):
    x &= MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


def fold(key, *values):
    for value in values:
        if isinstance(value, str):
            value = int.from_bytes(
                hashlib.blake2b(value.encode(), digest_size=8).digest(), "little"
            )
        key = scramble(scramble(key + GOLDEN) + (value + 1) * GOLDEN)
    return key


def shuffled(seed, epoch, position, size):
    key, bits = fold(seed, "shuffle", epoch), max(3, ((size - 1).bit_length() + 1) // 2)
    while True:
        left, right = divmod(position, 1 << bits)
        for turn in range(8):
            left, right = right, left ^ fold(key, right * 8 + turn) % (1 << bits)
        if (position := left << bits | right) < size:
            return position


def test_the_mixer_is_splitmix64():
    assert scramble(1234567 + GOLDEN) == 6457827717110365317  # its published first output


def test_the_shuffle_is_pinned():
    for seed, size in [(0, 10), (7, 300), (2**64 - 1, 65)]:
        expected = [[shuffled(seed, epoch, i, size) for i in range(size)] for epoch in range(2)]
        assert (
            labels(bf.Loader(numbers(size), batch_size=size, shuffle=True, seed=seed, epochs=2))
            == expected
        )


def test_draws_are_pinned():
    source = bf.sources.Arrays(image=np.tile(np.uint8([[[0], [1]]]), (40, 1, 1, 1)))
    loader = bf.Loader(source, [ops.RandomHorizontalFlip(0.3)], batch_size=40, seed=9, epochs=2)
    for epoch, batch in enumerate(loader):
        keys = [fold(9, "row", epoch, offset, "RandomHorizontalFlip#0", 0) for offset in range(40)]
        assert batch["image"][:, 0, 0, 0].tolist() == [(key >> 11) / 2**53 < 0.3 for key in keys]


def test_a_random_resized_crop_is_pinned():
    def draw(offset, number):
        return (fold(1, "row", 0, offset, "RandomResizedCrop#0", number) >> 11) / 2**53

    source = bf.sources.Arrays(image=np.zeros((30, 90, 120, 1), np.uint8))
    loader = bf.Loader(
        source, [ops.RandomResizedCrop(1)], batch_size=30, seed=1, keys=("transform",)
    )
    for offset, matrix in enumerate(loader.peek()[0]):
        for attempt in range(10):
            area = (0.08 + 0.92 * draw(offset, attempt)) * 90 * 120
            ratio = 0.75 * (16 / 9) ** draw(offset, 10 + attempt)
            height, width = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
            if height <= 90 and width <= 120:
                break
        top, left = int(draw(offset, 20) * (91 - height)), int(draw(offset, 21) * (121 - width))
        assert np.allclose(np.linalg.inv(matrix), [[width, 0, left], [0, height, top], [0, 0, 1]])


def test_no_crop_repeats_across_rows_ranks_or_epochs():
    source = bf.sources.Subset([noise(200, 200)], [0] * 64)
    options = {"batch_size": 8, "epochs": 2, "workers": 4}
    loaders = [
        bf.Loader(source, [ops.RandomResizedCrop(8)], shard=(r, 2), **options) for r in (0, 1)
    ]
    assert len({crop.tobytes() for loader in loaders for b in loader for crop in b["image"]}) == 128


def test_another_op_leaves_an_ops_draws_alone():
    crop = ops.RandomResizedCrop(8)
    alone = bf.apply([crop], noise(50, 50), seed=4)
    assert np.array_equal(
        bf.apply([ops.RandomVerticalFlip(0), dict.copy, crop], noise(50, 50), seed=4), alone
    )
