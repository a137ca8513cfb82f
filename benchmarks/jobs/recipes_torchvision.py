"""Large-scale jitter with torchvision's v2 transforms, on bytes until the end as it advises."""

import torch
import torchvision
from harness import serve
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2


def start(threads, folder, job, batch_size):
    torch.set_num_threads(1)
    transforms = v2.Compose(
        [
            v2.ToImage(),
            v2.ScaleJitter((1024, 1024)),
            v2.RandomCrop(1024, pad_if_needed=True, fill={tv_tensors.Image: 128, "others": 0}),
            v2.RandomHorizontalFlip(),
            v2.SanitizeBoundingBoxes(),
            v2.ToDtype(torch.float32, scale=True),
            v2.ToPureTensor(),
        ]
    )
    coco = datasets.CocoDetection(
        f"{folder}/boxes/images/train", f"{folder}/coco.json", transforms=transforms
    )
    loader = torch.utils.data.DataLoader(
        datasets.wrap_dataset_for_transforms_v2(coco, ("boxes", "labels", "masks")),
        batch_size,
        shuffle=True,
        num_workers=threads,
        collate_fn=lambda samples: tuple(zip(*samples, strict=True)),
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    while True:
        for images, _ in loader:
            yield len(images)


if __name__ == "__main__":
    serve(start, torchvision.__version__)
