"""Deep pictures keep their levels, and what lies under transparency stays hidden."""

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image
from support.images import decoded, distance, encode, noise, npy, on_white, tiff, with_chunk

import batchfeed as bf
from batchfeed import _native
from batchfeed.codecs.class_table import ClassTable
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn

GREYS = np.arange(256, dtype=np.uint16).reshape(16, 16)


def png(pixels):
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


def pnm(pixels, white=65535):
    head = f"P{3 + pixels.ndim} {pixels.shape[1]} {pixels.shape[0]} {white}\n"
    return head.encode() + pixels.astype(">u2").tobytes()


def jpeg2000(pixels, bits=16):
    return bytes(imagecodecs.jpeg2k_encode(pixels, reversible=True, bitspersample=bits))


def rgb_tiff(pixels, **options):
    return tiff(pixels, photometric="rgb" if pixels.ndim == 3 else "minisblack", **options)


def write(folder, files, extension="png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(files):
        (folder / f"{number:03}.{extension}").write_bytes(data)
    return folder


def greys(source, **options):
    return [image[0, ..., 0] for (image,) in bf.Loader(source, keys=("image",), **options)]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("save", [png, rgb_tiff, pnm, jpeg2000, npy])
@pytest.mark.parametrize("colour", [False, True])
def test_a_set_is_scaled_as_one(tmp_path, bits, save, colour):
    frames = [GREYS // 16, GREYS]
    stored = [np.dstack([frame] * 3) if colour else frame for frame in frames]
    source = bf.sources.Images(write(tmp_path, [save(frame << bits - 8) for frame in stored]))
    assert np.array_equal(greys(source, cache=bf.Cache("1MB")), frames)
    assert np.array_equal(np.asarray(source[0]["image"])[..., 0], frames[0])


def test_a_dark_split_is_scaled_like_its_training_split(tmp_path):
    write(tmp_path / "train/cells", [png(GREYS << 4)])
    write(tmp_path / "val/cells", [png(GREYS // 8 << 4)])
    assert np.array_equal(greys(bf.sources.ImageFolder(tmp_path / "val")), [GREYS // 8])


def test_a_file_that_contradicts_the_sample_is_an_error(tmp_path):
    files = [png(GREYS << 2)] * 200
    files[1] = png(GREYS << 4)
    with pytest.raises(bf.SampleError, match=r"001.png.*reach 4080.*only 10 bits.*mode='rgb:12'"):
        greys(bf.sources.Images(write(tmp_path, files)))
    assert np.array_equal(greys(bf.sources.Images(tmp_path, mode="gray:12"))[1], GREYS)


def test_a_lone_picture_is_not_guessed_at():
    with pytest.raises(bf.FormatError, match=r"reach 2550 at most.*mode='rgb:12'"):
        np.asarray(bf.Encoded(png(GREYS * 10)))
    assert np.array_equal(decoded(png(GREYS * 10), "gray:12")[..., 0], GREYS * 10 // 16)
    assert np.array_equal(decoded(png(GREYS * 10), "gray:16")[..., 0], GREYS * 10 // 256)
    assert np.array_equal(decoded(png(GREYS * 16 + 15))[..., 0], GREYS)  # it saturates at 4095
    assert not decoded(png(GREYS * 0)).any()
    with pytest.raises(ValueError, match="rgb:8"):
        bf.Encoded(b"", "rgb:17")


def test_a_file_that_states_its_depth_needs_no_set():
    dark = GREYS // 32
    stored = dark * 16 + 3
    colour = np.dstack([stored] * 3)
    files = [
        with_chunk(png(stored), b"sBIT", b"\x0c"),
        with_chunk(png(stored << 4), b"sBIT", b"\x0c"),  # scaled up, as the standard has it
        pnm(stored, 4095),
        pnm(colour, 4095),
        jpeg2000(stored, 12),
        jpeg2000(colour, 12),
        rgb_tiff(stored, bitspersample=12),
        rgb_tiff(stored, extratags=[(281, "H", 1, 4095)]),
        rgb_tiff(colour, extratags=[(281, "H", 3, (4095,) * 3)]),
    ]
    for number, data in enumerate(files):
        assert np.array_equal(decoded(data)[..., 1], dark), number
        if number != 1:
            assert np.array_equal(decoded(data, "unchanged")[..., 0], stored), number


def test_ten_bit_avif_keeps_its_levels():
    stored = np.dstack([GREYS * 4 + 1] * 3)
    data = bytes(imagecodecs.avif_encode(stored, level=100, bitspersample=10))
    assert distance(decoded(data)[..., 0], GREYS) <= 1
    assert distance(decoded(data, "unchanged"), stored) <= 1


def test_a_sixteen_bit_colour_mask_keeps_its_numbers():
    assert np.array_equal(decoded(png(np.dstack([GREYS * 3] * 3)), "index"), GREYS * 3)


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF", "JPEG2000"])
def test_pictures_lie_on_white(format):
    rgba = noise(20, 30, 4)
    rgba[:10, :, 3] = 0
    data = encode(rgba, format, lossless=True, exact=True)
    assert np.array_equal(decoded(data), on_white(rgba)) and decoded(data)[:10].min() == 255
    assert np.array_equal(decoded(data, "unchanged"), rgba)


@pytest.mark.parametrize(("mode", "format"), [("L", "PNG"), ("RGB", "PNG"), ("P", "GIF")])
def test_a_transparent_colour_is_hidden(mode, format):
    levels = (GREYS % 4 * 50).astype(np.uint8)
    key = (50, 50, 50) if mode == "RGB" else 50
    data = encode(Image.fromarray(levels).convert(mode), format, transparency=key)
    assert np.array_equal(decoded(data)[..., 0], np.where(levels == 50, 255, levels))


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("bands", [2, 4])
def test_strokes_in_the_alpha_channel_show(ink, bands):
    pixels = np.full((16, 16, bands), ink, np.uint8)
    pixels[..., -1] = GREYS
    for data in (png(pixels), png(pixels * np.uint16(257))):
        assert np.array_equal(decoded(data)[..., 0], GREYS if ink else 255 - GREYS)
    assert np.array_equal(decoded(png(pixels), "binary"), GREYS > 0)


def test_a_tiffs_fourth_band_is_what_the_file_says():
    pixels = np.uint8([[[50, 20, 0, 100], [9, 9, 9, 255]]])
    for extra, first in [("unspecified", [50, 20, 0]), ("assocalpha", [205, 175, 155])]:
        assert decoded(rgb_tiff(pixels, extrasamples=[extra])).tolist() == [[first, [9, 9, 9]]]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("extension", [".png", ".tif"])
def test_a_class_table_renumbers_and_refuses_strays(dtype, extension):
    def classes(levels):
        table = ClassTable(((0, 0), (7, 2), (255, 1)), "which is no class")
        files = _native.Blobs([cv2.imencode(extension, levels)[1].tobytes()])
        return np.asarray(EncodedColumn(files, Decoding("index", table=table))[0])

    levels = np.repeat(np.array([[0, 255, 7]] * 5, dtype), 150, axis=1)
    assert np.array_equal(classes(levels), np.repeat([[0, 1, 2]] * 5, 150, axis=1))
    levels[3, 200] = 9
    with pytest.raises(bf.FormatError, match="holds 9 at row 3, column 200, which is no class"):
        classes(levels)
