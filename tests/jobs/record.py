"""What the jobs share. Each is run as `script photos folder step`, and dies at that step."""

import json
import os
import signal
import sys
import zlib
from pathlib import Path

import numpy as np

import batchfeed as bf

PHOTOS, FOLDER, FATAL_STEP = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
SAVED_STEP = 2  # of the 6 that two ranks take in an epoch
EPOCHS = 2


def training_loader(**options):
    ops, keys = bf.recipes.imagenet_train(16), ("image", "index", "valid")
    return bf.Loader(bf.open(PHOTOS), ops, batch_size=2, shuffle=True, keys=keys, **options)


def note(rank, **facts):
    with open(FOLDER / f"{FATAL_STEP}-{rank}.jsonl", "a") as file:
        print(json.dumps(facts), file=file)


def note_step(rank, step, epoch, batch):
    """Write down the real rows of a step, and then perhaps die."""
    rows = zip(*map(np.asarray, batch), strict=True)
    seen = [[int(index), zlib.crc32(image.tobytes())] for image, index, valid in rows if valid]
    note(rank, step=step, epoch=epoch, rows=seen)
    if (step, rank) == (FATAL_STEP, 1):
        os.kill(os.getpid(), signal.SIGKILL)


def join_ranks():
    """They meet through a file, as PyTorch's TCP store would listen on every interface."""
    import torch.distributed as dist

    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", f"file://{FOLDER}/ranks-{world}", rank=rank, world_size=world)
    return rank
