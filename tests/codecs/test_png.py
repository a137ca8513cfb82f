"""Every kind of PNG. The files are written here by the specification, and Pillow reads them too."""

import struct
import zlib

import numpy as np
import pytest
from support.images import pillow

import batchfeed as bf

SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
ADAM7 = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]


def filtered(values, depth, rng):
    """The rows of (H, W, C) values, each under a random filter."""
    bits = values.reshape(len(values), -1, 1) >> np.arange(depth)[::-1] & 1
    rows = np.packbits(bits.reshape(len(values), -1).astype(np.uint8), axis=1).astype(int)
    step = max(values.shape[2] * depth // 8, 1)
    padded = np.pad(rows, ((1, 0), (step, 0)))
    left, up, corner = near = np.stack(
        [padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]]
    )
    paeth = np.choose(abs(left + up - corner - near).argmin(0), near)
    kinds = rng.integers(5, size=(len(rows), 1))
    guess = np.choose(kinds, [0, left, up, (left + up) // 2, paeth])
    return np.hstack([kinds, rows - guess]).astype(np.uint8).tobytes()


def png_of(size, depth, kind, stream, interlaced=0, before=()):
    header = struct.pack(">2I5B", *size[::-1], depth, kind, 0, 0, interlaced)
    chunks = [b"IHDR" + header, *before, b"IDAT" + stream[:9], b"IDAT" + stream[9:], b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(c) - 4).to_bytes(4, "big") + c + zlib.crc32(c).to_bytes(4, "big") for c in chunks
    )


@pytest.mark.parametrize("interlaced", [0, 1])
@pytest.mark.parametrize(("kind", "depth"), [(k, d) for k in DEPTHS for d in DEPTHS[k]])
def test_every_kind_under_every_filter(kind, depth, interlaced):
    rng = np.random.default_rng(kind + depth)
    for size in (1, 1), (3, 2), (9, 3), (30, 37), (40, 5):
        levels = min(3, 1 << depth) if size[0] == 40 else 1 << depth  # few make ties for Paeth
        values = rng.integers(levels, size=(*size, SAMPLES[kind]))
        parts = [values[y::dy, x::dx] for y, x, dy, dx in ADAM7] if interlaced else [values]
        stream = zlib.compress(b"".join(filtered(p, depth, rng) for p in parts if p.size))
        palette = rng.integers(256, size=(256, 3), dtype=np.uint8)[: 1 << depth]
        before = [b"PLTE" + palette.tobytes()] * (kind == 3)
        data = png_of(size, depth, kind, stream, interlaced, before)
        expected = palette[values[..., 0]] if kind == 3 else values * max(255 // (2**depth - 1), 1)
        assert np.array_equal(np.atleast_3d(bf.Encoded(data, "unchanged")), expected)
        if kind in (0, 3):
            assert np.array_equal(np.atleast_3d(bf.Encoded(data, "index")), values)
        if depth <= 8 and kind < 4:
            assert np.array_equal(bf.Encoded(data), pillow(data))
            assert np.array_equal(np.squeeze(bf.Encoded(data, "gray")), pillow(data, "L").squeeze())


def test_data_after_the_last_row_and_a_missing_end_are_harmless():
    rows = np.ones((8, 31), np.uint8).tobytes()
    data = png_of((8, 10), 8, 2, zlib.compress(rows))
    for variant in data[:-12], png_of((8, 10), 8, 2, zlib.compress(rows * 2)):
        assert np.array_equal(bf.Encoded(variant), pillow(data))


def test_damage_is_an_error():
    rows = np.ones((8, 31), np.uint8)
    stream = zlib.compress(rows)
    for cause, data in {
        "corrupt": png_of((8, 10), 8, 2, stream[:-1] + bytes([stream[-1] ^ 1])),
        "too few rows": png_of((9, 10), 8, 2, stream),
        "unknown filter": png_of((8, 10), 8, 2, zlib.compress(rows * 5)),
        "makes no sense": png_of((8, 10), 4, 2, stream),
        "no palette": png_of((8, 30), 8, 3, stream),
        "needed and unknown": png_of((8, 10), 8, 2, stream, before=[b"NEWS"]),
        "checksum of IHDR": png_of((8, 10), 8, 2, stream).replace(b"\0\0\0\x08", b"\0\0\0\x07", 1),
    }.items():
        with pytest.raises(bf.FormatError, match=f"damaged: .*{cause}"):
            np.asarray(bf.Encoded(data))
