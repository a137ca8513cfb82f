"""PNG masks are decoded run by run. The files are written here, with every filter."""

import struct
import zlib

import numpy as np
import pytest
from support.images import pillow

import batchfeed as bf
from batchfeed.codecs.class_table import ClassTable
from batchfeed.codecs.decoding import Decoding


def png(pixels, filters, spoil=lambda stream: stream):
    height, width, bands = pixels.shape
    padded = np.pad(pixels.astype(np.int16), ((1, 0), (1, 0), (0, 0)))
    left, up, corner = padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]
    near = np.stack([left, up, corner])
    paeth = np.choose(np.abs(left + up - corner - near).argmin(axis=0), near)
    guesses = np.choose(filters[:, None, None], [0, left, up, (left + up) // 2, paeth])
    rows = np.column_stack([filters, (pixels - guesses).reshape(height, -1)]).astype(np.uint8)
    header = struct.pack(">2I5B", width, height, 8, {1: 0, 3: 2, 4: 6}[bands], 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + spoil(zlib.compress(rows.tobytes())), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def classes_of(data, colours):
    pairs = tuple((int.from_bytes(bytes(c), "big"), n) for n, c in enumerate(colours.tolist()))
    file = bf.Encoded(data)
    file.decoding = Decoding("index", table=ClassTable(pairs, "stray", "colour"))
    return np.asarray(file)


def painting(seed, bands):
    """Classes in discs, their colours, and the pixels. It takes few enough bytes for runs."""
    rng = np.random.default_rng(seed)
    height, width = [(300, 333), (4000, 1), (1500, 7), (2, 5000), (200, 64)][seed % 5]
    classes, (y, x) = np.zeros((height, width), np.uint8), np.ogrid[:height, :width]
    for label in range(1, 6):
        top, left = rng.random(2) * (height, width)
        classes[(y - top) ** 2 + (x - left) ** 2 < rng.integers(2, 40) ** 2] = label
    colours = np.column_stack([rng.choice(255, 6, replace=False) + 1 for _ in range(4)]).astype(
        "u1"
    )
    colours[rng.integers(6)] = 0
    shown = colours[:, :1].repeat(3, axis=1) if bands == 1 else colours[:, :3]
    filters = rng.integers(0, 5, height // 16 + 1).repeat(16)[:height]
    return classes, shown, colours[classes][..., :bands], filters


@pytest.mark.parametrize("bands", [1, 3, 4])
@pytest.mark.parametrize("seed", range(10))
def test_every_filter_gives_the_classes_that_were_painted(seed, bands):
    classes, colours, pixels, filters = painting(seed, bands)
    data = png(pixels, filters)
    assert np.array_equal(pillow(data), colours[classes])
    assert np.array_equal(classes_of(data, colours), classes)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda stream: stream[:-1] + bytes([stream[-1] ^ 1]),
        lambda stream: stream[: len(stream) // 2],
        lambda stream: zlib.compress(zlib.decompress(stream)[:-1]),
        lambda stream: zlib.compress(b"\5" + zlib.decompress(stream)[1:]),
        lambda stream: b"",
    ],
)
def test_damage_is_noticed(spoil):
    _, colours, pixels, filters = painting(0, 3)
    with pytest.raises(bf.FormatError, match="the PNG is damaged"):
        classes_of(png(pixels, filters, spoil), colours)
