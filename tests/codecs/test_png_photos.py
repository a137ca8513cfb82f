"""8-bit RGB PNGs, whose filters the core undoes itself."""

import zlib

import numpy as np
import pytest
from support.images import pillow

import batchfeed as bf


def png_of(rows, height, stream=None):
    width = (rows.shape[1] - 1) // 3
    header = width.to_bytes(4, "big") + height.to_bytes(4, "big") + b"\x08\x02\0\0\0"
    stream = stream or zlib.compress(rows.tobytes())
    chunks = [b"IHDR" + header, b"IDAT" + stream[:9], b"IDAT" + stream[9:], b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(c) - 4).to_bytes(4, "big") + c + zlib.crc32(c).to_bytes(4, "big") for c in chunks
    )


@pytest.mark.parametrize("width", [1, 2, 3, 50])
@pytest.mark.parametrize("levels", [3, 256])  # few levels make ties for Paeth's predictor
def test_every_filter(width, levels):
    rng = np.random.default_rng(width)
    rows = rng.integers(0, levels, (80, 1 + 3 * width), np.uint8)
    rows[:, 0] = rng.integers(0, 5, 80)
    data = png_of(rows, 80)
    assert np.array_equal(bf.Encoded(data), pillow(data))
    assert np.array_equal(np.squeeze(bf.Encoded(data, "gray")), pillow(data, "L").squeeze())


def test_damage_is_an_error():
    rows = np.ones((8, 31), np.uint8)
    stream = zlib.compress(rows.tobytes())
    wrong_sum = png_of(rows, 8, stream[:-1] + bytes([stream[-1] ^ 1]))
    for data in wrong_sum, png_of(rows, 9), png_of(rows * 5, 8):
        with pytest.raises(bf.FormatError, match="damaged"):
            np.asarray(bf.Encoded(data))
