"""Every format gives the right colours, by its content and not its name."""

import sys

import cv2
import numpy as np
import pytest
from PIL import Image
from support.images import (
    decoded,
    distance,
    encode,
    noise,
    npy,
    on_white,
    pillow,
    psnr,
    scenery,
    tiff,
)

import batchfeed as bf


def test_every_odd_image_has_the_colours_that_opencv_sees(data):
    paths = sorted(data.glob("odd_images/*/*"))
    assert len(paths) == 37
    loader = bf.Loader(bf.sources.Images(paths, exif=True), keys=("image",))
    for path, ((image,),) in zip(paths, loader, strict=True):
        content = path.read_bytes()
        expected = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
        if path.name == "i_trns.png":  # 16 bits, with a transparent level
            levels = np.asarray(Image.open(path))
            expected[levels == Image.open(path).info["transparency"]] = 255
        elif Image.open(path).has_transparency_data:
            expected = on_white(pillow(path, "RGBA"))
        # OpenCV rounds inks differently.
        assert distance(image, expected) <= (2 if "cmyk" in path.name else 1), path
        assert np.array_equal(decoded(content, "rgb:16"), image)
        assert (
            distance(decoded(content, "gray:16")[..., 0], Image.fromarray(image).convert("L")) == 0
        )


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
    shown = on_white(image.convert("RGBA"))
    assert np.array_equal(decoded(data), shown)
    assert np.array_equal(decoded(data, "gray")[..., 0], Image.fromarray(shown).convert("L"))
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
    assert np.array_equal(decoded(data), on_white(pillow(data, "RGBA")))
    assert np.array_equal(decoded(data, "index"), image)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bit_png(channels):
    pixels = noise(7, 10, channels, dtype=np.uint16)
    data = bytes(pytest.importorskip("imagecodecs").png_encode(pixels))
    assert np.array_equal(decoded(data, "unchanged"), pixels)
    high = Image.fromarray((pixels >> 8).astype(np.uint8).squeeze())
    assert np.array_equal(decoded(data), on_white(high.convert("RGBA")))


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


def test_heic_photos_among_jpegs_are_read(tmp_path, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    pixels = scenery(40, 64)
    (tmp_path / "a.jpg").write_bytes(encode(pixels))
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(tmp_path / "b.HEIC", quality=95)
    source = bf.sources.Images(tmp_path)
    assert source.sizes.tolist() == [[40, 64]] * 2
    assert psnr(source[1]["image"], pixels) > 28

    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(bf.SampleError, match=r"b\.HEIC.*batchfeed\[heif\]"):
        list(bf.Loader(source, on_error="replace"))


def test_deep_inks_are_not_taken_for_colours():
    data = tiff(noise(4, 4, 4, dtype=np.uint16), photometric="separated")
    with pytest.raises(bf.FormatError, match=r"SEPARATED.*mode='unchanged'"):
        np.asarray(bf.Encoded(data))


@pytest.mark.parametrize("data", [b"P5 # classes\n3 1\n20\n\0\7\24", b"P2 3 1 20\n0 7 # a\n20"])
def test_a_pgm_mask_keeps_its_class_numbers(data):
    assert decoded(data, "index").tolist() == [[0, 7, 20]]
    assert np.array_equal(decoded(data), pillow(data))
