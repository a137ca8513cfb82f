"""Real jobs of two ranks: torchrun, gloo on loopback, and DistributedDataParallel."""

import json
import os
import subprocess
import sys
import zlib

import pytest
from support.offline import OFFLINE

import batchfeed as bf

pytestmark = pytest.mark.frameworks

JOB = """
import json, os, signal, sys, zlib, torch, torch.distributed as dist, batchfeed as bf
photos, folder = sys.argv[1:]
def make(ops, **options):
    return bf.Loader(bf.open(photos), ops, batch_size=2, shard="auto", output="torch", **options)
def write(name, value):
    with open(f"{folder}/{name}.json", "w") as file:
        json.dump(value, file)

scored = make(bf.recipes.imagenet_eval(16, 20), keys=("image", "index", "valid"))
trained = make(bf.recipes.imagenet_train(16), keys=("image", "index"), shuffle=True, epochs=2,
               last_batch="rollover")
rank = int(os.environ.pop("RANK"))  # so that only torch.distributed can tell the loaders
dist.init_process_group("gloo", f"file://{folder}/ranks", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(3, 1, 3))

counts = torch.zeros(21)
for images, indices, valid in scored:
    model(images).sum().backward()  # waits for the other rank
    counts.index_add_(0, indices, valid.float())
dist.all_reduce(counts)
write(f"counts-{rank}", counts.tolist())

seen = []
for step, (images, indices) in enumerate(trained, 1):
    model(images).sum().backward()
    seen.append([[int(i), zlib.crc32(x.numpy().tobytes())] for i, x in zip(indices, images)])
    if step == 3:
        write(f"state-{rank}", trained.state_dict())
        write(f"seen-{rank}", seen)
        dist.barrier()
    if step == 4 and rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_two_ranks_score_each_sample_once_and_one_rank_resumes_them(photos, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "job.py").write_text(JOB)
    # The ranks meet through files, as PyTorch's TCP store would listen on every interface.
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file,read_timeout=120"]
    launch += [f"--rdzv-endpoint={tmp_path / 'agents'}"]
    done = subprocess.run(
        [sys.executable, *launch, tmp_path / "job.py", photos, tmp_path],
        env=os.environ | OFFLINE | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert "SIGKILL" in done.stderr, done.stderr

    def of_each_rank(name):
        return [json.loads((tmp_path / f"{name}-{rank}.json").read_text()) for rank in range(2)]

    def one_rank(state=None):
        options = {"shuffle": True, "epochs": 2, "last_batch": "rollover", "batch_size": 4}
        ops = bf.recipes.imagenet_train(16)
        loader = bf.Loader(bf.open(photos), ops, keys=("index", "image"), **options)
        if state:
            loader.load_state_dict(state)
        return [[[i, zlib.crc32(x.tobytes())] for i, x in zip(*b, strict=True)] for b in loader]

    assert of_each_rank("counts") == [[1] * 21] * 2
    state, other = of_each_rank("state")
    assert state == other
    before = [[a[0], b[0], a[1], b[1]] for a, b in zip(*of_each_rank("seen"), strict=True)]
    assert len(before) == 3
    assert before + one_rank(state) == one_rank()
