"""Each limit of docs/limits.md refuses its file by name, in a process that has little memory."""

import bz2
import gzip
import io
import os
import re
import struct
import sys
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from support import records, small
from support.annotations import coco_content, picture, voc_tree, voc_xml, write
from support.confined import confined
from support.images import encode, scenery

import batchfeed as bf

MEMORY = 400 << 20
SIDE = 60_000
PIXELS = rf"{SIDE}x{SIDE} pixels, over the limit of 134217728 \(max_pixels\)"
UNPACKED = r"over the limit of 10000000 bytes \(BATCHFEED_MAX_UNPACKED\)"
SMALL = scenery(16, 16)


def image(name, content):
    def make(folder):
        write(folder / name, content())
        return f"first(bf.sources.Images('{folder}/*'))"

    return make


def huge_jpeg():
    data = bytearray(encode(SMALL))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, SIDE, SIDE)
    return bytes(data)


def huge_png():
    data = bytearray(encode(SMALL, "PNG"))
    struct.pack_into(">II", data, 16, SIDE, SIDE)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return bytes(data)


def huge_bmp():
    data = bytearray(encode(SMALL, "BMP"))
    struct.pack_into("<ii", data, 18, SIDE, SIDE)
    return bytes(data)


def many_bands():
    stream, header = io.BytesIO(), {"descr": "<f4", "fortran_order": False}
    np.lib.format.write_array_header_1_0(stream, {**header, "shape": (1000, 1000, 1000)})
    return stream.getvalue()


def many_scans():
    data = encode(SMALL, progressive=True)
    first = data.index(b"\xff\xda")
    second = data.index(b"\xff\xc4", first)
    scan = bytearray(data[first:second])
    scan[1 + scan[3]] = 0  # a scan that holds all bits of its coefficients may be repeated
    return data[:first] + scan * 300 + b"\xff\xd9"


def sparse(path, start):
    """4 GiB that take no room on the disk."""
    os.truncate(write(path, start), 4 << 30)
    return path


def large_file(folder):
    return f"first(bf.sources.Images('{sparse(folder / 'bad.jpg', encode(SMALL))}'))"


def long_record(folder):
    good = records.framed([b"good"])
    path = write(folder / "bad.tfrecord", good + records.header(3 << 30) + good)
    return f"bf.sources.TFRecord('{path}', 'raw')[1]"


def tar_claiming(size, kind):
    def make(folder):
        member = tarfile.TarInfo("b.jpg")
        member.size, member.type = size, kind
        good = tarfile.TarInfo("a.cls")
        good.size = 1
        content = good.tobuf() + b"1".ljust(512, b"\0") + member.tobuf() + bytes(1024)
        return f"list(bf.sources.Tar('{write(folder / 'bad.tar', content)}'))"

    return make


def packed(compress, copies):
    def make(folder):
        images, _ = small.write_mnist(folder, *small.digits(2))
        images.write_bytes(compress(bytes(4 << 20)) * copies)
        return f"bf.sources.MNIST('{folder}')"

    return make


def zipped(folder):
    with zipfile.ZipFile(folder / "images_background.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("images_background/Greek/character01/0001_01.png", bytes(11_000_000))
    return f"bf.sources.Omniglot('{folder}')"


def coco(content):
    def make(folder):
        picture(folder / "1.jpg")
        return f"bf.sources.COCO('{write(folder / 'bad.json', content)}', '{folder}')"

    return make


def voc(xml):
    return lambda folder: f"bf.sources.VOC('{voc_tree(folder, {'bad': xml}, train='bad')}')"


def yolo(names, label="0 0.5 0.5 0.2 0.2"):
    def make(folder):
        write(folder / "data.yaml", f"train: images/train\nval: images/train\n{names}")
        write(folder / "labels/train/a.txt", label)
        picture(folder / "images/train/a.jpg")
        return f"bf.sources.YOLO('{folder}', 'train')"

    return make


def deep_tfds(folder):
    for name in ("dataset_info.json", "features.json"):
        write(folder / name, "[" * 100_000)
    return f"bf.sources.TFDS('{folder}', 'train')"


ENTITIES = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))

# How to write the file and read it, and what the error must say.
CASES = {
    "jpeg_pixels": (image("bad.jpg", huge_jpeg), PIXELS),
    "png_pixels": (image("bad.png", huge_png), PIXELS),
    "bmp_pixels": (image("bad.bmp", huge_bmp), "MAX_IMAGE_PIXELS"),
    "decoded_bytes": (image("bad.npy", many_bands), "over the limit of 2147483648 bytes"),
    "file_bytes": (large_file, "4294967296 bytes, over the limit of 2147483648"),
    "jpeg_scans": (image("bad.jpg", many_scans), "over 256 scans"),
    "tfrecord_bytes": (long_record, "claims"),
    "tar_member_bytes": (tar_claiming(3 << 30, tarfile.REGTYPE), "too large"),
    "tar_header_bytes": (tar_claiming(1 << 30, tarfile.XHDTYPE), "size is false"),
    "gzip_bytes": (packed(gzip.compress, 500), UNPACKED),
    "bzip2_bytes": (packed(bz2.compress, 500), UNPACKED),
    "zip_bytes": (zipped, UNPACKED),
    "json_depth": (coco('{"info": ' + "[" * 100_000), "nested too deeply"),
    "tfds_depth": (deep_tfds, "JSON"),
    "yaml_depth": (yolo("names:\n" + "- " * 2000 + "a"), "data.yaml"),
    "xml_entities": (voc(f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><a>&e10;</a>'), "entity"),
    "stated_side": (voc(voc_xml(height=1 << 20)), "height"),
    "polygon": (coco(coco_content({"segmentation": [[0, 0, 1e9, 0, 5, 5]]})), "262144 pixels"),
    "class_count": (yolo("nc: 4000000000"), "nc"),
    "class_number": (yolo("nc: 2", "4000000000 0.5 0.5 0.2 0.2"), "the class"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a limit on the address space")
    root, expressions = tmp_path_factory.mktemp("limits"), {}
    for name, (make, _) in CASES.items():
        (root / name).mkdir()
        expressions[name] = make(root / name)
    expressions["the cap binds"] = f"len(bytearray({MEMORY}))"
    return confined("RLIMIT_AS", MEMORY, expressions, root, BATCHFEED_MAX_UNPACKED="10000000")


@pytest.mark.parametrize("name", CASES)
def test_a_file_over_a_limit_is_refused_without_taking_the_memory(outcomes, name):
    assert outcomes["the cap binds"][0] == "MemoryError"
    kind, message = outcomes[name]
    assert kind in ("SampleError", "FormatError"), message
    assert f"/{name}/" in message
    assert re.search(CASES[name][1], message)


def test_the_limit_on_unpacked_bytes_is_adjustable(tmp_path, monkeypatch):
    small.write_mnist(tmp_path, *small.digits(2))
    size = 16 + 2 * 28 * 28
    monkeypatch.setenv("BATCHFEED_MAX_UNPACKED", str(size))
    assert len(bf.sources.MNIST(tmp_path)) == 2
    monkeypatch.setenv("BATCHFEED_MAX_UNPACKED", str(size - 1))
    with pytest.raises(bf.FormatError, match=f"over the limit of {size - 1} bytes"):
        bf.sources.MNIST(tmp_path)
    monkeypatch.setenv("BATCHFEED_MAX_UNPACKED", "lots")
    with pytest.raises(ValueError, match="must be a number of bytes, not 'lots'"):
        bf.sources.MNIST(tmp_path)
