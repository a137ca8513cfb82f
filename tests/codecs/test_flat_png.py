"""Large PNGs of flat areas have a decoder of their own, so it gets files of every kind."""

import struct
import zlib

import numpy as np
import pytest

import batchfeed as bf


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def shapes(depth, width=1003, height=300):
    y, x = np.mgrid[:height, :width]
    mask = np.where((y - 150) ** 2 + (x - 400) ** 2 < 90**2, 255, 0)
    mask[200:, 900:] = 77
    mask[20:24, :300] = np.arange(300) % 7 * 31
    mask[40:44, 500:540] = np.random.default_rng(0).integers(256, size=(4, 40))
    return (mask % (1 << depth)).astype(np.uint8)


def filtered(mask, depth, filters):
    """The rows as the PNG specification stores them."""
    bits = np.unpackbits(mask[..., None], axis=2)[..., 8 - depth :].reshape(len(mask), -1)
    padded = np.pad(np.packbits(bits, axis=1).astype(int), ((1, 0), (1, 0)))
    value, left, up, corner = padded[1:, 1:], padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]
    nearest = np.abs(left + up - corner - np.stack([left, up, corner])).argmin(axis=0)
    guesses = [0 * up, left, up, (left + up) // 2, np.choose(nearest, [left, up, corner])]
    kinds = np.resize(filters, len(mask))[:, None]
    return np.hstack([kinds, value - np.choose(kinds, guesses)]).astype(np.uint8).tobytes()


def png(mask, depth, stream):
    header = struct.pack(">IIBBBBB", *mask.shape[::-1], depth, 0, 0, 0, 0)
    pieces = [chunk(b"IDAT", stream[at : at + 700]) for at in range(0, len(stream), 700)]
    data = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + b"".join(pieces) + chunk(b"IEND", b"")
    assert 32 * len(data) < mask.size, "too large for that decoder"
    return data


def decoded(data, mode="index"):
    return np.asarray(bf.Encoded(data, mode))


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
@pytest.mark.parametrize("filters", [[0], [1], [2], [3], [4], [4, 3, 0, 2, 1]])
def test_every_filter_at_every_depth(depth, filters):
    mask = shapes(depth)
    data = png(mask, depth, zlib.compress(filtered(mask, depth, filters)))
    assert np.array_equal(decoded(data), mask)
    assert np.array_equal(decoded(data, "binary"), mask != 0)


@pytest.mark.parametrize("strategy", [zlib.Z_DEFAULT_STRATEGY, zlib.Z_RLE, zlib.Z_FIXED])
@pytest.mark.parametrize("level", [1, 9])
def test_every_kind_of_block(level, strategy):
    mask = shapes(8)
    rows, packer = filtered(mask, 8, [0, 2]), zlib.compressobj(level, strategy=strategy)
    stream = packer.compress(rows[:90000]) + packer.flush(zlib.Z_FULL_FLUSH)
    stream += struct.pack("<BHH", 0, 50, 0xFFFF - 50) + rows[90000:90050]  # a stored block
    stream += (packer.compress(rows[90050:]) + packer.flush())[:-4]
    stream += struct.pack(">I", zlib.adler32(rows))
    assert zlib.decompress(stream) == rows
    assert np.array_equal(decoded(png(mask, 8, stream)), mask)


def test_damage_is_reported():
    mask = shapes(8)
    rows = filtered(mask, 8, [2])
    data = png(mask, 8, zlib.compress(rows))
    flipped = bytearray(data)
    flipped[200] ^= 1
    others = [png(mask, 8, zlib.compress(bad)) for bad in (rows[:-9], b"\5" + rows[1:])]
    for bad in (data[: len(data) // 2], flipped, *others):
        with pytest.raises(bf.FormatError, match="the PNG is"):
            decoded(bad)


@pytest.mark.parametrize("mode", ["index", "gray"])
def test_a_garbled_stream_under_right_chunk_checksums_is_refused(mode):
    mask, rng = shapes(8), np.random.default_rng(0)
    stream = zlib.compress(filtered(mask, 8, [4, 1]))
    for place in [-1, -4, *rng.integers(60, size=50), *rng.integers(len(stream), size=100)]:
        garbled = bytearray(stream)
        garbled[place] ^= 1 << rng.integers(8)
        try:
            pixels = decoded(png(mask, 8, bytes(garbled)), mode)
        except bf.FormatError:
            continue
        assert place >= 0 and np.array_equal(pixels.squeeze(), mask)  # a bit that nothing reads
