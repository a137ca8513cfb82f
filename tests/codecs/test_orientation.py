"""Pictures come as a viewer shows them, unless a recorded size or the user says otherwise."""

import io
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.images import decoded, encode, pillow, psnr, scenery, window_of, with_chunk

import batchfeed as bf
from batchfeed import _native, ops
from batchfeed.codecs.decoding import Decoding
from batchfeed.codecs.encoded import EncodedColumn
from batchfeed.core.executor import Executor

PIXELS = scenery(40, 100)


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def xmp_of(orientation):
    return f'<x:xmpmeta><rdf:Description tiff:Orientation="{orientation}"/></x:xmpmeta>'.encode()


def turned(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_come_upright_unless_stored_pixels_are_asked_for(format, orientation):
    data, stored = encode(PIXELS, format, exif=exif_of(orientation)), pillow(encode(PIXELS, format))
    assert np.array_equal(decoded(data, exif=False), stored)
    upright = turned(stored, orientation)
    assert np.array_equal(decoded(data), upright)
    chain = [window_of(3, 5, 30, 33), ops.Resize((17, 21))]
    assert np.array_equal(bf.apply(chain, bf.Encoded(data)), bf.apply(chain, upright))


def test_a_turned_tiff_keeps_its_palette():
    image = Image.fromarray(PIXELS).quantize(9)
    data = encode(image, "TIFF", exif=exif_of(6))
    assert np.array_equal(decoded(data), np.rot90(image.convert("RGB"), -1))
    assert np.array_equal(decoded(data, "index"), np.rot90(image, -1))


def other_places():
    png, exif = encode(PIXELS, "PNG"), exif_of(6).tobytes()
    profile = f"\nexif\n{len(exif):8}\n{exif.hex()}\n".encode()
    element = b"<tiff:Orientation>8</tiff:Orientation>"
    return {
        "jpeg xmp": encode(PIXELS, xmp=xmp_of(6)),
        "jpeg xmp element": encode(PIXELS, xmp=element),
        "exif before xmp": encode(PIXELS, xmp=xmp_of(3), exif=exif_of(5)),
        "webp xmp": encode(PIXELS, "WEBP", xmp=xmp_of(7)),
        "png xmp": with_chunk(png, b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp_of(6)),
        "png late exif": with_chunk(png, b"eXIf", exif[6:], before=b"IEND"),
        "png text": with_chunk(png, b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile)),
    }


@pytest.mark.parametrize("place", other_places())
def test_tags_in_other_places_count_as_in_pillow(place, tmp_path):
    data = other_places()[place]
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert expected.shape == (100, 40, 3) and np.array_equal(decoded(data), expected)
    (tmp_path / "a.png").write_bytes(data)
    assert bf.sources.Images(tmp_path, exif=True).sizes.tolist() == [[100, 40]]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_reduced_scale_entry_points_and_the_cache_follow(orientation, cache):
    data = encode(scenery(403, 611), quality=95, exif=exif_of(orientation))
    chain = [window_of(21, 35, 350, 333), ops.Resize((40, 36))]

    def image(**options):
        return next(iter(bf.Loader([bf.Encoded(data)], chain, **options)))["image"][0]

    plain = image()
    assert psnr(plain, bf.apply(chain, turned(pillow(data), orientation))) > 38
    bf.index([bf.Encoded(data)])
    assert np.array_equal(image(), plain) and np.array_equal(image(cache=bf.Cache("9MB")), plain)


@pytest.mark.parametrize("format", ["JPEG", "WEBP"])
def test_a_recorded_size_decides_row_by_row(format):
    data, executor = encode(PIXELS, format, exif=exif_of(6)), Executor()
    recorded = np.array([[40, 100], [100, 40], [0, 0], [7, 7]])
    column = EncodedColumn(_native.Blobs([data] * 4), Decoding()).fitting(recorded, executor)
    assert column.sizes(executor).tolist() == [[40, 100], *[[100, 40]] * 3]
    moved = column.take(np.array([1])).join([column.take(np.array([0]))])
    assert np.array_equal(moved[0], np.rot90(pillow(data), -1))
    assert np.array_equal(moved[1], pillow(data))


def test_real_exif_files(data):
    source = bf.open(data / "odd_images/exif", exif=True)
    for sample, size in zip(source, source.sizes, strict=True):
        expected = np.asarray(ImageOps.exif_transpose(Image.open(sample["key"])))
        assert np.array_equal(sample["image"], expected) and tuple(size) == expected.shape[:2]
