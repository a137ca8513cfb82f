"""JPEGs that are long enough for the 32 lanes of AVX-512, where the CPU has it."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support.images import encode, noise, pillow, scenery, window_of

import batchfeed as bf

OUTCOMES = """
import hashlib, pathlib, sys
import batchfeed as bf

for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        pixels = bf.apply([bf.ops.CenterCrop(200)], bf.Encoded(path.read_bytes()))
        print(hashlib.md5(pixels.tobytes()).hexdigest())
    except bf.SampleError as error:
        print(error)
"""


def photo(seed):
    """Scenery with flat rows, whose codes repeat, and noise, whose codes are the longest."""
    pixels = scenery(320, 400, seed).copy()
    pixels[40:120], pixels[150:260, 100:] = 255, noise(110, 300, seed=seed)
    return pixels


@pytest.mark.parametrize("subsampling", [0, 1, 2, "grey"])
@pytest.mark.parametrize(
    "options",
    [
        {"quality": 85},
        {"quality": 100},
        {"quality": 95, "optimize": True},
        {"quality": 90, "restart_marker_blocks": 7},
        {"quality": 90, "restart_marker_rows": 3},
    ],
)
def test_windows_equal_pillows_pixels(subsampling, options):
    if subsampling == "grey":
        data = encode(photo(0)[..., 0], **options)
    else:
        data = encode(photo(subsampling), subsampling=subsampling, **options)
    whole = pillow(data)
    for top, left, height, width in [(0, 0, 320, 400), (45, 131, 200, 190), (300, 390, 20, 10)]:
        part = bf.apply([window_of(top, left, height, width)], bf.Encoded(data))
        assert np.array_equal(part, whole[top : top + height, left : left + width])


def test_damage_has_the_same_outcome_as_in_narrow_lanes(tmp_path):
    rng = np.random.default_rng(0)
    files = [encode(photo(n), quality=90, subsampling=n, optimize=n == 1) for n in range(3)]
    for number in range(90):
        data = files[number % 3]
        at = rng.integers(1000, len(data) - 10)
        ones, flipped = b"\xff\0" * 3, bytes([rng.integers(255)])
        middle = (ones, flipped, b"\xff\xd9")[number // 30]
        (tmp_path / f"{number}.jpg").write_bytes(data[:at] + middle + data[at + 1 :])
    wide, narrow = (
        subprocess.check_output(
            [sys.executable, "-c", OUTCOMES, tmp_path],
            env=os.environ | {"BATCHFEED_SIMD": most},
            text=True,
        )
        for most in ("", "avx2")
    )
    assert wide == narrow
    assert "bad Huffman code" in wide
    assert "ends early" in wide
