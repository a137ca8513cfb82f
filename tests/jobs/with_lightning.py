"""Lightning's DDP, with `ModelCheckpoint` and `ckpt_path`."""

import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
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


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv2d(3, 1, 3)

    def training_step(self, batch):
        return self.layer(batch[0]).sum()

    def on_train_batch_end(self, outputs, batch, number):
        note_step(self.global_rank, self.global_step, self.current_epoch, batch)

    def validation_step(self, batch):
        pass

    def on_validation_end(self):
        note(self.global_rank, finished=self.current_epoch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


join_ranks()
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=int(os.environ["WORLD_SIZE"]),
    strategy="ddp",
    max_epochs=EPOCHS,
    callbacks=ModelCheckpoint(FOLDER, "{step}", every_n_train_steps=SAVED_STEP, save_top_k=-1),
    logger=False,
    num_sanity_val_steps=0,
)
loaders = training_loader(output="torch"), training_loader(output="torch")
saved = None if FATAL_STEP else FOLDER / f"step={SAVED_STEP}.ckpt"
trainer.fit(Model(), *loaders, ckpt_path=saved)
