"""Cut and corrupt files: named with their offset, and passed over on request."""

import gzip
import random
import re
import struct
import tarfile
from collections import defaultdict

import pytest
from support.images import encode, noise
from support.records import (
    MAGIC,
    RECORDED,
    framed,
    header,
    image_record,
    outcomes,
    put,
    recorded,
    recordio_frame,
    tar_bytes,
)

import batchfeed as bf
from batchfeed.sources import RecordIO, Tar, TFRecord

PAYLOADS = [bytes.fromhex(record["payload"]) for record in recorded("framing.json")["records"]]


@pytest.mark.parametrize(
    ("name", "length", "bad", "offset", "cause"),
    [
        ("cut_in_header", 11, 10, 2237, "cut off"),
        ("cut_after_header", 11, 10, 2237, "cut off"),
        ("cut_in_payload", 11, 10, 2237, "cut off"),
        ("cut_in_footer", 11, 10, 2237, "cut off"),
        ("bad_length_crc", 11, 4, 119, "checksum of its length"),
        ("bad_payload", 11, 4, 119, "checksum of its data"),
        ("gzip_cut", 7, 6, 534, "cut off at byte 560"),
        ("gzip_no_trailer", 12, 11, 2281, "cut off at byte 832"),
    ],
)
def test_tensorflows_damaged_files(name, length, bad, offset, cause):
    path = RECORDED / f"framing/{name}.tfrecord"
    source = TFRecord([path, RECORDED / "framing/plain.tfrecord"], "raw")
    with pytest.raises(bf.SampleError, match=f"at byte {offset} of {name}.tfrecord.*{cause}"):
        list(bf.Loader(source, batch_size=4))

    loader = bf.Loader(source, batch_size=4, on_error="replace")
    rows = [row for batch in loader for row in zip(batch["record"], batch["valid"], strict=True)]
    survivors = [payload for i, payload in enumerate(PAYLOADS[:length]) if i != bad]
    assert [record for record, valid in rows if valid] == survivors + PAYLOADS
    assert [error.key for error in loader.errors] == [f"{path}#{bad}"]


def test_damage_is_logged_each_time_the_set_is_opened(caplog):
    for _ in range(2):
        source = TFRecord(RECORDED / "framing/bad_length_crc.tfrecord", "raw")
    assert caplog.text.count("byte 119") == 2
    assert "the next sound header is at byte 270" in source.damage[0]
    assert [(fault.file, fault.place) for fault in source.faults] == [(source.files[0], "byte 119")]


@pytest.mark.parametrize("kind", [TFRecord, RecordIO, Tar])
def test_a_file_of_another_kind(tmp_path, kind):
    with pytest.raises(bf.FormatError, match=r"notes is not a .* at byte 0"):
        kind(put(tmp_path / "notes", b"some text " * 100))


def test_compression_without_random_access(tmp_path):
    with pytest.raises(bf.FormatError, match=r"a\.tar\.xz.*compressed with xz"):
        Tar(put(tmp_path / "a.tar.xz", b"\xfd7zXZ\0" + bytes(600)))


def test_false_lengths_allocate_nothing(tmp_path):
    good = framed([b"good"])
    for power in (30, 40, 63):
        put(tmp_path / f"{power}.tfrecord", data := good + header(2**power) + good)
        put(tmp_path / f"{power}.gz.tfrecord", gzip.compress(data))
    frame = recordio_frame(b"good")
    put(tmp_path / "a.rec", frame + MAGIC + struct.pack("<I", 2**29 - 1) + frame)
    for source in (
        TFRecord(tmp_path / "*.tfrecord", "raw"),
        RecordIO(tmp_path / "a.rec", task="raw"),
    ):
        # Each was refused while indexing, and so is never read.
        assert len(source.damage) == len(source.files)
        valid = bf.Loader(source, batch_size=99, on_error="replace").peek()["valid"]
        assert valid.tolist() == [True, False, True] * len(source.files)


def test_a_gzipped_tar_with_a_wrong_checksum_does_not_open(tmp_path):
    data = gzip.compress(tar_bytes({"a.cls": b"7", "b.cls": b"1"}), compresslevel=0)
    with pytest.raises(bf.FormatError, match=r"a\.tgz.*corrupt.*copy the file again"):
        Tar(put(tmp_path / "a.tgz", data.replace(b"\x007\0", b"\x008\0")))


