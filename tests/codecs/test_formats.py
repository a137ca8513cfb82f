"""Every format gives the right colours, by its content and not its name."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support.images import distance, encode, noise, pillow, scenery, window_of

import batchfeed as bf
from batchfeed import ops
from batchfeed.codecs import foreign


def decoded(data, mode="rgb", **options):
    """Also checks that the decoders for a build without C libraries agree."""
    image = bf.Encoded(data, mode, **options)
    pixels = np.asarray(image)
    fallback = foreign.decode(image.data, image.decoding).reshape(pixels.shape)
    assert fallback.dtype == pixels.dtype and distance(fallback, pixels) <= (
        data[:2] == b"\xff\xd8"
    )
    assert foreign.size_of(image.data, image.decoding) == pixels.shape[:2]
    return pixels


def test_every_odd_image_has_the_colours_that_opencv_sees(data):
    paths = sorted(data.glob("odd_images/*/*"))
    assert len(paths) == 37
    loader = bf.Loader(bf.sources.Images(paths), keys=("image",))
    for path, ((image,),) in zip(paths, loader, strict=True):
        content = path.read_bytes()
        expected = cv2.imdecode(
            np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
        )
        # OpenCV paints a GIF's transparent pixels, and rounds inks differently.
        expected = pillow(path) if path.name == "transparent.gif" else expected[..., ::-1]
        assert distance(image, expected) <= (2 if "cmyk" in path.name else 1), path
        assert np.array_equal(decoded(content), image)
        assert distance(decoded(content, "gray")[..., 0], Image.fromarray(image).convert("L")) == 0


@pytest.mark.parametrize(
    "name", ["png/monkey16.png", "png/i_trns.png", "other/video-001-gray-16bit.tiff"]
)
def test_real_16_bit_files_stay_whole(data, name):
    path = data / "odd_images" / name
    expected = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))[..., ::-1]
    pixels = decoded(path.read_bytes(), "unchanged")
    assert pixels.dtype == np.uint16 and np.array_equal(pixels, expected)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("bits", [2, 8])
def test_png_modes(mode, bits):
    image = Image.fromarray(noise(9, 13, 4))
    image = image.convert("RGB").quantize(2**bits) if mode == "P" else image.convert(mode)
    data = encode(image, "PNG", **{"bits": bits} if mode == "P" else {})
    assert np.array_equal(decoded(data), image.convert("RGB"))
    assert np.array_equal(decoded(data, "gray")[..., 0], image.convert("RGB").convert("L"))
    assert np.array_equal(
        decoded(data, "unchanged"),
        np.atleast_3d(image.convert({"1": "L", "P": "RGB"}.get(mode, mode))),
    )
    if mode in ("1", "L", "P"):
        assert np.array_equal(decoded(data, "index"), image)


def test_a_transparent_palette_keeps_its_alpha_only_when_unchanged():
    image = Image.fromarray(noise(9, 13)).quantize(8)
    data = encode(image, "PNG", transparency=3)
    assert np.array_equal(decoded(data, "unchanged"), pillow(data, "RGBA"))
    assert np.array_equal(decoded(data), image.convert("RGB"))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_png(channels):
    pixels = noise(7, 10, channels, dtype=np.uint16)
    data = bytes(pytest.importorskip("imagecodecs").png_encode(pixels))
    assert np.array_equal(decoded(data, "unchanged"), pixels)
    assert np.array_equal(
        decoded(data), (pixels >> 8)[..., [0, 1, 2] if channels > 2 else [0, 0, 0]]
    )


def tiff(pixels, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, pixels, **options)
    return stream.getvalue()


def npy(pixels):
    stream = io.BytesIO()
    np.save(stream, pixels)
    return stream.getvalue()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [1, 3, 4, 7])
def test_unchanged_keeps_depth_and_bands(dtype, channels):
    pixels = noise(11, 12, channels, dtype=dtype)
    plain, bands = pixels.squeeze(), {"photometric": "minisblack"}
    files = [
        npy(pixels),
        npy(np.asfortranarray(plain)),
        npy(pixels.astype(pixels.dtype.newbyteorder())),
    ]
    files += [
        tiff(plain, **{"photometric": "rgb"} if channels in (3, 4) else {}),
        tiff(plain, compression="lzw", byteorder=">", **bands),
    ]
    if channels > 1:
        first = np.moveaxis(pixels, 2, 0)
        files += [
            tiff(pixels, planarconfig="contig", **bands),
            tiff(first, planarconfig="separate", **bands),
        ]
        files += [tiff(first, metadata={"axes": "CYX"}, **bands)]
    for number, data in enumerate(files):
        result = np.asarray(bf.Encoded(data, "unchanged"))
        assert result.dtype == dtype and np.array_equal(result, pixels), number


def test_values_without_an_8_bit_form_are_not_clamped():
    assert decoded(npy(np.float32([[0, 0.5, 1]])), "gray").ravel().tolist() == [0, 128, 255]
    for pixels in (np.float32([[0, 700]]), noise(2, 2, 7)):
        with pytest.raises(bf.FormatError, match="mode='unchanged'"):
            np.asarray(bf.Encoded(npy(pixels)))
    with pytest.raises(bf.FormatError, match=r"not \(1,\) of object"):
        np.asarray(bf.Encoded(npy(np.array([print]))))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_come_upright_unless_stored_pixels_are_asked_for(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = scenery(40, 100)
    data, stored = encode(pixels, format, exif=exif), pillow(encode(pixels, format))
    assert np.array_equal(decoded(data, exif=False), stored)
    tagged = Image.fromarray(stored)
    tagged.getexif()[0x0112] = orientation
    upright = np.asarray(ImageOps.exif_transpose(tagged))
    assert np.array_equal(decoded(data), upright)
    chain = [window_of(3, 5, 30, 33), ops.Resize((17, 21))]
    assert np.array_equal(bf.apply(chain, bf.Encoded(data, exif=True)), bf.apply(chain, upright))


def test_real_exif_files(data):
    source = bf.open(data / "odd_images/exif", exif=True)
    for sample, size in zip(source, source.sizes, strict=True):
        expected = np.asarray(ImageOps.exif_transpose(Image.open(sample["key"])))
        assert np.array_equal(sample["image"], expected) and tuple(size) == expected.shape[:2]
