"""Windows of files equal the same pixels of their whole decode, or those that were written."""

import io
import warnings
import zipfile

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support.images import encode, noise, scenery
from support.web import website

import batchfeed as bf
from batchfeed.codecs.rasters import base, jpeg, png
from batchfeed.sources import Tiles

PHOTO = scenery(150, 170)
TILED = {"tile": (32, 48)}


def check(path, expected, tolerance=0, **options):
    tiles = Tiles(bf.sources.Images(path, **options), (70, 60), 9)
    rows = [row for batch in bf.Loader(tiles, batch_size=4) for row in zip(*batch.values())]  # noqa: B905
    assert len(rows) == len(tiles) > 6
    for image, _, _, size, (left, top, right, bottom) in rows:
        assert tuple(size) == expected.shape[:2] and image.dtype == expected.dtype
        wanted = np.atleast_3d(expected)[top:bottom, left:right]
        np.testing.assert_allclose(image, wanted, atol=tolerance, rtol=0)


@pytest.mark.parametrize("layout", [TILED, {"rowsperstrip": 28}, {}])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "lzw"},
        {"compression": "lzw", "predictor": True, "bigtiff": True},
        {"compression": "zlib", "predictor": True},
        {"compression": "zstd", "predictor": True},
        {"compression": "packbits"},
        {"compression": "jpeg2000"},
    ],
)
def test_lossless_files_of_tifffile(tmp_path, layout, options):
    tifffile.imwrite(tmp_path / "a.tif", PHOTO, **layout, **options)
    check(tmp_path / "a.tif", PHOTO)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bands", "options"),
    [
        ("u2", 5, {"compression": "lzw", "predictor": True, **TILED}),
        ("i2", 4, {"compression": "zlib", **TILED}),
        ("f4", 2, {"compression": "zlib", "predictor": True, "rowsperstrip": 40}),
        ("u2", 6, {"rowsperstrip": 24}),
    ],
)
def test_bands_keep_their_values(tmp_path, order, planar, dtype, bands, options):
    values = np.random.default_rng(0).normal(9000, 2000, (150, 170, bands)).astype(dtype)
    layout = {"photometric": "minisblack", "planarconfig": "separate" if planar else "contig"}
    stored = np.moveaxis(values, 2, 0) if planar else values
    tifffile.imwrite(tmp_path / "a.tif", stored, byteorder=order, **layout, **options)
    check(tmp_path / "a.tif", values, mode="unchanged")


def test_lzw_with_long_runs_and_full_tables(tmp_path):
    values = noise(400, 500, 1)[..., 0]
    values[:150], values[150:200] = 7, np.arange(500) % 3
    Image.fromarray(values).save(tmp_path / "a.tif", compression="tiff_lzw", strip_size=1 << 20)
    check(tmp_path / "a.tif", values, mode="unchanged")


@pytest.mark.parametrize("layout", [TILED, {"rowsperstrip": 32}])
@pytest.mark.parametrize("kind", ["ycbcr", "rgb", "grey"])
def test_jpeg_segments(tmp_path, layout, kind):
    more = (
        {"compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)}
        if kind == "rgb"
        else {}
    )
    pixels = PHOTO[..., 0] if kind == "grey" else PHOTO
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, compression="jpeg", **layout, **more)
    check(path, tifffile.imread(path), mode="unchanged")


def write_with_gdal(path, values, window=None, size=None, **options):
    rasterio = pytest.importorskip("rasterio")
    height, width = size or values.shape[:2]
    shape = {"height": height, "width": width, "count": values.shape[2], "dtype": values.dtype}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(path, "w", **{"driver": "GTiff", **shape, **options}) as file:
            file.write(np.moveaxis(values, 2, 0), window=window)
        with rasterio.open(path) as file:
            return np.moveaxis(file.read(), 0, 2)


BLOCKS = {"tiled": True, "blockxsize": 48, "blockysize": 32}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compress": "lzw"},
        {"compress": "deflate", "predictor": 2, "interleave": "band", **BLOCKS},
        {"compress": "jpeg", "photometric": "ycbcr", **BLOCKS},
        {"compress": "jpeg", **BLOCKS},
        {"compress": "jpeg", "interleave": "band", "blockysize": 32},
        {"compress": "webp", **BLOCKS},
        {"compress": "lerc", **BLOCKS},
        {"driver": "COG", "blocksize": 128, "overview_count": 1},
    ],
)
def test_files_of_gdal(tmp_path, options):
    expected = write_with_gdal(tmp_path / "a.tif", PHOTO, **options)
    # GDAL's own libjpeg fills in subsampled colours in another way.
    check(tmp_path / "a.tif", expected, 24 if "photometric" in options else 0)


@pytest.mark.parametrize("options", [{"compress": "deflate", "nodata": 9}, {"compress": "jpeg"}])
def test_tiles_that_a_sparse_file_leaves_out(tmp_path, options):
    place = {"window": ((32, 96), (48, 96)), "size": (150, 170), "sparse_ok": True}
    expected = write_with_gdal(tmp_path / "a.tif", PHOTO[:64, :48], **place, **BLOCKS, **options)
    check(tmp_path / "a.tif", expected)


@pytest.mark.parametrize("bits", [1, 2, 4, 12])
def test_values_of_a_few_bits(tmp_path, bits):
    values = (noise(150, 170, 1, dtype=np.uint16) % 2**bits).astype("u2" if bits > 8 else "u1")
    write_with_gdal(path := tmp_path / "a.tif", values, nbits=bits, **BLOCKS)
    for mode in ("rgb", "unchanged"):
        check(path, np.asarray(bf.Encoded(path.read_bytes(), mode)), mode=mode)


