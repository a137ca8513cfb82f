"""The core's own JPEG decoder, on the streams that are hard for it. Pillow is the judge."""

import io

import numpy as np
import pytest
from PIL import Image
from support.images import encode, noise, pillow, scenery, window_of

import batchfeed as bf
from batchfeed import ops


def segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2, "big") + body


def handmade(blocks, components=1, width=None):
    """A row of blocks, each a list of (symbol, value bits) or of raw bits.

    All components share their codes: 4 bits for a DC symbol, and for an AC symbol 8 or, from 0x80
    on, 16. No code begins with twelve ones.
    """
    bits = ""
    for block in blocks:
        for i, part in enumerate(block):
            if isinstance(part, str):
                bits += part
            else:
                symbol, value = part
                long = f"{0x8000 + symbol - 0x80:016b}"
                bits += (
                    f"{symbol:04b}" if i == 0 else f"{symbol:08b}" if symbol < 0x80 else long
                ) + value
    bits += "1" * (-len(bits) % 8)
    data = int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0")
    width = width or 8 * len(blocks) // components
    names = range(1, components + 1)
    return b"".join(
        [
            b"\xff\xd8",
            segment(0xDB, b"\0" + b"\3" * 64),
            segment(
                0xC0,
                b"\x08\0\x08"
                + width.to_bytes(2, "big")
                + bytes([components])
                + b"".join(bytes([n, 0x11, 0]) for n in names),
            ),
            segment(0xC4, bytes([0, 0, 0, 0, 12, *[0] * 12, *range(12)])),
            segment(0xC4, bytes([0x10, *[0] * 7, 128, *[0] * 7, 128, *range(256)])),
            segment(
                0xDA, bytes([components]) + b"".join(bytes([n, 0]) for n in names) + b"\0\x3f\0"
            ),
            data,
            b"\xff\xd9",
        ]
    )


def random_block(rng):
    """Runs of any length, so that some reach the block's end and some pass it."""

    def value(size):
        return f"{int(rng.random() * 2**size):0{size}b}" if size else ""

    block, place = [(2, value(2))], 1
    while place < 64:
        zeros, size = (0, 0, 0, 1, 2, 7, 15)[rng.integers(7)], int(rng.integers(1, 5))
        if rng.random() < 0.03:
            return [*block, (0, "")]
        size *= zeros < 15 or rng.random() < 0.5
        block.append((16 * zeros + size, value(size)))
        place += zeros + 1
    return block


@pytest.mark.parametrize("components", [1, 3])
def test_long_codes_runs_past_the_end_and_codes_that_all_components_share(components):
    rng = np.random.default_rng(components)
    data = handmade([random_block(rng) for _ in range(600)], components)
    assert np.array_equal(bf.Encoded(data), pillow(data))


@pytest.mark.parametrize("components", [1, 4])  # the general decoder takes the second
@pytest.mark.parametrize("place", [0, 70, 210, 399])
def test_a_bad_code_is_an_error_wherever_it_lies(components, place):
    rng = np.random.default_rng(place)
    blocks = [random_block(rng) for _ in range(400)]
    blocks[place] = [(0, ""), "1" * 17]
    with pytest.raises(bf.FormatError, match="bad Huffman code"):
        np.asarray(bf.Encoded(handmade(blocks, components)))


def test_what_follows_the_last_block_is_ignored():
    rng = np.random.default_rng(0)
    blocks = [random_block(rng) for _ in range(300)]
    padded = handmade([*blocks, ["1" * 9000]], width=2400)
    assert np.array_equal(bf.Encoded(padded), pillow(handmade(blocks)))


@pytest.mark.parametrize("restarts", [0, 1, 7, 60, 1500])
@pytest.mark.parametrize("subsampling", [0, 2])
def test_large_files_with_flat_and_busy_parts(restarts, subsampling):
    """Lanes fall into step quickly in grain, and may never do so in a flat area."""
    pixels = scenery(700, 900)
    pixels[100:420], pixels[500:] = 200, noise(200, 900)
    data = encode(pixels, quality=97, subsampling=subsampling, restart_marker_blocks=restarts)
    whole = pillow(data)
    assert np.array_equal(bf.Encoded(data), whole)
    for top, left in (90, 301), (415, 16), (649, 849):
        part = bf.apply([window_of(top, left, 51, 51)], bf.Encoded(data))
        assert np.array_equal(part, whole[top : top + 51, left : left + 51])


def halved_down(height, width):
    """A 4:4:0 file, which Pillow cannot write: a 4:2:2 one with its sides exchanged."""
    data = encode(scenery(width, height), subsampling=1)
    at = data.index(b"\xff\xc0") + 5
    sides = data[at + 2 : at + 4] + data[at : at + 2]
    return data[:at] + sides + data[at + 4 : at + 6] + b"\x12" + data[at + 7 :]


@pytest.mark.parametrize("factor", [1, 2, 4, 8])
@pytest.mark.parametrize("sampling", ["4:4:4", "4:2:2", "4:2:0", "4:4:0"])
def test_each_sampling_at_each_scale(sampling, factor):
    for height, width in (1, 1), (3, 2), (2, 3), (19, 37):
        sides = 2 * factor * height, 2 * factor * width
        data = (
            halved_down(*sides)
            if sampling == "4:4:0"
            else encode(noise(*sides), subsampling=sampling)
        )
        draft = Image.open(io.BytesIO(data))
        draft.draft("RGB", (2 * width, 2 * height))
        shrink = [ops.Resize((height, width))]
        assert np.array_equal(
            bf.apply(shrink, bf.Encoded(data)), bf.apply(shrink, np.asarray(draft))
        )
