"""A multi-label competition, from CSV to submission: python examples/multi_label.py FOLDER

FOLDER holds train.csv (an id and tags parted by spaces), sample_submission.csv, train/ and test/.
Five models are trained, one for each fold, and each sees every test image and its mirror.
"""

import sys
from pathlib import Path

import torch
from torch import nn

import batchfeed as bf
from batchfeed import ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def fit(source, size: int, epochs: int) -> nn.Module:
    layers = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, len(source.classes))]
    model = nn.Sequential(*layers, *head).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    crop = ops.RandomResizedCrop(size, scale=(0.7, 1))
    steps = [crop, ops.RandomHorizontalFlip(), ops.MixUp(0.2), ops.Normalize(0.5, 0.25)]
    options = {"keys": ("image", "label"), "output": "torch", "device": DEVICE}
    for images, tags in bf.Loader(
        source, steps, batch_size=32, shuffle=True, epochs=epochs, **options
    ):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(images), tags).backward()
        optimizer.step()
    return nn.Sequential(model, nn.Sigmoid())


def scores(model: nn.Module, source, size: int) -> torch.Tensor:
    loader = bf.Loader(source, [ops.Resize((size, size)), ops.Normalize(0.5, 0.25)], batch_size=64)
    views = [[], [ops.RandomHorizontalFlip(1)]]
    return torch.stack([output for _, output in bf.inference.predict(loader, model, tta=views)])


def main(folder: Path, size: int = 128, epochs: int = 10) -> None:
    labelled = bf.sources.Table(folder / "train.csv", tags=" ")
    test = bf.sources.Table(folder / "sample_submission.csv", label=False)
    mean = 0
    for fold, (train, held_out) in enumerate(bf.sources.folds(labelled, 5, stratify=True)):
        model = fit(train, size, epochs)
        right = (scores(model, held_out, size).numpy() > 0.5) == held_out.labels
        print(f"fold {fold}: {right.mean():.1%} of the held-out tags are right")
        mean = mean + scores(model, test, size) / 5
    bf.inference.write_submission("submission.csv", test, mean, classes=labelled.classes, tags=" ")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
