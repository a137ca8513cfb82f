import json
from pathlib import Path

import torch
import torchvision
from harness import serve
from PIL import Image
from torchvision.transforms import v2


class Photos(torch.utils.data.Dataset):
    def __init__(self, files, transform):
        self.files, self.transform = files, transform

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        path, label = self.files[index]
        return self.transform(Image.open(path).convert("RGB")), label


def start(threads, listing, job, batch_size):
    modern = job == "modern"
    crop = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    torch.set_num_threads(1)
    steps = [
        *([v2.Resize(256), v2.CenterCrop(224)] if job == "eval" else crop),
        *([v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)] if modern else []),
        v2.PILToTensor(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), inplace=True),
        *([v2.RandomErasing(0.1, inplace=True)] if modern else []),
    ]
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=1000), v2.CutMix(num_classes=1000)])

    def mixed(samples):
        return mix(*torch.utils.data.default_collate(samples))

    loader = torch.utils.data.DataLoader(
        Photos(json.loads(Path(listing).read_text()), v2.Compose(steps)),
        batch_size,
        shuffle=True,
        num_workers=threads,
        collate_fn=mixed if modern else None,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    while True:
        for images, _ in loader:
            yield len(images)


if __name__ == "__main__":
    serve(start, torchvision.__version__)
