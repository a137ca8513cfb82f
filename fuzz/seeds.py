"""Write the fuzzers' first inputs: python fuzz/seeds.py FOLDER"""

import gzip
import sys
import tarfile
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pyarrow as pa
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import images, records, webp_files

CHOICES = 32  # as in fuzz.h
rng = np.random.default_rng(0)


def recorded(*patterns):
    return [path.read_bytes() for p in patterns for path in sorted(records.RECORDED.glob(p))]


def jpeg():
    yield from (images.random_jpeg(rng, seed, largest=64) for seed in range(60))
    for subsampling in range(3):  # long enough for several lanes
        yield images.encode(images.noise(64, 72), quality=85, subsampling=subsampling)
    for seed in range(12):
        photo = Image.fromarray(images.scenery(17 + seed, 40, seed))
        options = {"subsampling": seed % 3, "restart_marker_blocks": seed // 8}
        yield images.encode(
            photo.convert(("RGB", "L", "CMYK", "RGB")[seed % 4]), progressive=True, **options
        )
    yield images.encode(images.noise(64, 136), quality=87, subsampling=2)  # and for wide lanes
    exif = Image.Exif()
    exif[0x0112] = 6
    yield images.encode(images.scenery(20, 30), exif=exif)


def png():
    photo = Image.fromarray(images.scenery(9, 13))
    for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        yield images.encode(photo.convert(mode), "PNG")
    yield images.encode(photo.convert("P"), "PNG", transparency=1)
    yield images.encode(images.noise(9, 13, 1, dtype=np.uint16)[..., 0], "PNG")
    for bits in (1, 2, 4, 8):
        mask = Image.new("P", (251, 300))
        mask.putpalette([0, 0, 0, 255, 0, 0])
        mask.paste(1, (30, 40, 100, 120))
        yield images.encode(mask, "PNG", bits=bits)
        yield images.encode(mask.convert("L"), "PNG")


def webp():
    for seed in range(40):
        yield webp_files.random_stream(np.random.default_rng(seed), largest=40)
        photo = (images.scenery, images.noise)[seed % 2](*rng.integers(1, 70, 2), seed=seed)
        extras = {"exif": b"MM\0*\0\0\0\x08", "xmp": b"tiff:Orientation>6"} if seed < 4 else {}
        yield images.encode(photo, "WEBP", quality=int(rng.integers(101)), **extras)


def deflate():
    runs = np.repeat(rng.integers(0, 4, 60, np.uint8), rng.integers(1, 300, 60)).tobytes()
    for level in (0, 1, 9):
        yield from (zlib.compress(data, level) for data in (b"", b"abc" * 99, runs[:3000]))
    for skew in (0.02, 0.3):  # short and long codes
        yield zlib.compress(rng.geometric(skew, 3000).astype(np.uint8).tobytes() * 2)
    for spread in (20, 70):  # nearly all literals, which are read in lanes
        noise = rng.normal(0, spread, 6000).astype(np.int64).astype(np.uint8).tobytes()
        yield zlib.compress(noise + noise[:40] + noise[::-9])


def inflate():
    yield from recorded("framing/*zip*", "framing/*zlib*")
    # Several restart points, with matches that reach back across them.
    packer, text = zlib.compressobj(), rng.bytes(700) * 50
    blocks = [packer.compress(text) + packer.flush(zlib.Z_PARTIAL_FLUSH) for _ in range(5)]
    yield b"".join(blocks) + packer.flush()


def lzw():
    for data in (bytes(3000), rng.bytes(5000), rng.integers(0, 5, 20_000, np.uint8).tobytes()):
        yield imagecodecs.lzw_encode(data)


def snappy():
    texts = [b"abc" * 99, rng.bytes(3000), rng.bytes(700) * 100, bytes(70_000)]
    for text in [*texts, b"".join(rng.bytes(40) * 30 for _ in range(9))]:
        length = -(-len(text).bit_length() // 7)  # the bytes that state the size
        yield pa.compress(text, "snappy", asbytes=True)[length:]


def example():
    for data in recorded("edge_cases.tfrecord", "sequence.tfrecord", "detection.tfrecord"):
        yield from records.payloads_of(data)


def tfrecord():
    return recorded("framing/*")


def recordio():
    return recorded("recordio/*.rec")


def tar():
    for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        members = {"./a.txt": b"hello", "é/" * 40 + "b.cls": b"7", "c.bin": b""}
        data = records.tar_bytes(members, format)[:4608]
        yield from (data, gzip.compress(data, mtime=0))


if __name__ == "__main__":
    for source in Path(__file__).parent.glob("*.cpp"):
        for number, data in enumerate(globals()[source.stem]()):
            path = Path(sys.argv[1], source.stem, f"seed-{number}")
            records.put(path, data + rng.bytes(CHOICES))
