import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.records import framed
from support.streams import python

from batchfeed import _native
from batchfeed.storage.disk_cache import DiskCache

BLOCK = 4096


def entries(prefix, count):
    return [(f"{prefix}{n}", f"{prefix}{n:03}".encode() * 500) for n in range(count)]


def held(cache, wanted):
    """The entries that are there, each of which must be right."""
    blobs, found = cache.get([key for key, _ in wanted], _native.Lane(None, 0))
    assert all(blobs[row] == data for row, (_, data) in enumerate(wanted) if found[row])
    return [key for (key, _), is_there in zip(wanted, found, strict=True) if is_there]


def files(folder):
    return list(folder.glob("remote-1/??/*"))


def test_a_full_cache_keeps_what_came_first(tmp_path):
    cache = DiskCache(str(tmp_path), 3 * BLOCK)
    for entry in [("huge", bytes(3 * BLOCK)), *entries("a", 5)]:
        cache.put([entry])
    assert held(pickle.loads(pickle.dumps(cache)), entries("a", 5)) == ["a0", "a1", "a2"]
    assert len(files(tmp_path)) == 3


def test_a_later_run_evicts_only_what_it_does_not_use(tmp_path):
    DiskCache(str(tmp_path), 4 * BLOCK).put(entries("a", 4))
    (stranger := files(tmp_path)[0].with_name("notes.txt")).write_text("mine")
    later, wanted = DiskCache(str(tmp_path), 4 * BLOCK), entries("a", 1) + entries("b", 5)
    assert held(later, wanted) == ["a0"]
    later.put(entries("b", 5))
    assert held(later, wanted) == ["a0", "b0", "b1", "b2"]
    assert stranger.exists()


def test_a_smaller_budget_shrinks_the_folder(tmp_path):
    DiskCache(str(tmp_path), 50 * BLOCK).put(entries("a", 50))
    DiskCache(str(tmp_path), 5 * BLOCK).put(entries("b", 1))
    assert 1 <= len(files(tmp_path)) <= 5


@pytest.mark.parametrize(
    "spoil", [lambda d: b"", lambda d: d[:-9], lambda d: d[:50] + b"?" + d[51:]]
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, spoil):
    cache = DiskCache(str(tmp_path), 9 * BLOCK)
    cache.put(entries("a", 1))
    (path,) = files(tmp_path)
    path.write_bytes(spoil(path.read_bytes()))
    assert held(cache, entries("a", 1)) == []
    cache.put(entries("a", 1))
    assert held(cache, entries("a", 1)) == ["a0"]


def test_a_lost_ledger_is_counted_anew(tmp_path):
    cache = DiskCache(str(tmp_path), 3 * BLOCK)
    cache.put(entries("a", 2))
    (tmp_path / "remote-1/ledger").write_bytes(b"junk")
    cache.put(entries("b", 2))
    assert held(cache, entries("a", 2) + entries("b", 2)) == ["a0", "a1", "b0"]


def test_ranks_share_one_budget(tmp_path):
    code = """
        import pickle, sys
        cache = pickle.load(open(sys.argv[1], "rb"))
        for n in range(200):
            cache.put([(f"{who}{n}", f"{who}{n:03}".encode() * 500) for who in ("s", sys.argv[2])])
    """
    cache = DiskCache(str(tmp_path), 500 * BLOCK)
    (tmp_path / "cache").write_bytes(pickle.dumps(cache))
    with ThreadPoolExecutor(3) as ranks:
        list(ranks.map(lambda rank: python(code, tmp_path / "cache", rank), "abc"))
    everything = [entry for prefix in "sabc" for entry in entries(prefix, 200)]
    assert len(held(cache, everything)) == len(files(tmp_path)) == 500


def test_a_folder_that_cannot_be_written_costs_one_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    cache = DiskCache(str(tmp_path / "file"), 9 * BLOCK)
    with caplog.at_level(logging.WARNING):
        cache.put(entries("a", 1))
        cache.put(entries("b", 1))
    assert held(cache, entries("a", 1)) == []
    assert len(caplog.records) == 1


def test_version_1_in_the_default_folder(cache):
    name = "82af27c64245bfd15a520134b44e6bb1"  # b2sum -l 128 of "key"
    (path := cache / "remote-1" / name[:2] / name).parent.mkdir(parents=True)
    path.write_bytes(framed([b"value"]))
    assert held(DiskCache(None, BLOCK), [("key", b"value")]) == ["key"]
