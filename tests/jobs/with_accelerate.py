"""Accelerate, with `save_state` and `load_state`."""

import torch
from accelerate import Accelerator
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

rank = join_ranks()
accelerator = Accelerator(cpu=True)
loader = training_loader(output="torch", device=accelerator.device)
model = torch.nn.Conv2d(3, 1, 3)
model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters()), loader)
accelerator.register_for_checkpointing(loader)
step = 0
if not FATAL_STEP:
    accelerator.load_state(FOLDER / "checkpoint")
    step = SAVED_STEP

while (epoch := loader.epoch) < EPOCHS:
    for batch in loader:
        accelerator.backward(model(batch[0]).sum())
        optimizer.step()
        step += 1
        note_step(rank, step, epoch, batch)
        if step == SAVED_STEP:
            accelerator.save_state(FOLDER / "checkpoint")
    note(rank, finished=epoch)
accelerator.end_training()
