"""The core's decoder for lossy WebP. libwebp, through Pillow, is the judge."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.images import check_windows, decoded, encode, noise, pillow, scenery, window_of
from support.webp_files import extension, random_stream, riff

import batchfeed as bf
from batchfeed.codecs.encoded import EncodedColumn

PHOTO = scenery(100, 70)
FILE = encode(PHOTO, "WEBP")
FRAME = (b"VP8 ", FILE[20:])


def is_native(data):
    return EncodedColumn.of(bf.Encoded(data)).native_sizes().all()


def check_file(data, rng, count=6):
    assert is_native(data)
    expected = pillow(data)
    np.testing.assert_array_equal(bf.Encoded(data), expected)
    check_windows(data, expected, rng, count)


def test_any_size_and_quality_gives_libwebps_pixels():
    rng = np.random.default_rng(0)
    sizes = [(1, 1), (1, 40), (2, 2), (33, 1), (16, 16), (17, 15), *rng.integers(1, 130, (30, 2))]
    for seed, size in enumerate(sizes):
        pixels = (scenery, noise)[seed % 3 == 0](*size, seed=seed)
        if seed % 4 == 1:  # flat areas, and edges as steep as can be
            pixels = pixels // 128 * 255
        quality = (0, 20, 50, 75, 90, 98, 100)[seed % 7]
        check_file(encode(pixels, "WEBP", quality=quality, method=seed % 5), rng)


def test_segments_filters_and_partitions_give_libwebps_pixels():
    rng = np.random.default_rng(0)
    for _ in range(60):
        check_file(random_stream(rng), rng, count=3)


def test_a_window_may_end_anywhere_in_a_macroblock():
    data = encode(scenery(64, 96), "WEBP", quality=30)
    expected = pillow(data)
    for end in range(16, 49):
        part = bf.apply([window_of(3, 5, end - 3, end - 5)], bf.Encoded(data))
        np.testing.assert_array_equal(part, expected[3:end, 5:end])


def test_modes():
    np.testing.assert_array_equal(decoded(FILE, "gray")[..., 0], pillow(FILE, "L"))
    np.testing.assert_array_equal(decoded(FILE, "unchanged"), pillow(FILE))
    np.testing.assert_array_equal(decoded(FILE, "binary"), pillow(FILE).any(axis=2))
    with pytest.raises(bf.FormatError, match="70x100 pixels, over the limit of 6999"):
        np.asarray(bf.Encoded(FILE, max_pixels=6999))


def test_metadata_counts_only_if_the_flags_announce_it(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for flags, shape in ((0x28, (70, 100, 3)), (0x20, (100, 70, 3))):
        chunks = [(b"ICCP", b"odd"), FRAME, (b"mine", b"?"), (b"EXIF", exif.tobytes())]
        data = riff(extension(flags, 100, 70), *chunks) + b"after the end"
        (tmp_path / "a.webp").write_bytes(data)
        with Image.open(tmp_path / "a.webp") as image:
            expected = np.asarray(ImageOps.exif_transpose(image))
        assert is_native(data)
        assert expected.shape == shape
        np.testing.assert_array_equal(decoded(data), expected)


def test_other_kinds_are_left_to_pillow():
    for data in (
        encode(PHOTO, "WEBP", lossless=True),
        encode(noise(20, 30, 4), "WEBP"),
        encode(PHOTO, "WEBP", save_all=True, append_images=[Image.fromarray(~PHOTO)]),
    ):
        assert not is_native(data)
        np.testing.assert_array_equal(decoded(data, "unchanged")[..., :3], pillow(data))


@pytest.mark.parametrize(
    "data",
    [
        FILE[:-1],
        FILE[:25],
        riff(extension(0, 100, 70), FRAME)[:-1],
        riff(extension(0, 100, 71), FRAME),
        riff((b"VP8 ", FILE[20:60])),
        riff((b"VP8 ", FILE[20:23] + b"bad" + FILE[26:])),
    ],
    ids=["cut", "cut header", "cut extended", "two sizes", "no tokens", "no start code"],
)
def test_a_broken_container_is_refused_whatever_the_window(data):
    with pytest.raises((bf.FormatError, bf.SampleError), match=r"truncated|not a readable"):
        bf.apply([window_of(0, 0, 4, 4)], bf.Encoded(data))


def test_data_that_runs_out_counts_once_a_window_reaches_it():
    data = riff((b"VP8 ", FILE[20:-100]))
    part = bf.apply([window_of(0, 0, 20, 70)], bf.Encoded(data))
    np.testing.assert_array_equal(part, pillow(FILE)[:20])
    with pytest.raises(OSError, match="failed"):
        pillow(data)
    with pytest.raises(bf.FormatError, match="its data ends before its pixels"):
        np.asarray(bf.Encoded(data))
