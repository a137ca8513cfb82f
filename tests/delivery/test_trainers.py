"""Loaders as they are, in Lightning and Keras."""

import json

import pytest
from support.streams import labels, numbers, python

import batchfeed as bf

pytestmark = pytest.mark.frameworks

LIGHTNING = """
import json, sys, lightning, numpy as np, torch, batchfeed as bf
from lightning.pytorch.callbacks import ModelCheckpoint

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.validated = torch.nn.Parameter(torch.ones(1)), [], []
    def training_step(self, batch):
        self.seen.append([self.current_epoch, batch["label"].tolist()])
        return (self.weight * batch["label"]).sum()
    def validation_step(self, batch):
        self.validated += batch["label"].tolist()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

def fit(resume=None, callbacks=()):
    def loader(count, **options):
        source = bf.sources.Arrays(label=np.arange(count))
        return bf.Loader(source, batch_size=3, output="torch", **options)
    trainer = lightning.Trainer(
        max_epochs=3, accelerator="cpu", logger=False, enable_progress_bar=False,
        enable_model_summary=False, enable_checkpointing=bool(callbacks), callbacks=list(callbacks),
    )
    trainer.fit(model := Model(), loader(11, shuffle=True), loader(8), ckpt_path=resume)
    return model

folder = sys.argv[1]
whole = fit(callbacks=[
    ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
    ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
    ModelCheckpoint(folder, "validated-{epoch}", save_top_k=-1, every_n_epochs=2,
                    save_on_train_epoch_end=False),
])
resumed = {name: fit(f"{folder}/{name}.ckpt").seen for name in sys.argv[2:]}
print(json.dumps([whole.seen, whole.validated, resumed]))
"""


def test_lightning_resumes_in_mid_epoch_and_at_its_end(tmp_path):
    pytest.importorskip("torch")
    done = {"step=1": 1, "step=4": 4, "step=6": 6, "epoch=1": 8, "validated-epoch=1": 8}
    printed = python(LIGHTNING, tmp_path, *done)
    whole, validated, resumed = json.loads(printed.splitlines()[-1])
    stream = labels(bf.Loader(numbers(11), batch_size=3, shuffle=True, epochs=3))
    assert whole == [[step // 4, batch] for step, batch in enumerate(stream)]
    assert validated == [*range(6), *[*range(8)] * 3]  # the sanity check stops after two batches
    assert resumed == {name: whole[steps:] for name, steps in done.items()}


KERAS = """
import json, keras, numpy as np, batchfeed as bf

source = bf.sources.Arrays(x=np.arange(12, dtype="f4")[:, None], label=np.arange(12))
loader = bf.Loader(source, batch_size=4, shuffle=True, epochs=None, keys=("x", "label"))
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile("sgd", lambda true, made: 0 * made[:, 0] + keras.ops.cast(true, "float32")[0])
firsts = []
class Note(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        firsts.append(round(float(logs["loss"]) * (batch + 1)) - sum(firsts[len(firsts) - batch:]))
model.fit(iter(loader), steps_per_epoch=len(loader), epochs=3, shuffle=False, verbose=0,
          callbacks=[Note()])
print(json.dumps(firsts))
"""


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_keras_takes_each_batch_once_and_in_order(tmp_path, backend):
    printed = python(KERAS, KERAS_BACKEND=backend, KERAS_HOME=str(tmp_path))
    stream = labels(bf.Loader(numbers(12), batch_size=4, shuffle=True, epochs=3))
    assert json.loads(printed.splitlines()[-1]) == [batch[0] for batch in stream]
