"""Real jobs on loopback, killed in mid-epoch and resumed on another number of ranks."""

import json
import os
import signal
import socket
import subprocess
import sys
import zlib
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.offline import OFFLINE

import batchfeed as bf

pytestmark = pytest.mark.frameworks

SAVED_STEP, FATAL_STEP = 2, 3
ENVIRONMENT = OFFLINE | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "NO_GCE_CHECK": "true"}


def torchrun(job, world, folder):
    """Whether a rank was killed, and whether all succeeded."""
    # The agent's store is a file, as a TCP store would listen on every interface.
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={world}"]
    launch += ["--local-addr=127.0.0.1", f"--rdzv-endpoint={folder}/agents-{world}"]
    launch += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file,read_timeout=120"]
    options = {"env": os.environ | ENVIRONMENT, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*launch, *job], **options) as agent:
        try:
            errors = agent.communicate(timeout=400)[1]
        finally:
            agent.terminate()  # it stops its ranks
    print(errors)
    return "SIGKILL" in errors, agent.returncode == 0


def jax_processes(job, world, folder):
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX's collectives listen on the host's name, which is not loopback here")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    places = [{"JOB": f"{address} {rank} {world}"} for rank in range(world)]
    ranks = [
        subprocess.Popen([sys.executable, *job], env=os.environ | ENVIRONMENT | place)
        for place in places
    ]
    try:
        if status := ranks[-1].wait(400):  # a scheduler would now end the others
            return status == -signal.SIGKILL, False
        return False, not any(rank.wait(400) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()


@pytest.mark.parametrize(
    ("name", "needs", "launch", "world"),
    [
        ("torchrun", "torch", torchrun, 1),
        ("lightning", "lightning", torchrun, 3),
        ("accelerate", "accelerate", torchrun, 1),
        ("jax", "orbax", jax_processes, 3),
    ],
)
def test_every_sample_is_seen_once(photos, tmp_path, name, needs, launch, world):
    if find_spec(needs) is None:
        pytest.skip(f"{needs} is not installed")
    job = [Path(__file__).with_name(f"with_{name}.py"), photos, tmp_path]
    assert launch([*job, str(FATAL_STEP)], 2, tmp_path) == (True, False)
    assert launch([*job, "0"], world, tmp_path) == (False, True)

    def notes(run, rank):
        return list(map(json.loads, (tmp_path / f"{run}-{rank}.jsonl").read_text().splitlines()))

    assert notes(FATAL_STEP, 1)[-1]["step"] == FATAL_STEP
    kept = [note for rank in range(2) for note in notes(FATAL_STEP, rank)[:SAVED_STEP]]
    resumed = [notes(0, rank) for rank in range(world)]
    for own in resumed:
        assert own[0]["step"] == SAVED_STEP + 1
        assert [note["finished"] for note in own if "finished" in note] == [0, 1]
    steps = [note for own in (kept, *resumed) for note in own if "rows" in note]

    ops, options = bf.recipes.imagenet_train(16), {"shuffle": True, "keys": ("index", "image")}
    unbroken = bf.Loader(bf.open(photos), ops, batch_size=21, epochs=2, **options)
    for epoch, (indices, images) in enumerate(unbroken):
        seen = sorted(row for note in steps if note["epoch"] == epoch for row in note["rows"])
        assert [index for index, _ in seen] == list(range(21))
        assert [crc for _, crc in seen] == [zlib.crc32(x) for x in images[indices.argsort()]]
