"""The pixel cache between processes, and over files that change."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest

import batchfeed as bf
from batchfeed import ops
from tests.support.images import encode, noise, scenery
from tests.support.streams import frozen

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares the cache")

BUDGET = 3_000_017
IMAGE_BYTES = 40 * 50 * 3

# Runs an epoch for each line of its input, and answers with a checksum and the cache's counts.
RANK = f"""
import json, sys, zlib
import batchfeed as bf
exec(sys.argv[2])
cache = bf.Cache(memory={BUDGET})
loader = bf.Loader(bf.sources.Images(sys.argv[1]), batch_size=1000, cache=cache, workers=1)
for _ in sys.stdin:
    print(json.dumps([zlib.crc32(loader.peek()["image"]), cache.stats()]), flush=True)
"""


def settle():
    time.sleep(0.03)  # the version of a file that was written a moment ago is not trusted


@pytest.fixture
def folder(tmp_path):
    for number in range(24):
        kind = ("JPEG", "PNG", "WEBP", "TIFF")[number % 4]
        (tmp_path / f"{number:02}.{kind}").write_bytes(encode(noise(40, 50, seed=number), kind))
    settle()
    return tmp_path


@pytest.fixture
def start(folder):
    with ExitStack() as stack:

        def start(setup=""):
            command = [sys.executable, "-c", RANK, folder, setup]
            rank = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(rank)
            stack.callback(rank.kill)
            return rank

        yield start


def epoch(rank):
    os.write(rank.stdin.fileno(), b"\n")
    return json.loads(rank.stdout.readline())


def memory_files(process):
    links = {}
    for path in Path(f"/proc/{process}/fd").iterdir():
        with suppress(FileNotFoundError):
            links[path] = os.readlink(path)
    return [path for path, target in links.items() if "batchfeed-pixels" in target]


def loader_of(source, chain=(), **options):
    source = bf.sources.Images(source) if isinstance(source, Path) else source
    return bf.Loader(source, chain, batch_size=1000, **{"workers": 0, **options})


def bytes_read(work):
    def count():
        return int(Path("/proc/self/io").read_text().split()[1])

    before = count()
    work()
    return count() - before


def test_ranks_hold_one_copy_that_outlives_each_and_goes_with_the_last(folder, start):
    ranks = [start() for _ in range(3)]
    checksum, filled = epoch(ranks[0])
    assert filled["misses"] == 24 and 24 * IMAGE_BYTES < filled["bytes"] < 24 * (IMAGE_BYTES + 1024)
    for rank in ranks[1:]:
        assert epoch(rank) == [checksum, {"bytes": filled["bytes"], "hits": 24, "misses": 0}]
    statuses = [path.stat() for rank in ranks for path in memory_files(rank.pid)]
    assert len(statuses) == 3 and len({status.st_ino for status in statuses}) == 1
    assert statuses[0].st_mode & 0o777 == 0o600 and statuses[0].st_nlink == 0
    assert statuses[0].st_blocks * 512 < filled["bytes"] + 2 * os.sysconf("SC_PAGE_SIZE")
    with pytest.raises(PermissionError):  # which would end in SIGBUS
        os.truncate(memory_files(ranks[0].pid)[0], 0)

    def hits_of_a_newcomer():
        cache = bf.Cache(memory=BUDGET)
        assert frozen(loader_of(folder, cache=cache)) == frozen(loader_of(folder))
        return cache.stats()["hits"]

    for rank in ranks[:2]:
        rank.kill()
        rank.wait()
    assert hits_of_a_newcomer() == 24
    ranks[2].kill()
    ranks[2].wait()
    assert hits_of_a_newcomer() == 0


@pytest.mark.parametrize("killed", [True, False])
def test_a_write_that_breaks_off_harms_nobody(folder, start, killed):
    """The kernel cuts the write that crosses the limit, and kills or refuses the next."""
    cache = bf.Cache(memory=BUDGET)
    loader = loader_of(folder, cache=cache)
    rank = start(
        "import resource, signal\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (80_000, 80_000))\n"
        "sys.dont_write_bytecode = True\n"
        f"signal.signal(signal.SIGXFSZ, signal.{'SIG_DFL' if killed else 'SIG_IGN'})"
    )
    rank.communicate(b"\n")
    assert rank.returncode == (-signal.SIGXFSZ if killed else 0)
    plain = frozen([loader_of(folder).peek()])
    assert frozen([loader.peek()]) == plain
    first = cache.stats()
    assert 0 < first["hits"] < 24
    assert frozen([loader.peek()]) == plain and cache.stats()["hits"] == first["hits"] + 24


def test_workers_fill_the_loader_s_cache_within_its_budget(folder):
    cache = bf.Cache(memory=10 * IMAGE_BYTES)
    source, options = bf.sources.Images(folder), {"batch_size": 2, "cache": cache}
    with bf.Loader(source, workers=bf.Processes(2), **options) as loader:
        assert frozen(loader) == frozen(bf.Loader(source, batch_size=2))
    assert 8 * IMAGE_BYTES < cache.stats()["bytes"] <= cache.memory
    loader_of(folder, cache=cache).peek()
    assert cache.stats()["hits"] in (8, 9)


def test_a_system_that_cannot_share_divides_the_budget(folder, monkeypatch):
    monkeypatch.delattr(os, "memfd_create")
    cache = bf.Cache(memory=6_000_000)
    assert frozen(loader_of(folder, epochs=2, cache=cache)) == frozen(loader_of(folder, epochs=2))
    assert cache.stats()["hits"] == 24 and cache.divided(2).memory == 3_000_000


def test_another_data_set_has_a_budget_of_its_own(folder):
    caches = [bf.Cache(memory=BUDGET), bf.Cache(memory=BUDGET)]
    loader_of(folder, cache=caches[0]).peek()
    loader_of([noise(4, 4)], cache=caches[1]).peek()
    assert caches[0].stats()["bytes"] > 0 == caches[1].stats()["bytes"]


def test_a_hit_reads_no_file(tmp_path):
    for part in ("images", "masks"):
        (tmp_path / part).mkdir()
    for number, (photo, mask) in enumerate([("JPEG", "PNG"), ("WEBP", "GIF"), ("PNG", "PNG")]):
        pixels = noise(200, 200, seed=number)
        (tmp_path / f"images/{number}.{photo}").write_bytes(encode(pixels, photo))
        (tmp_path / f"masks/{number}.{mask}").write_bytes(encode(pixels[..., 0] // 64, mask))
    settle()
    source = bf.sources.Pairs(tmp_path / "images", tmp_path / "masks")
    loader = loader_of(source, [ops.RandomCrop(32)], cache=bf.Cache("9MB"))
    assert bytes_read(loader.peek) > 100_000
    assert bytes_read(loader.peek) < 1000
    assert frozen(loader) == frozen(loader_of(source, [ops.RandomCrop(32)]))


def test_a_known_file_is_read_for_another_scale_or_for_its_bytes(tmp_path):
    data, cache = encode(scenery(256, 256)), bf.Cache("9MB")
    (tmp_path / "a.jpg").write_bytes(data)
    settle()
    for chain in ([ops.Resize(8)], [ops.CenterCrop(99)], [ops.Resize(60)]):
        assert frozen(loader_of(tmp_path, chain, cache=cache)) == frozen(loader_of(tmp_path, chain))
    assert cache.stats()["misses"] == 3
    mixed = bf.sources.Concat([bf.sources.Images(tmp_path), [{"image": noise(256, 256)}]])
    options = {"keys": ("image",), "epochs": 2}
    assert frozen(loader_of(mixed, cache=cache, **options)) == frozen(loader_of(mixed, **options))


@pytest.mark.parametrize("kind", ["BMP", "PNG"])
@pytest.mark.parametrize("pause", [settle, bool])
def test_a_changed_file_is_never_served(tmp_path, kind, pause):
    path = tmp_path / f"a.{kind}"
    path.write_bytes(encode(noise(8, 8), kind))
    loader = loader_of(tmp_path, cache=bf.Cache("1MB"))
    for seed in range(4):
        pixels = noise(8, 8, seed=seed)
        path.write_bytes(encode(pixels, kind))
        os.utime(path, ns=(0, 0))  # as `cp -p` does
        pause()
        for _ in range(2):
            assert np.array_equal(loader.peek()["image"][0], pixels)
    path.unlink()
    with pytest.raises(bf.SampleError, match="No such file"):
        loader.peek()


def test_a_file_that_changes_within_a_step_is_not_mixed_with_its_old_self(tmp_path):
    path, cache = tmp_path / "a.jpg", bf.Cache("9MB")
    path.write_bytes(encode(scenery(256, 256)))
    settle()
    loader_of(tmp_path, [ops.Resize(8)], cache=cache).peek()

    class Rewrite(ops.CenterCrop):
        def plan(self, scene, draws):
            path.write_bytes(encode(scenery(64, 64)))
            super().plan(scene, draws)

    with pytest.raises(bf.SampleError, match="changed while it was being read"):
        loader_of(tmp_path, [Rewrite(99)], cache=cache).peek()