def mutated(data, rng):
    """The data with one fault, and the range of it."""
    place = rng.randrange(len(data) // 4, len(data))
    kind = rng.choice(["cut", "flip", "noise", "zeros"])
    count = 1 if kind == "flip" else rng.randrange(1, 40)
    patch = {"flip": bytes([data[place] ^ 1 << rng.randrange(8)]), "noise": rng.randbytes(count)}
    if kind == "cut":
        return data[:place], range(place, len(data))
    patched = data[:place] + patch.get(kind, bytes(count)) + data[place + count :]
    return patched[: len(data)], range(place, place + count)


def formats(rng):
    """For each: a way to open it, the field to compare, its values, and each record's bytes."""
    values = [rng.randbytes(rng.randrange(1, 90)) + MAGIC * (i % 2) for i in range(12)]
    members = [tar_bytes({f"{i}.bin": value})[:1024] for i, value in enumerate(values)]
    return {
        "tfrecord": (lambda p: TFRecord(p, "raw"), "record", values, [framed([v]) for v in values]),
        "recordio": (
            lambda p: RecordIO(p, task="raw"),
            "record",
            values,
            [*map(recordio_frame, values)],
        ),
        "tar": (Tar, "bin", values, [*members, bytes(1024)]),
    }


@pytest.mark.parametrize("format", ["tfrecord", "recordio", "tar"])
def test_a_fault_costs_only_the_records_that_it_touches(tmp_path, format):
    rng = random.Random(format)
    trials = [formats(rng)[format] for _ in range(80)]
    changes = [mutated(b"".join(frames), rng) for *_, frames in trials]
    source = trials[0][0]([put(tmp_path / f"f{n}", data) for n, (data, _) in enumerate(changes)])
    by_file = defaultdict(list)
    for index, outcome in enumerate(outcomes(source)):
        by_file[source.key(index).partition("#")[0]].append(outcome)
    for trial, (_, field, values, frames) in enumerate(trials):
        (data, touched), found = changes[trial], by_file[source.files[trial]]
        errors = [str(item) for item in found if isinstance(item, bf.SampleError)]
        read = [item[field] for item in found if isinstance(item, dict)]
        start, intact = 0, []
        for value, frame in zip(values, frames, strict=False):
            intact += [value] * (start + len(frame) <= touched.start or start >= touched.stop)
            start += len(frame)
        assert [value for value in read if value in intact] == intact
        assert all(re.search(rf"at byte \d+ of f{trial}: ", error) for error in errors)
        at_boundary = any(data == b"".join(frames[:n]) for n in range(len(frames) + 1))
        if format == "tfrecord":  # only it has checksums of its data
            assert set(read) <= set(values)
            assert errors or at_boundary


@pytest.mark.parametrize("format", ["tfrecord", "tar"])
def test_no_fault_in_a_compressed_file_goes_unnoticed(tmp_path, format):
    rng = random.Random(format)
    for trial in range(25):
        opener, field, values, frames = formats(rng)[format]
        data, _ = mutated(gzip.compress(b"".join(frames)), rng)
        try:
            found = list(outcomes(opener(put(tmp_path / f"f{trial}", data))))
        except bf.FormatError as error:
            assert f"f{trial}" in str(error)
            continue
        if not any(isinstance(item, bf.SampleError) for item in found):
            assert [item[field] for item in found] == values


def test_a_tar_cut_between_members_or_inside_one(tmp_path):
    data = tar_bytes({f"{i}.jpg": encode(noise(8, 8)) for i in range(3)})
    *good, bad = outcomes(Tar(put(tmp_path / "a.tar", data[:3072])))
    assert len(good) == 2
    assert "at byte 3072 of a.tar: it is cut off" in str(bad)
    *good, bad = outcomes(Tar(put(tmp_path / "b.tar", data[:3700])))
    assert len(good) == 2
    assert "at byte 3072 of b.tar: it is cut off" in str(bad)


def test_an_empty_image_among_good_ones(tmp_path):
    records = [image_record(i, b"" if i == 7 else encode(noise(8, 8))) for i in range(20)]
    source = RecordIO(put(tmp_path / "a.rec", b"".join(map(recordio_frame, records))))
    with pytest.raises(bf.SampleError, match=r"a\.rec#7.*empty"):
        list(bf.Loader(source, batch_size=5))
    batches = list(bf.Loader(source, batch_size=5, on_error="replace"))
    assert [int(batch["valid"].sum()) for batch in batches] == [5, 4, 5, 5]


def test_a_pax_size_that_is_no_number_is_damage(tmp_path):
    member = tarfile.TarInfo("1.txt")
    member.pax_headers = {"size": "1x"}
    data = tar_bytes({"0.txt": b"a", "1.txt": member, "2.txt": b"c"})
    found = outcomes(Tar(put(tmp_path / "a.tar", data)))
    (bad,) = [outcome for outcome in found if isinstance(outcome, bf.SampleError)]
    assert "its size is false" in str(bad)


def test_a_name_of_millions_of_leading_dots_does_not_hang(tmp_path):
    data = tar_bytes({"./" * 4_000_000 + "a.txt": b"text"}, tarfile.GNU_FORMAT)
    (sample,) = Tar(put(tmp_path / "a.tar", data))
    assert (sample["name"], sample["txt"]) == ("a", "text")
