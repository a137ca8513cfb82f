"""Random access into compressed files, against the bytes that were compressed."""

import gzip
import zlib
from pathlib import Path

import numpy as np
import pytest
from support.records import put

from batchfeed.core.executor import Executor
from batchfeed.storage.extents import Extents, ShardFiles, restart_arrays
from batchfeed.storage.scanning import scan_files


def content(seed, size=1_500_000):
    """Noise, runs and echoes of what came up to 32 KiB before."""
    rng, data = np.random.default_rng(seed), bytearray(b"start")
    while len(data) < size:
        count, back = int(rng.integers(1, 3000)), int(rng.integers(1, 32769))
        data += [
            rng.bytes(count),
            rng.integers(0, 9, count, np.uint8).tobytes(),
            bytes(count),
            data[-back:][:count],
        ][rng.integers(4)]
    return bytes(data)


def flushed(data):
    compressor = zlib.compressobj(wbits=31)
    pieces = (data[start : start + 70_000] for start in range(0, len(data), 70_000))
    flushes = (compressor.compress(p) + compressor.flush(zlib.Z_SYNC_FLUSH) for p in pieces)
    return b"".join(flushes) + compressor.flush()


def members(data):
    parts = (data[:10], b"", data[10:700_000], data[700_000:], b"")
    return bytes(7).join(map(gzip.compress, parts)) + bytes(100)


def opened(*paths):
    paths = list(map(str, paths))
    files = scan_files(paths, [0] * len(paths), "tfrecord")
    return ShardFiles(paths, restart_arrays([file.restarts for file in files])), files


@pytest.mark.parametrize(
    "compress",
    [bytes, zlib.compress, flushed, members, *(lambda d, n=n: gzip.compress(d, n) for n in (0, 1))],
)
def test_any_extent_reads_as_in_the_plain_content(tmp_path, compress):
    contents = [content(1), content(2)]
    shards, _ = opened(*(put(tmp_path / str(i), compress(c)) for i, c in enumerate(contents)))
    rng = np.random.default_rng(0)
    lengths = rng.choice([0, 1, 900, 40_000, 300_000], 120)
    offsets = rng.integers(0, 1_500_000 - lengths)
    offsets[0], lengths[0] = 0, 1_500_000
    extents = Extents(rng.integers(0, 2, 120), offsets, lengths)
    blobs, causes = shards.read(extents, Executor())
    assert causes == {}
    assert blobs.tolist() == [contents[f][o : o + n] for f, o, n in zip(*extents, strict=True)]

    beyond = Extents(*np.array([[0], [1_400_000], [2**40]]))
    assert "ends at byte" in str(shards.read(beyond, Executor())[1][0])


def test_a_read_inflates_only_the_surroundings_of_its_extent(tmp_path):
    counters = Path("/proc/self/io")
    if not counters.exists():
        pytest.skip("this system does not count the bytes that a process reads")
    data = np.random.default_rng(0).integers(0, 200, 6_000_000, np.uint8).tobytes()
    shards, (file,) = opened(put(tmp_path / "a.gz", gzip.compress(data, 1)))
    assert file.restarts.windows.nbytes < len(data) / 20
    before = int(counters.read_text().split()[1])
    blobs, _ = shards.read(Extents(*np.array([[0], [5_900_000], [50_000]])), Executor())
    assert int(counters.read_text().split()[1]) - before < 300_000
    assert blobs[0] == data[5_900_000:5_950_000]
