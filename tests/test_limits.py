"""Each limit of docs/limits.md refuses its file by name, in a process that has little memory."""

import gzip
import io
import os
import pickle
import re
import struct
import sys
import tarfile
import zipfile
import zlib

import h5py
import numpy as np
import pytest
from support import records, small
from support.annotations import coco_content, picture, voc_tree, voc_xml, write
from support.confined import confined
from support.images import encode, scenery

MEMORY = 400 << 20
SIDE = 60_000
PIXELS = rf"{SIDE}x{SIDE} pixels, over the limit of 134217728 \(max_pixels\)"
UNPACKED = r"over the limit of 1073741824 bytes \(BATCHFEED_MAX_UNPACKED\)"
RECORD = r"at byte \d+ of bad.*over the limit of 1073741824 bytes \(BATCHFEED_MAX_RECORD\)"
NESTING = "nested too deeply"
EXTRACTED = r"over the limit of 4398046511104 bytes \(BATCHFEED_MAX_EXTRACTED\)"
LARGE = 1028 << 20  # a little more than the limits on bytes
DEEP = 1_000_000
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


def gzipped(before, after=b""):
    """With LARGE zeros in between."""
    zeros = gzip.compress(bytes(4 << 20)) * (LARGE // (4 << 20))
    return gzip.compress(before) + zeros + gzip.compress(after)


def tar_header(name, size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def gzipped_record(folder):
    content = gzipped(records.header(LARGE), bytes(4) + records.framed([b"good"]))
    return f"bf.sources.TFRecord('{write(folder / 'bad.gz', content)}', 'raw')[0]"


def with_holes(path, *parts):
    """Each part is bytes, or a number of zeros that take no room on the disk."""
    with path.open("wb") as file:
        for part in parts:
            file.seek(part, os.SEEK_CUR) if isinstance(part, int) else file.write(part)
        file.truncate()
    return path


def large_tar_sample(folder):
    halves = [part for e in "ab" for part in (tar_header(f"0.{e}", LARGE // 2), LARGE // 2)]
    return f"bf.sources.Tar('{with_holes(folder / 'bad.tar', *halves, 1024)}')[0]"


def large_recordio(folder):
    size = LARGE // 4
    heads = [records.MAGIC + struct.pack("<I", flag << 29 | size) for flag in (1, 2, 2, 3)]
    path = with_holes(folder / "bad.rec", *(part for head in heads for part in (head, size)))
    return f"bf.sources.RecordIO('{path}')[0]"


def tar_claiming(size, kind):
    def make(folder):
        member = tarfile.TarInfo("b.jpg")
        member.size, member.type = size, kind
        good = tarfile.TarInfo("a.cls")
        good.size = 1
        content = good.tobuf() + b"1".ljust(512, b"\0") + member.tobuf() + bytes(1024)
        return f"list(bf.sources.Tar('{write(folder / 'bad.tar', content)}'))"

    return make


def gzipped_digits(folder):
    images, _ = small.write_mnist(folder, *small.digits(2))
    images.write_bytes(gzipped(b""))
    return f"bf.sources.MNIST('{folder}')"


def zip_claiming(name, content, size):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
        archive.filelist[0].file_size = size or len(content)
    return stream.getvalue()


def file_for(call, name, content):
    return lambda folder: f"{call}('{write(folder / name, content())}')"


def zipped_drawings():
    return zip_claiming("images_background/Greek/character01/0001_01.png", b"x", LARGE)


def matlab(variable):
    return b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM" + variable


def matlab_head(kind, sides, rest):
    """The start of an array without a name, of which `rest` bytes follow."""
    return struct.pack("<12I", 14, 40 + rest, 6, 8, kind, 0, 5, 8, *sides, 1, 0)


def compressed_matlab():
    packed = zlib.compress(matlab_head(9, (1, LARGE), LARGE))
    return matlab(struct.pack("<II", 15, len(packed)) + packed)


def deep_matlab():
    return matlab(b"".join(matlab_head(1, (1, 1), 48 * n) for n in reversed(range(50_000))))


def empty_hdf5():
    with h5py.File(stream := io.BytesIO(), "w") as file:
        file.create_dataset("train/data", (LARGE // 1024, 256), "f4", compression="gzip")
        file["train/target"] = [1]
    return stream.getvalue()


def repeating_pickle():
    value = [0.5]
    for _ in range(10):
        value = [value] * 10
    return pickle.dumps([(value, [1])] * 2)


def fetched(content):
    def make(folder):
        fetch = "__import__('batchfeed.storage.archives').storage.archives.fetch"
        return f"{fetch}('{write(folder / f'{folder.name}.tgz', content())}', '{folder}/out')"

    return make


def deep_member(folder):
    path = write(folder / "bad.tar", records.tar_bytes({"0.json": b"[" * DEEP}))
    return f"bf.sources.Tar('{path}')[0]"


def deep_description():
    note = tarfile.TarInfo.create_pax_global_header({"comment": '{"batchfeed":' + "[" * DEEP})
    return note + records.tar_bytes({"0.cls": b"1"})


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
ALIASES = "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 10}]\n" for i in range(10))
CHAIN = "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(2000))
OMNIGLOT, USPS, BUFFER = "bf.sources.Omniglot", "bf.sources.USPS", "bf.replay.Buffer.load"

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
    "gzipped_record": (gzipped_record, RECORD),
    "tar_sample": (large_tar_sample, RECORD),
    "recordio_record": (large_recordio, RECORD),
    "gzip_bytes": (gzipped_digits, UNPACKED),
    "zip_bytes": (file_for(OMNIGLOT, "images_background.zip", zipped_drawings), UNPACKED),
    "matlab_bytes": (file_for(OMNIGLOT, "chardata.mat", compressed_matlab), UNPACKED),
    "matlab_cells": (
        file_for(OMNIGLOT, "chardata.mat", lambda: matlab(matlab_head(1, (SIDE, SIDE), 0))),
        UNPACKED,
    ),
    "hdf5_bytes": (file_for(USPS, "usps.h5", empty_hdf5), UNPACKED),
    "pickle_repeats": (file_for(USPS, "usps.pkl", repeating_pickle), UNPACKED),
    "pickle_claims": (
        file_for(USPS, "usps.pkl", lambda: b"\x80\5]r\xff\xff\xff\x7f\x96" + b"\1" * 5 + bytes(3)),
        "more objects than it can hold",
    ),
    "npz_bytes": (file_for(BUFFER, "a.npz", lambda: zip_claiming("a.npy", b"x", LARGE)), UNPACKED),
    "npz_shape": (
        file_for(BUFFER, "a.npz", lambda: zip_claiming("kind.npy", many_bands(), None)),
        "too short for the shape",
    ),
    "yaml_aliases": (yolo(ALIASES + "names: *a10"), "names must be a list"),
    "fetch_bytes": (fetched(lambda: gzip.compress(tar_header("a", 5 << 40))), EXTRACTED),
    "fetch_header": (fetched(lambda: gzipped(tar_header("a", LARGE, b"x"))), "no archive"),
    "json_depth": (coco('{"info": ' + "[" * DEEP), NESTING),
    "tfds_depth": (deep_tfds, NESTING),
    "member_depth": (deep_member, NESTING),
    "description_depth": (file_for("bf.sources.Tar", "bad.tar", deep_description), NESTING),
    "yaml_depth": (yolo("names:\n" + "- " * DEEP + "a"), NESTING),
    "yaml_flow_depth": (yolo("names: " + "[" * DEEP), NESTING),
    "yaml_alias_depth": (yolo(CHAIN + "names: *a2000"), "names must be a list"),
    "yaml_cycle": (yolo("names: &a [*a]"), "recursive"),
    "xml_depth": (voc("<a>" * DEEP), "depth in document: 256"),
    "matlab_depth": (file_for(OMNIGLOT, "chardata.mat", deep_matlab), "lacks the variable"),
    "pickle_depth": (
        file_for(USPS, "usps.pkl", lambda: b"\x80\2)" + b"\x85" * DEEP + b"."),
        NESTING,
    ),
    "pickle_cycle": (file_for(USPS, "usps.pkl", lambda: b"\x80\2]2a."), NESTING),
    "pickle_key_depth": (
        file_for(USPS, "usps.pkl", lambda: b"\x80\2})" + b"\x85" * DEEP + b"Ns."),
        "holds a dict",
    ),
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
    return confined("RLIMIT_AS", MEMORY, expressions, root)


@pytest.mark.parametrize("name", CASES)
def test_a_file_over_a_limit_is_refused_without_taking_the_memory(outcomes, name):
    assert outcomes["the cap binds"][0] == "MemoryError"
    kind, message = outcomes[name]
    assert kind in ("SampleError", "FormatError"), message
    assert f"/{name}/" in message or message.startswith(f"{name}.tgz")
    assert re.search(CASES[name][1], message)