@pytest.mark.parametrize("mode", ["rgb", "gray", "unchanged"])
@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (PHOTO[..., 0], {"photometric": "palette", "colormap": noise(3, 256, 1, 1, "u2")[..., 0]}),
        (PHOTO[..., 0], {"photometric": "miniswhite"}),
        (noise(150, 170, 4), {"photometric": "separated"}),
        (noise(150, 170, 4), {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        (noise(150, 170, 4), {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (PHOTO.astype("u2") * 16, {"photometric": "rgb"}),
        (np.moveaxis(PHOTO, 2, 0), {"photometric": "minisblack", "metadata": {"axes": "CYX"}}),
    ],
)
def test_colours_are_those_of_the_whole_decode(tmp_path, pixels, options, mode):
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, **TILED, **options)
    check(path, np.asarray(bf.sources.Images(path, mode=mode)[0]["image"]), mode=mode)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_windows_lie_in_the_upright_picture(tmp_path, orientation):
    tag = [(274, "H", 1, orientation, True)]
    tifffile.imwrite(path := tmp_path / "a.tif", PHOTO, **TILED, extratags=tag)
    check(path, np.asarray(Image.open(path)))
    check(path, PHOTO, exif=False)


def pillow_file(mode, format="PNG", **options):
    image = Image.fromarray(PHOTO)
    image = image.quantize(2 ** options.get("bits", 8)) if mode == "P" else image.convert(mode)
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


TURNED = Image.Exif()
TURNED[274] = 6
LARGE = {
    "rgb.png": pillow_file("RGB"),
    "bits.png": pillow_file("1"),
    "palette.png": pillow_file("P", bits=4, transparency=2),
    "alpha.png": encode(noise(150, 170, 4), "PNG"),
    "deep.png": imagecodecs.png_encode(noise(150, 170, 3, dtype=np.uint16)),
    "rgb.jpg": pillow_file("RGB", "JPEG"),
    "turned.jpg": pillow_file("L", "JPEG", exif=TURNED),
}


@pytest.mark.parametrize("mode", ["rgb:16", "unchanged"])
@pytest.mark.parametrize("name", LARGE)
def test_png_and_jpeg_over_the_limit_are_read_in_bands(tmp_path, monkeypatch, name, mode):
    for module in (png, jpeg):
        monkeypatch.setattr(module, "BAND_BYTES", 6000)
    monkeypatch.setattr(base, "KEPT_BYTES", 20_000)
    (tmp_path / name).write_bytes(LARGE[name])
    check(tmp_path / name, np.asarray(bf.Encoded(LARGE[name], mode)), mode=mode, max_pixels=9000)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.bmp", pillow_file("RGB", "BMP")),
        ("a.jpg", pillow_file("RGB", "JPEG", progressive=True)),
        ("a.png", pillow_file("RGB", exif=TURNED)),
        ("a.tif", pillow_file("RGB", "TIFF", compression="tiff_lzw", strip_size=1 << 20)),
        ("a.tif", pillow_file("YCbCr", "TIFF", compression="tiff_lzw", strip_size=2000)),
    ],
    ids=["bmp", "progressive", "turned png", "one strip", "ycbcr"],
)
def test_what_is_decoded_whole_is_held_to_the_limit(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    check(tmp_path / name, np.asarray(bf.Encoded(data)))
    with pytest.raises(bf.SampleError, match=rf"{name}#0,0.*over the limit of 9000 \(max_pixels"):
        Tiles(bf.sources.Images(tmp_path / name, max_pixels=9000), 64)[0]


@pytest.mark.parametrize("compression", ["lzw", "zlib", "jpeg"])
def test_a_damaged_tile_fails_only_its_windows(tmp_path, compression):
    tifffile.imwrite(path := tmp_path / "a.tif", PHOTO, tile=(64, 64), compression=compression)
    with tifffile.TiffFile(path) as file:
        offsets = file.pages[0].dataoffsets
    data = bytearray(path.read_bytes())
    data[offsets[0] + 200 : offsets[1]] = b"\xff" * (offsets[1] - offsets[0] - 200)
    path.write_bytes(data[: offsets[-1] + 9])
    tiles = Tiles(bf.sources.Images(path), 64)
    assert tiles[1]["image"].shape == (64, 64, 3)
    for index, place in ((0, "0,0"), (8, "106,86")):
        with pytest.raises(bf.SampleError, match=f"a.tif#{place}.*(damaged|truncated)"):
            tiles[index]


def test_a_png_that_ends_early_is_an_error(tmp_path):
    (tmp_path / "a.png").write_bytes(LARGE["rgb.png"][:-900])
    with pytest.raises(bf.SampleError, match=r"a\.png.*truncated"):
        Tiles(bf.sources.Images(tmp_path / "a.png", max_pixels=9000), 64)[0]


@pytest.mark.parametrize("options", [{"tile": (128, 128), "compression": "zlib"}, {}])
def test_only_what_a_window_needs_is_fetched(tmp_path, options):
    pixels, sent = noise(2048, 1024), []
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    with website(tmp_path) as site:
        site.sent = lambda target, body: sent.append(len(body)) or body
        tiles = Tiles(bf.sources.Images(f"{site.url}/a.tif"), 128)
        (images,) = next(
            iter(bf.Loader(bf.sources.Subset(tiles, [75]), keys=["image"], prefetch=0))
        )
    assert (images[0] == pixels[1152:1280, 384:512]).all()
    assert sum(sent) < pixels.nbytes / 8


def test_inside_an_archive(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PHOTO, **TILED, compression="lzw")
    with zipfile.ZipFile(tmp_path / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "a.tif", "a.tif")
    check(tmp_path / "set.zip" / "a.tif", PHOTO)
