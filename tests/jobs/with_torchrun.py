"""DistributedDataParallel, with `torch.distributed.checkpoint`."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from record import (
    EPOCHS,
    FATAL_STEP,
    FOLDER,
    SAVED_STEP,
    join_ranks,
    note,
    note_step,
    training_loader,
)

loader = training_loader(output="torch")
rank = join_ranks()
del os.environ["RANK"]  # so that only torch.distributed can tell the loader
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(3, 1, 3))
state = {"model": model, "loader": loader, "step": 0}
if not FATAL_STEP:
    dcp.load(state, checkpoint_id=FOLDER / "checkpoint")

while (epoch := loader.epoch) < EPOCHS:
    for batch in loader:
        model(batch[0]).sum().backward()  # waits for the other ranks
        state["step"] += 1
        note_step(rank, state["step"], epoch, batch)
        if state["step"] == SAVED_STEP:
            dcp.save(state, checkpoint_id=FOLDER / "checkpoint")
    note(rank, finished=epoch)
dist.destroy_process_group()
