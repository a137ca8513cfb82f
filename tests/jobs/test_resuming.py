"""Real jobs on loopback, killed in mid-epoch and resumed on another number of ranks."""

import json
import os
import signal
import socket
import subprocess
import sys
import zlib
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.offline import OFFLINE

import batchfeed as bf

pytestmark = pytest.mark.frameworks

LAUNCH = Path(__file__).with_name("launch.py")
SAVED_STEP, FATAL_STEP = 2, 3
ENVIRONMENT = OFFLINE | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "NO_GCE_CHECK": "true"}


@pytest.mark.parametrize(
    ("name", "world", "modules"),
    [
        ("torchrun", 1, "torch torch.distributed.checkpoint torch._dynamo"),
        ("lightning", 3, "lightning torch._dynamo"),
        ("accelerate", 1, "accelerate torch._dynamo"),
        ("jax", 3, "orbax orbax.checkpoint"),
    ],
)
def test_every_sample_is_seen_once(photos, tmp_path, name, world, modules):
    if find_spec(needs := modules.split()[0]) is None:
        pytest.skip(f"{needs} is not installed")
    if name == "jax" and not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX's collectives listen on the host's name, which is not loopback here")
    command = [sys.executable, LAUNCH, name, photos, tmp_path, str(world), *modules.split()]
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT, start_new_session=True) as job:
        try:
            assert job.wait(400) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)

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
