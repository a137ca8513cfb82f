"""The cached index, and what sources of records do with processes, threads and descriptors."""

import gzip
import os
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.records import RECORDED, framed, image_record, put, recordio_frame, tar_bytes
from support.streams import frozen, python

import batchfeed as bf
from batchfeed import _native
from batchfeed.sources import TFDS, RecordIO, Tar, TFRecord
from batchfeed.sources.records.index import RecordIndex


def records(source):
    return [sample["record"] for sample in source]


@pytest.fixture
def packed(tmp_path, photos):
    """The photos in each format."""
    samples = [(sample["image"].data, int(sample["label"])) for sample in bf.open(photos)]
    frames = [recordio_frame(image_record(label, data)) for data, label in samples]
    put(tmp_path / "rec/a.rec", b"".join(frames))
    files = {
        str(path.relative_to(photos)): path.read_bytes() for path in sorted(photos.glob("*/*"))
    }
    put(tmp_path / "folders/a.tgz", gzip.compress(tar_bytes(files)))
    bf.writers.write_shards(bf.open(photos), tmp_path / "tar", "tar", shards=2)
    bf.writers.write_shards(bf.open(photos), tmp_path / "plain", shards=4)
    bf.writers.write_shards(bf.open(photos), tmp_path / "zlib", shards=3, compression="zlib")
    return sorted(tmp_path.iterdir())


def test_every_format_gives_the_stream_of_the_folder(packed, photos):
    def stream(source, **options):
        ops = bf.recipes.imagenet_train(16)
        options |= {"batch_size": 4, "shuffle": True, "keys": ("image", "label")}
        return frozen(bf.Loader(source, ops, **options))

    folder = bf.open(photos)
    wanted = stream(folder)
    for path in packed:
        source = bf.open(path)
        assert not source.runs_python
        assert stream(source, workers=3) == wanted
        assert stream(pickle.loads(pickle.dumps(source)), workers=0) == wanted
        assert source.labels.tolist() == folder.labels.tolist()
        assert source.sizes.tolist() == folder.sizes.tolist()


def test_an_indexed_set_is_not_scanned_again_and_nothing_is_written_beside_it(
    packed, tmp_path, monkeypatch
):
    def summary(source):
        return repr(source), source.labels.tolist(), source.sizes.tolist()

    files = sorted(tmp_path.glob("*/*"))
    before = [summary(bf.open(path)) for path in packed]
    assert sorted(tmp_path.glob("*/*")) == files
    monkeypatch.setattr(_native, "Scan", None)
    monkeypatch.setattr(RecordIndex, "read", None)
    assert [summary(bf.open(path)) for path in packed] == before


def test_a_changed_file_is_indexed_again(tmp_path):
    path = put(tmp_path / "a", framed([b"ab", b"c"]))
    earlier = TFRecord(path, "raw")
    assert records(earlier) == [b"ab", b"c"]
    os.replace(put(tmp_path / "b", framed([b"a", b"bc"])), path)
    os.utime(path, ns=(1, 1))
    assert records(TFRecord(path, "raw")) == [b"a", b"bc"]


def test_a_damaged_or_unusable_cache_only_costs_time(tmp_path, cache, monkeypatch):
    path = put(tmp_path / "a", framed([b"one", b"two"]))
    TFRecord(path, "raw")
    for file in cache.glob("*/*"):
        file.write_bytes(file.read_bytes()[:-30])
    assert records(TFRecord(path, "raw")) == [b"one", b"two"]
    monkeypatch.setenv("BATCHFEED_CACHE", str(path / "cache"))
    assert records(TFRecord(path, "raw")) == [b"one", b"two"]


def test_of_several_that_open_a_set_at_once_one_scans_it(cache, monkeypatch):
    scanned, scan = [], _native.Scan
    monkeypatch.setattr(
        _native, "Scan", lambda path, kind: scanned.append(path) or scan(path, kind)
    )
    with ThreadPoolExecutor(4) as threads:
        lengths = threads.map(lambda _: len(TFRecord(RECORDED / "imagenet/train@4")), range(4))
    assert list(lengths) == [21] * 4
    assert len(scanned) == 4


RANK = """
import os, sys, time, batchfeed as bf
from batchfeed import _native
pattern, marks, ranks = sys.argv[1:]
scanned, scan = [], _native.Scan

def slow_scan(path, kind):
    scanned.append(path)
    time.sleep(0.1)  # so that the others ask before this one is done
    return scan(path, kind)

_native.Scan = slow_scan
open(f"{marks}/{os.getpid()}", "w").close()
while len(os.listdir(marks)) < int(ranks):
    time.sleep(0.005)
source = bf.sources.TFRecord(pattern, "raw")
print(len(scanned), *(int(sample["record"]) for sample in source))
"""


def test_of_several_processes_that_open_a_set_at_once_one_scans_it(tmp_path, cache):
    for shard in range(3):
        put(tmp_path / f"set/{shard}", framed([b"%d" % (10 * shard + n) for n in range(10)]))
    (marks := tmp_path / "marks").mkdir()
    with ThreadPoolExecutor(3) as threads:
        printed = threads.map(lambda _: python(RANK, tmp_path / "set/*", marks, 3), range(3))
    found = sorted(list(map(int, line.split())) for line in printed)
    assert found == [[scans, *range(30)] for scans in (0, 0, 3)]
    assert len([path for path in cache.glob("*/*") if path.suffix != ".lock"]) == 1


def test_many_shards_need_few_descriptors_also_across_a_fork(tmp_path):
    for number in range(600):
        data = framed([b"%d" % number])
        (tmp_path / f"{number:04}").write_bytes(gzip.compress(data) if number % 9 == 0 else data)
    printed = python(
        """
        import os, resource, sys, batchfeed as bf
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        source = bf.sources.TFRecord(sys.argv[1] + "/*", "raw")
        def total():
            loader = bf.Loader(source, batch_size=100, shuffle=True, workers=4)
            return sum(int(record) for batch in loader for record in batch["record"])
        busy = iter(bf.Loader(source, batch_size=200, shuffle=True, epochs=None, prefetch=50))
        next(busy)
        if not (child := os.fork()):
            os._exit(total() != 179700)
        print(total(), os.waitpid(child, 0)[1])
        """,
        tmp_path,
        timeout=60,
    )
    assert printed.split() == ["179700", "0"]


def test_a_record_takes_twelve_bytes(tmp_path, cache):
    path = put(tmp_path / "a", framed([b"x"]) * 200_000)
    assert len(TFRecord(path, "raw")) == 200_000
    assert sum(file.stat().st_size for file in cache.glob("*/*")) < 12.1 * 200_000
    tracemalloc.start()
    source = TFRecord(path, "raw")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 12.5 * 200_000
    assert source[-1] == {"record": b"x"}


@pytest.mark.parametrize("kind", [TFRecord, RecordIO, Tar, lambda path: TFDS(path, "train")])
def test_nothing_there(tmp_path, kind):
    with pytest.raises(FileNotFoundError):
        kind(tmp_path / "absent-*")
