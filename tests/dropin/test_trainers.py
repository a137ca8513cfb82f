"""Trainers rebuild a loader to shard it. Each must end up with ours, and with every sample once."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

pytestmark = pytest.mark.frameworks

RANK = """
import json, os, sys
import accelerate, lightning, torch
from transformers import Trainer, TrainingArguments
from torchvision import datasets, transforms
from batchfeed.torch import DataLoader

other = os.fork()  # the two ranks share the imports, which take longer than the training
os.environ["RANK"] = os.environ["LOCAL_RANK"] = "0" if other else "1"
folder, out = sys.argv[1:]
steps = transforms.Compose([transforms.RandomResizedCrop(4), transforms.ToTensor()])
photos = datasets.ImageFolder(folder, steps)
photos.samples = [(photos.samples[n % 11][0], n) for n in range(16)]
report = {}

class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(4, 1), []
    def training_step(self, batch):
        assert type(self.trainer.train_dataloader) is DataLoader
        self.seen.append([batch[1].tolist(), batch[0].sum().item()])
        return self.layer(batch[0]).mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

def fit(checkpoint=None):
    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        out, "{step}", save_top_k=-1, every_n_train_steps=5, enable_version_counter=False)
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, logger=False,
        callbacks=[saving], enable_progress_bar=False, enable_model_summary=False)
    trainer.fit(model := Lit(), DataLoader(photos, 2, True), ckpt_path=checkpoint)
    return model.seen

torch.manual_seed(0)
report["lightning"] = fit()
report["lightning resumed"] = fit(f"{out}/step=5.ckpt")

accelerator = accelerate.Accelerator(cpu=True)
first, second = (accelerator.prepare(DataLoader(photos, 2, True)) for _ in "ab")
assert "no processes" in first.explain()
assert not hasattr(accelerator.prepare(torch.utils.data.DataLoader(photos)), "explain")
report["accelerate"] = []
for number, (images, labels) in enumerate(first):
    report["accelerate"].append([labels.tolist(), images.sum().item()])
    if number == 0:
        state = first.state_dict()
second.load_state_dict(state)
report["accelerate resumed"] = [[labels.tolist(), x.sum().item()] for x, labels in second]

class Model(torch.nn.Linear):
    def forward(self, pixels, labels):
        report.setdefault("trainer", []).append([labels.tolist()])
        return {"loss": super().forward(pixels).mean()}

def collate(samples):
    return dict(zip(("pixels", "labels"), torch.utils.data.default_collate(samples)))

class OurTrainer(Trainer):
    def get_train_dataloader(self):
        return self.accelerator.prepare(DataLoader(photos, 2, True, collate_fn=collate))

settings = TrainingArguments(
    out, use_cpu=True, num_train_epochs=1, per_device_train_batch_size=2, report_to=[],
    save_strategy="no", ddp_backend="gloo")
OurTrainer(Model(4, 1), settings, train_dataset=photos).train()
with open(f"{out}/{accelerator.process_index}.json", "w") as file:
    json.dump(report, file)
torch.distributed.destroy_process_group()
assert not other or os.waitpid(other, 0)[1] == 0
"""


def test_lightning_accelerate_and_the_trainer_on_two_ranks(folder, tmp_path):
    (script := tmp_path / "rank.py").write_text(RANK)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2"}
    job |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    job |= {"LOCAL_WORLD_SIZE": "2", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, script, folder, tmp_path]
    ranks = subprocess.Popen(command, env=os.environ | job, start_new_session=True)
    try:
        assert ranks.wait(300) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(ranks.pid, signal.SIGKILL)
    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01"]
    for name in ("lightning", "accelerate", "trainer"):
        labels = [label for report in reports for step in report[name][:4] for label in step[0]]
        assert sorted(labels) == list(range(16)), name
    for report in reports:
        assert report["lightning resumed"] == report["lightning"][5:]
        assert report["accelerate resumed"] == report["accelerate"][1:]
