"""Small sets of tiny TFRecords are mapped from their second pass on."""

import gc
import gzip
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support.records import framed, image_record, outcomes, put, recordio_frame
from support.streams import python

import batchfeed as bf
from batchfeed.sources import RecordIO, TFRecord

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux maps records")


def payloads(count=1000, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.bytes(size) for size in rng.integers(0, 400, count)]


def is_mapped(path):
    return f"{path}\n" in Path("/proc/self/maps").read_text()


def read_calls():
    return int(Path("/proc/self/io").read_text().partition("syscr:")[2].split()[0])


def epoch(source, workers=0):
    """The records in stored order, from a shuffled pass."""
    options = {"batch_size": 100, "shuffle": True, "keys": ("index", "record"), "workers": workers}
    with bf.Loader(source, **options) as loader:
        found = {int(i): record for batch in loader for i, record in zip(*batch, strict=True)}
    return [found[index] for index in range(len(source))]


def warmed(path):
    source = TFRecord(path, "raw")
    for _ in range(2):
        epoch(source)
    return source


@pytest.mark.parametrize("workers", [0, 3])
def test_later_passes_give_the_same_records_without_a_call_for_each(tmp_path, workers):
    records = payloads()
    paths = [put(tmp_path / f"{n}", framed(records[n * 250 :][:250])) for n in range(4)]
    source = TFRecord(paths, "raw")
    assert [sample["record"] for sample in source] == records
    assert not any(map(is_mapped, paths))
    assert epoch(source, workers) == records
    before = read_calls()
    assert epoch(source, workers) == records
    assert read_calls() - before < 100
    assert all(map(is_mapped, paths))
    del source
    gc.collect()
    assert not any(map(is_mapped, paths))


def test_a_large_record_among_tiny_ones(tmp_path):
    records = payloads()
    records[500] = bytes(range(256)) * 400
    path = put(tmp_path / "a", framed(records))
    source = warmed(path)
    assert is_mapped(path)
    assert epoch(source) == records


def test_what_is_not_mapped(tmp_path):
    for name, data in {
        "large records": framed([bytes(5000)] * 20),
        "compressed": gzip.compress(framed(payloads())),
    }.items():
        source = warmed(put(tmp_path / name, data))
        assert not is_mapped(source.files[0])
    path = put(tmp_path / "no checksums", recordio_frame(image_record(1, b"abcd")) * 10)
    source = RecordIO(path)
    assert [sample["label"] for _ in range(3) for sample in source] == [1] * 30
    assert not is_mapped(path)


def test_the_limit_holds_for_a_set_and_for_the_process(tmp_path, monkeypatch):
    gc.collect()
    data = framed(payloads())
    first, second = (put(tmp_path / name, data) for name in "ab")
    monkeypatch.setenv("BATCHFEED_MAX_MAPPED", "0")
    sources = [warmed(first)]
    monkeypatch.setenv("BATCHFEED_MAX_MAPPED", str(len(data) * 19 // 10))
    sources.append(warmed([first, second]))
    assert [is_mapped(first), is_mapped(second)] == [False, False]
    sources += [warmed(first), warmed(second)]
    assert [is_mapped(first), is_mapped(second)] == [True, False]
    assert epoch(sources[-1]) == payloads()
    sources.clear()
    gc.collect()
    sources.append(warmed(second))
    assert is_mapped(second)


@pytest.mark.parametrize("kept", [0, 4096, 5000, 11_599])
def test_a_mapped_file_that_is_cut_names_the_lost_records(tmp_path, kept):
    records = [bytes([number + 1]) * 100 for number in range(100)]  # 116 bytes when framed
    path = put(tmp_path / "a", framed(records))
    source = warmed(path)
    assert is_mapped(path)
    os.truncate(path, kept)
    found, whole = list(outcomes(source)), kept // 116
    assert [sample["record"] for sample in found[:whole]] == records[:whole]
    for number in range(whole, 100):
        assert f"at byte {116 * number} of a: " in str(found[number])
    if whole > 50:
        loader = bf.Loader(source, batch_size=100, on_error="replace")
        assert next(iter(loader))["valid"].tolist() == [True] * whole + [False] * (100 - whole)


def test_a_mapped_file_is_still_verified(tmp_path):
    path = put(tmp_path / "a", framed([b"sound"] * 100))
    source = warmed(path)
    with path.open("r+b") as file:
        file.seek(21 * 7 + 12)
        file.write(b"w")
    with pytest.raises(bf.SampleError, match="at byte 147 of a: the checksum of its data"):
        epoch(source)


def test_a_file_that_is_replaced_does_not_change_an_open_source(tmp_path):
    path = put(tmp_path / "a", framed([b"old"] * 100))
    source = TFRecord(path, "raw")
    epoch(source)
    os.replace(put(tmp_path / "b", framed([b"new"] * 100)), path)
    assert epoch(source) == [b"old"] * 100


def test_forks_and_copies_of_a_mapped_source_read_on(tmp_path):
    put(tmp_path / "a", framed([b"%d" % number for number in range(1000)]))
    printed = python(
        """
        import os, pickle, sys, batchfeed as bf
        source = bf.sources.TFRecord(sys.argv[1], "raw")
        def total(source):
            loader = bf.Loader(source, batch_size=100, shuffle=True, epochs=3)
            return sum(int(record) for batch in loader for record in batch["record"])
        print(total(source), total(pickle.loads(pickle.dumps(source))), flush=True)
        if not (child := os.fork()):
            os._exit(total(source) != 1498500)
        print(os.waitpid(child, 0)[1])
        """,
        tmp_path / "a",
    )
    assert printed.split() == ["1498500", "1498500", "0"]
