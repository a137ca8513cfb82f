"""Generated pictures and files."""

import io
import zlib

import numpy as np
from PIL import Image, ImageFile

import batchfeed as bf
from batchfeed.codecs import foreign
from batchfeed.ops.base import Geometric

ImageFile.MAXBLOCK = 1 << 20  # Pillow underestimates optimised JPEGs of noise


def noise(height, width, channels=3, seed=0, dtype=np.uint8):
    """The hardest input for a resampler."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.random((height, width, channels)).astype(dtype)
    return rng.integers(0, np.iinfo(dtype).max, (height, width, channels), dtype, endpoint=True)


def scenery(height, width, seed=0):
    """Smooth colours with some grain, as in a photo."""
    coarse = Image.fromarray(noise(height // 12 + 2, width // 12 + 2, seed=seed))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC), int)
    return (smooth + noise(height, width, 1, seed + 1) // 16 - 8).clip(0, 255).astype(np.uint8)


def encode(pixels, format="JPEG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def pillow(source, mode="RGB"):
    """Pillow's decode of a path or of bytes."""
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
        return np.array(image.convert(mode))


def tiff(pixels, **options):
    import tifffile

    stream = io.BytesIO()
    tifffile.imwrite(stream, pixels, **options)
    return stream.getvalue()


def npy(pixels):
    stream = io.BytesIO()
    np.save(stream, pixels)
    return stream.getvalue()


def with_chunk(png, kind, body, before=b"IDAT"):
    """A PNG with one more chunk."""
    chunk = len(body).to_bytes(4, "big") + kind + body + zlib.crc32(kind + body).to_bytes(4, "big")
    place = png.index(before) - 4
    return png[:place] + chunk + png[place:]


def on_white(rgba):
    """Pillow's way of laying a picture over white."""
    image = Image.fromarray(np.asarray(rgba))
    paper = Image.new("RGB", image.size, "white")
    paper.paste(image, mask=image)
    return np.array(paper)


def decoded(data, mode="rgb", **options):
    """Our decode. Also checks that Pillow and the other decoders in Python agree."""
    image = bf.Encoded(data, mode, **options)
    pixels = np.asarray(image)
    assert foreign.size_of(image.data, image.decoding) == pixels.shape[:2]
    is_deep_png = data[1:4] == b"PNG" and data[24] == 16
    if is_deep_png and (b"sBIT" in data or b"tRNS" in data) and mode.startswith(("rgb", "gray")):
        return pixels  # only the core reads those chunks
    fallback = foreign.decode(image.data, image.decoding).reshape(pixels.shape)
    assert fallback.dtype == pixels.dtype
    assert distance(fallback, pixels) <= (data[:2] == b"\xff\xd8")
    return pixels


def write_folder(root, count, classes=("ant", "bee", "cat")):
    for i in range(count):
        folder = root / classes[i * len(classes) // count]
        folder.mkdir(parents=True, exist_ok=True)
        pixels = scenery(40 + i * 7 % 30, 45 + i * 11 % 40, seed=i)
        (folder / f"{i:03}.jpg").write_bytes(encode(pixels, quality=90, subsampling=i % 3))
    return root


def distance(a, b):
    """The largest difference between two arrays of one shape."""
    a, b = np.asarray(a), np.asarray(b)
    assert a.shape == b.shape
    if a.dtype == b.dtype == np.uint8:  # which is much quicker
        return float((np.maximum(a, b) - np.minimum(a, b)).max(initial=0))
    return np.abs(a.astype(np.float64) - b.astype(np.float64)).max(initial=0)


def psnr(a, b):
    error = np.mean((np.asarray(a, np.float64) - np.asarray(b, np.float64)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-12))


def window_of(top, left, height, width):
    """An op that crops exactly there."""

    class Window(Geometric):
        def plan(self, scene, draws):
            scene.crop((top, left), (height, width))

    return Window()


def random_window(rng, height, width):
    top, left = rng.integers(height), rng.integers(width)
    return top, left, rng.integers(1, height - top + 1), rng.integers(1, width - left + 1)


def check_windows(data, whole, rng, count, before=()):
    """Random windows of a file, after the ops `before`, equal those of `whole`."""
    windows = np.array([random_window(rng, *whole.shape[:2]) for _ in range(count)])
    chain = [*before, window_of(*windows.T)]
    loader = bf.Loader([bf.Encoded(data)] * count, chain, batch_size=count, collate=list, workers=0)
    for (top, left, height, width), part in zip(windows, loader.peek(), strict=True):
        expected = whole[top : top + height, left : left + width]
        assert np.array_equal(part["image"], expected), (top, left, height, width)


def random_jpeg(rng, seed, largest=120):
    height, width = rng.integers(1, largest, 2)
    image = Image.fromarray((noise if seed % 2 else scenery)(height, width, seed=seed))
    options = {
        "quality": int(rng.choice([3, 50, 90, 100])),
        "subsampling": int(rng.integers(3)),
        "optimize": bool(rng.integers(2)),
        "progressive": bool(rng.random() < 0.15),
        "restart_marker_blocks": int(rng.choice([0, 0, 1, 3, 20])),
    }
    return encode(image.convert(str(rng.choice(["RGB", "RGB", "RGB", "L", "CMYK"]))), **options)
