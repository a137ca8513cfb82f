"""Train a small U-Net on a folder laid out as Carvana's, and write the submission.

    python examples/unet.py FOLDER --size 128 --epochs 10

FOLDER holds train/, train_masks/ and test/. Without test/, the submission is for the
validation images.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import batchfeed as bf

IGNORE = 255  # where augmentation moved the picture away


def block(inputs: int, outputs: int) -> nn.Module:
    layers = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """(B, 3, H, W) images to (B, H, W) logits."""

    def __init__(self, widths: tuple[int, ...] = (8, 16, 32, 64)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.up = nn.ModuleList(
            block(widths[i + 1] + widths[i], widths[i]) for i in reversed(range(len(widths) - 1))
        )
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for layer in self.down[:-1]:
            skips.append(layer(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for layer, skip in zip(self.up, reversed(skips), strict=True):
            x = layer(torch.cat([functional.interpolate(x, skip.shape[2:]), skip], dim=1))
        return self.head(x)[:, 0]


def loss_of(logits: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """Cross-entropy plus one minus the soft Dice score."""
    known = masks != IGNORE
    logits, truth = logits[known], masks[known].float()
    guess = logits.sigmoid()
    dice = (2 * (guess * truth).sum() + 1) / (guess.sum() + truth.sum() + 1)
    return functional.binary_cross_entropy_with_logits(logits, truth) + 1 - dice


def train(model: nn.Module, source: bf.sources.Source, options: argparse.Namespace) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    loader = bf.Loader(
        source,
        bf.recipes.segmentation_train(options.size),
        batch_size=options.batch_size,
        shuffle=True,
        keys=("image", "mask"),
        output="torch",
    )
    with loader:
        while loader.epoch < options.epochs:
            total = 0.0
            for images, masks in loader:
                loss = loss_of(model(images.to(options.device)), masks.to(options.device))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.item()
            print(f"epoch {loader.epoch}: loss {total / len(loader):.3f}")


def full_size_masks(
    model: nn.Module, source: bf.sources.Source, options: argparse.Namespace
) -> Iterator[tuple[str, np.ndarray]]:
    """Each image's file name and predicted mask."""
    ops = bf.recipes.segmentation_eval(options.size)
    with bf.Loader(source, ops, batch_size=options.batch_size, keys=("image", "key")) as loader:
        for sample, logits in bf.inference.predict(loader, model.eval()):
            logits = bf.inference.restore_map(logits, sample["transform"], sample["original_size"])
            yield Path(sample["key"]).name, logits > 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", default="submission.csv")
    options = parser.parse_args()

    pairs = bf.sources.Pairs(options.folder / "train", options.folder / "train_masks", binary=True)
    training, validation = bf.sources.split(pairs, [0.8, 0.2])
    torch.manual_seed(0)
    model = UNet().to(options.device)
    train(model, training, options)

    scores = []
    guesses = full_size_masks(model, validation, options)
    for sample, (_, guess) in zip(validation, guesses, strict=True):
        truth = np.asarray(sample["mask"]) == 1
        scores.append((2 * (guess & truth).sum() + 1) / (guess.sum() + truth.sum() + 1))
    print(f"validation Dice at full size: {np.mean(scores):.4f}")

    folder = options.folder / "test"
    test = bf.sources.Images(folder) if folder.is_dir() else validation
    count = bf.rle.write_submission(options.out, full_size_masks(model, test, options), "rows")
    print(f"wrote {count} masks to {options.out}")


if __name__ == "__main__":
    main()
