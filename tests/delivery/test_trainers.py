"""Loaders as they are, in Lightning and Keras."""

import importlib.util
import json

import numpy as np
import pytest
from support.streams import labels, numbers, python

import batchfeed as bf

pytestmark = pytest.mark.frameworks

FIT = """
import json, os, sys, lightning, numpy as np, torch, batchfeed as bf
from lightning.pytorch.callbacks import ModelCheckpoint

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.rates = torch.nn.Parameter(torch.ones(1)), [], []
        self.epochs, self.validated = [], []
    def training_step(self, batch):
        self.seen.append([part[0].tolist() for part in (batch if type(batch) is list else [batch])])
        self.epochs.append(self.current_epoch)
        return self.weight.sum()
    def validation_step(self, batch):
        self.validated += batch[0].tolist()
        self.rates.append(self.trainer.optimizers[0].param_groups[0]["lr"])
    def configure_optimizers(self):
        if os.environ.get("ESTIMATE"):
            self.trainer.estimated_stepping_batches
        optimizer = torch.optim.SGD(self.parameters(), 1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

def loader(count, batch_size, shuffle=True, **options):
    source = bf.sources.Arrays(label=np.arange(count))
    return bf.Loader(source, batch_size=batch_size, shuffle=shuffle, keys=("label",), **options)

def fit(train, resume=None, callbacks=(), validation=None, epochs=4, sanity=0):
    trainer = lightning.Trainer(
        max_epochs=epochs, accelerator="cpu", logger=False, enable_progress_bar=False,
        enable_model_summary=False, enable_checkpointing=bool(callbacks), callbacks=list(callbacks),
        num_sanity_val_steps=sanity,
    )
    trainer.fit(model := Model(), train, validation or loader(2, 2), ckpt_path=resume)
    return model
"""

EVEN = """
def even(**options):
    train, validation = loader(11, 3, output="torch"), loader(8, 3, False, output="torch")
    model = fit(train, validation=validation, epochs=3, sanity=2, **options)
    return [[epoch, batch] for epoch, (batch,) in zip(model.epochs, model.seen)], model.validated

folder = f"{sys.argv[1]}/even"
whole = even(callbacks=[
    ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
    ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
    ModelCheckpoint(folder, "validated-{epoch}", save_top_k=-1, every_n_epochs=2,
                    save_on_train_epoch_end=False),
])
names = ["step=1", "step=4", "step=6", "epoch=1", "validated-epoch=1"]
plain = [*whole, {name: even(resume=f"{folder}/{name}.ckpt")[0] for name in names}]
"""

UNEVEN = """
def run(name, make, resumes):
    folder = f"{sys.argv[1]}/{name}"
    by_step = ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    by_epoch = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    validated = ModelCheckpoint(folder, "val", monitor="step", save_on_train_epoch_end=False)
    whole = fit(make(), callbacks=[by_step, by_epoch, validated])
    return whole.seen, whole.rates, {n: fit(make(), f"{folder}/{n}.ckpt").seen for n in resumes}

two = run("two", lambda: [loader(32, 4), loader(8, 4)], ["epoch=1", "step=11", "step=12"])
names = ["epoch=0", "epoch=1", "step=1", "step=2", "step=4", "step=5", "val"]
rolled = run("rolled", lambda: loader(11, 4, last_batch="rollover"), names)

run("plain", lambda: loader(23, 6), [])
def resized(name, size, checkpoints, **options):
    path = f"{sys.argv[1]}/{name}/%s.ckpt"
    count = 23 if name == "plain" else 11
    fits = {n: fit(loader(count, size, **options), path % n) for n in checkpoints}
    return {n: [sum((step[0] for step in m.seen), []), m.rates] for n, m in fits.items()}
names = ["step=1", "step=3", "step=4", "val"]
other_sizes = [resized("plain", 2, names), resized("plain", 12, names)]
rolled_small = resized("rolled", 1, ["step=1", "epoch=0"], last_batch="rollover")
os.environ["ESTIMATE"] = "1"
other_sizes.append(resized("plain", 2, names))
print(json.dumps([two, rolled, other_sizes, rolled_small, plain]))
"""


def stream(count, **options):
    return labels(bf.Loader(numbers(count), shuffle=True, **{"batch_size": 4} | options))


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    """All of Lightning's runs share one interpreter, as importing it takes most of their time."""
    if not importlib.util.find_spec("lightning"):
        pytest.skip("Lightning is not installed")
    printed = python(FIT + EVEN + UNEVEN, tmp_path_factory.mktemp("fits"), timeout=300)
    return json.loads(printed.splitlines()[-1])


def test_lightning_resumes_in_mid_epoch_and_at_its_end(fits):
    whole, validated, resumed = fits[4]
    assert whole == [[n // 4, batch] for n, batch in enumerate(stream(11, batch_size=3, epochs=3))]
    assert validated == [*range(6), *[*range(8)] * 3]  # the sanity check stops after two batches
    done = {"step=1": 1, "step=4": 4, "step=6": 6, "epoch=1": 8, "validated-epoch=1": 8}
    assert resumed == {name: whole[steps:] for name, steps in done.items()}


def test_lightning_gets_fresh_batches_from_the_shorter_of_two_loaders(fits):
    seen, _, resumed = fits[0]
    assert seen == list(map(list, zip(stream(32, epochs=4), stream(8, epochs=16), strict=True)))
    assert resumed == {"epoch=1": seen[16:], "step=11": seen[11:], "step=12": seen[12:]}


def test_lightning_takes_every_row_of_epochs_that_roll_over(fits):
    seen, rates, resumed = fits[1]
    assert seen == [[batch] for batch in stream(11, epochs=4, last_batch="rollover")]
    assert np.size(seen) == 44
    assert rates == [0.5, 0.25, 0.125, 0.0625]  # each epoch is validated and steps the scheduler
    done = {"epoch=0": 2, "epoch=1": 5, "step=1": 1, "step=2": 2, "step=4": 4, "step=5": 5}
    assert resumed == {name: seen[steps:] for name, steps in (done | {"val": 2}).items()}


def test_lightning_resumes_with_another_global_batch(fits):
    """The last of these reads `estimated_stepping_batches`, so that Lightning loads no state."""
    (rows,) = np.reshape(stream(23, batch_size=23, epochs=4), (1, -1)).tolist()
    rates = [0.5, 0.25, 0.125, 0.0625]
    for resumed in fits[2]:
        assert resumed == {
            "step=1": [rows[6:], rates],
            "step=3": [rows[18:], rates],
            "step=4": [rows[23:], rates[1:]],
            "val": [rows[23:], rates[1:]],
        }


def test_lightning_loses_no_row_that_a_larger_batch_rolled_over(fits):
    rows = np.ravel(stream(11, batch_size=11, epochs=4)).tolist()
    assert fits[3]["step=1"][0] == rows[4:]
    assert fits[3]["epoch=0"][0] == rows[8:41]  # three epochs of 11 steps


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
