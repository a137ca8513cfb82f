"""Segmentation and depth from one network: python examples/masks_and_depth.py FOLDER

FOLDER holds images/, masks/ in colour, labelmap.txt or class_dict.csv with the classes' colours,
and depth/ as 16-bit PNGs in millimetres, in which 0 means "not measured".
"""

import sys
from pathlib import Path

import torch
from torch import nn

import batchfeed as bf
from batchfeed import ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def main(folder: Path, size: int = 256, epochs: int = 20) -> tuple[float, float]:
    source = bf.sources.Pairs(folder / "images", folder / "masks", depth=folder / "depth")
    train, held_out = bf.sources.split(source, [0.8, 0.2])
    layers = []
    for before, dilation in ((3, 1), (24, 2), (24, 4)):
        layers += [nn.Conv2d(before, 24, 3, 1, dilation, dilation), nn.BatchNorm2d(24), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Conv2d(24, len(source.classes) + 1, 1)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 0.02)

    resize, normalize = ops.Resize((size, size)), ops.Normalize(0.5, 0.25)
    steps = [resize, ops.RandomRotation(10), ops.RandomHorizontalFlip(), normalize]
    options = {"keys": ("image", "mask", "depth"), "output": "torch", "device": DEVICE}
    for images, masks, depth in bf.Loader(
        train, steps, batch_size=8, shuffle=True, epochs=epochs, **options
    ):
        output, metres = model(images), depth[..., 0].float() / 1000
        # What the rotation brings into view is 255 in the mask, and a hole in the depth.
        loss = nn.functional.cross_entropy(output[:, 1:], masks, ignore_index=255)
        optimizer.zero_grad()
        (loss + (output[:, 0] - metres)[metres > 0].abs().mean()).backward()
        optimizer.step()

    right, errors = [], []
    loader = bf.Loader(held_out, [resize, normalize], batch_size=8, output="torch")
    for sample, output in bf.inference.predict(
        loader, model, tta=[[], [ops.RandomHorizontalFlip(1)]]
    ):
        mask, metres = sample["mask"], sample["depth"][..., 0].float() / 1000
        right.append((output[1:].argmax(0) == mask)[mask != 255])
        errors.append((output[0] - metres)[metres > 0].abs())
    accuracy, error = torch.cat(right).float().mean().item(), torch.cat(errors).mean().item()
    print(f"{accuracy:.1%} of the pixels have the right class, and depth is off by {error:.2f} m")
    return accuracy, error


if __name__ == "__main__":
    main(Path(sys.argv[1]))
