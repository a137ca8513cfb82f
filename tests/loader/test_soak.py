"""A long run with bad files leaves nothing behind. `benchmarks/soak.py` is longer."""

import sys

import pytest
from support.images import write_folder
from support.streams import python

import batchfeed as bf

SOAK = """
import gc, logging, os, sys
import batchfeed as bf

logging.disable()
source = bf.sources.Concat([bf.open(path) for path in sys.argv[1:]])
ops = bf.recipes.imagenet_train(16)
loader = bf.Loader(source, ops, batch_size=50, shuffle=True, workers=3, on_error="replace",
                   keys=("image", "valid"))

def at_rest(what):
    # Prefetching opens and closes files meanwhile; what has leaked is there at every look.
    return min(len(os.listdir(f"/proc/self/{what}")) for _ in range(200))

for _ in range(4):
    replaced = sum(int((~valid).sum()) for _ in range(20) for _, valid in loader)
    gc.collect()
    pages = int(open("/proc/self/statm").read().split()[1])
    print(replaced, at_rest("task"), at_rest("fd"), pages * os.sysconf("SC_PAGE_SIZE") >> 20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_threads_files_and_memory_stay_level(tmp_path):
    folder = write_folder(tmp_path / "photos", 100)
    shard, *_ = bf.writers.write_shards(bf.open(folder), tmp_path / "shards", shards=2)
    with open(shard, "r+b") as file:
        file.seek(100)
        file.write(b"damage")
    cut, empty, other = sorted(folder.glob("*/*"))[:3]
    cut.write_bytes(cut.read_bytes()[:-300])
    empty.write_bytes(b"")
    other.write_bytes(b"<html>")
    lines = python(SOAK, folder, tmp_path / "shards").splitlines()
    replaced, threads, files, megabytes = zip(*(map(int, x.split()) for x in lines), strict=True)
    assert replaced == (4 * 20,) * 4
    assert len(set(threads)) == 1
    assert files[-1] <= files[0] + 3  # each worker may be in the midst of a file
    assert megabytes[-1] <= megabytes[1] + 8
