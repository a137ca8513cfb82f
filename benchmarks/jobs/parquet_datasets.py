import glob
import os

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import datasets
import torch
from harness import serve
from torchvision.transforms import v2


def start(threads, pattern, cache):
    torch.set_num_threads(1)
    steps = v2.Compose(
        [
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.PILToTensor(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), inplace=True),
        ]
    )

    def transform(rows):
        return rows | {"image": [steps(image.convert("RGB")) for image in rows["image"]]}

    rows = datasets.Dataset.from_parquet(sorted(glob.glob(pattern)), cache_dir=cache)
    loader = torch.utils.data.DataLoader(
        rows.with_transform(transform),
        64,
        shuffle=True,
        num_workers=threads,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    while True:
        for batch in loader:
            yield len(batch["label"])


if __name__ == "__main__":
    serve(start, datasets.__version__)
