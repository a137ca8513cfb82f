"""Score a pretrained ResNet-18 on ImageNet photos: python examples/classify.py FOLDER

FOLDER holds class folders named by WordNet id, such as n01440764; any subset will do. It needs
timm and torchvision, whose own transform is scored too. The weights come from huggingface.co.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable

import timm
import torch
from timm.data import ImageNetInfo
from torchvision import datasets, transforms

import batchfeed as bf


@torch.inference_mode()
def right_answers(model: torch.nn.Module, batches: Iterable, classes: list[str]) -> int:
    wordnet_ids = ImageNetInfo().label_names()
    truth = torch.tensor([wordnet_ids.index(name) for name in classes])
    return sum(int((model(images).argmax(1) == truth[labels]).sum()) for images, labels in batches)


def main(folder: str) -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()

    source = bf.open(folder)
    ours = bf.Loader(
        source, bf.recipes.imagenet_eval(), batch_size=50, keys=("image", "label"), output="torch"
    )
    print(f"batchfeed: {right_answers(model, ours, source.classes)} of {len(source)}")

    normalize = transforms.Normalize(bf.recipes.IMAGENET_MEAN, bf.recipes.IMAGENET_STD)
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), normalize]
    dataset = datasets.ImageFolder(folder, transforms.Compose(steps))
    theirs = torch.utils.data.DataLoader(dataset, batch_size=50)
    print(f"torchvision: {right_answers(model, theirs, dataset.classes)} of {len(dataset)}")


if __name__ == "__main__":
    main(sys.argv[1])
