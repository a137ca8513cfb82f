import os
from pathlib import Path

import numpy as np
import torch
from harness import serve
from PIL import Image, ImageOps
from torchvision import datasets, transforms

import batchfeed as bf
import batchfeed.torch

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LENGTH = 50_000  # long epochs spare both loaders their stalls between epochs


class Photos(torch.utils.data.Dataset):
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return LENGTH

    def __getitem__(self, index):
        image = Image.open(self.paths[index % len(self.paths)]).convert("RGB")
        return self.transform(image), index


class Digits(Photos):
    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.paths[index % len(self.paths)])), index


def segments(paths, masks):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations
    import cv2

    cv2.setNumThreads(0)

    class Segments(Photos):
        def __getitem__(self, index):
            path = self.paths[index % len(self.paths)]
            image = cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)
            mask = cv2.imread(f"{masks}/{path.stem}.png", cv2.IMREAD_GRAYSCALE)
            result = self.transform(image=image, mask=mask)
            return result["image"], result["mask"]

    steps = [
        albumentations.RandomResizedCrop((320, 320), scale=(0.5, 1)),
        albumentations.HorizontalFlip(),
        albumentations.Affine(scale=(0.9, 1.1), rotate=(-15, 15), p=0.5),
        albumentations.RandomBrightnessContrast(),
        albumentations.Normalize(MEAN, STD),
        albumentations.ToTensorV2(),
    ]
    return Segments(paths, albumentations.Compose(steps))


def dataset_for(row, photos, masks):
    paths = sorted(Path(photos).glob("*/*"))
    crop = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    steps = [*crop, transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    own_step = transforms.Lambda(ImageOps.mirror)
    if row == "albumentations":
        return segments(paths, masks)
    if row == "tiny":
        digits = np.random.default_rng(0).integers(0, 256, (1000, 28, 28), np.uint8)
        return Digits(digits, transforms.Compose([own_step, transforms.ToTensor()]))
    if row in ("own", "python"):
        return Photos(paths, transforms.Compose([own_step] * (row == "python") + steps))
    transform = transforms.Compose(steps)
    if row == "timm":
        from timm.data import create_transform

        transform = create_transform(
            224,
            True,
            auto_augment="rand-m9-mstd0.5-inc1",
            interpolation="bicubic",
            re_prob=0.25,
            re_mode="pixel",
        )
    dataset = datasets.ImageFolder(photos, transform)
    dataset.samples *= -(-LENGTH // len(dataset))
    return dataset


def start(threads, row, photos, masks, loader, batch_size):
    torch.set_num_threads(1)
    if loader == "bf.Loader":
        options = {"keys": ("image", "label"), "output": "torch", "workers": threads}
        source, ops = bf.sources.ImageFolder(photos), bf.recipes.imagenet_train()
        batches = bf.Loader(
            source, ops, batch_size=batch_size, shuffle=True, epochs=None, **options
        )
    else:
        kind = batchfeed.torch.DataLoader if loader == "drop-in" else torch.utils.data.DataLoader
        dataset = dataset_for(row, photos, masks)
        batches = kind(
            dataset, batch_size, shuffle=True, num_workers=threads, persistent_workers=True
        )
    while True:
        for images, _ in batches:
            yield len(images)


if __name__ == "__main__":
    serve(start)
