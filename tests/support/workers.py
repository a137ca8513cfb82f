"""Pipelines and checks that every kind of worker is put through."""

import os
import signal
import time
from pathlib import Path

import numpy as np

import batchfeed as bf


def busy_loader(photos, *extra, **options):
    """Native ops, a random Python function and mixing, in batches large enough to be shared."""
    noise = bf.ops.Random(lambda sample, rng: sample | {"noise": rng.random(3)})
    ops = [*extra, noise, *bf.recipes.imagenet_train(96), bf.ops.MixUp(num_classes=3)]
    defaults = {"batch_size": 4, "shuffle": True, "seed": 5, "epochs": 2}
    return bf.Loader(bf.open(photos), ops, **defaults | options)


def dying_once(mark, key):
    """An op that kills its process the first time that any process gives it the sample `key`."""

    def op(sample):
        if sample["key"] == key and not os.path.exists(mark):
            Path(mark).write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    return op


def with_pid():
    return lambda sample: sample | {"pid": np.int64(os.getpid())}


def is_alive(pid):
    try:
        os.kill(pid, 0)
        stat = Path(f"/proc/{pid}/stat")
        return not stat.exists() or stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.02)
