import json
import os
import tempfile
from pathlib import Path

import torch
import torchvision
from harness import serve
from imagenet_torchvision import Photos
from torchvision.transforms import v2

import batchfeed as bf

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def with_batchfeed(files, batch_size, threads, device):
    paths, labels = zip(*files, strict=True)
    return bf.Loader(
        bf.sources.With(bf.sources.Images(paths), label=list(labels)),
        bf.recipes.imagenet_train(layout="channels_last"),
        batch_size=batch_size,
        shuffle=True,
        epochs=None,
        last_batch="discard",
        keys=("image", "label"),
        workers=threads,
        output="torch",
        device=device,
    )


def with_dali(files, batch_size, threads, device):
    """On a GPU it decodes, resizes and normalises there."""
    from nvidia import dali
    from nvidia.dali import fn
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    on_gpu = device == "cuda"

    @dali.pipeline_def(batch_size=batch_size, num_threads=threads, device_id=0 if on_gpu else None)
    def photos(paths, labels):
        jpegs, classes = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
        crops = fn.decoders.image_random_crop(
            jpegs,
            device="mixed" if on_gpu else "cpu",
            random_area=(0.08, 1),
            random_aspect_ratio=(3 / 4, 4 / 3),
        )
        images = fn.crop_mirror_normalize(
            fn.resize(crops, size=(224, 224)),
            mirror=fn.random.coin_flip(),
            mean=[255 * value for value in MEAN],
            std=[255 * value for value in STD],
            output_layout="HWC",
        )
        return images, classes.gpu() if on_gpu else classes

    pipeline = photos(*map(list, zip(*files, strict=True)))
    for (batch,) in DALIGenericIterator(pipeline, ["image", "label"]):
        yield batch["image"].permute(0, 3, 1, 2), batch["label"][:, 0].long()


def with_pytorch(files, batch_size, threads, device):
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    loader = torch.utils.data.DataLoader(
        Photos(files, v2.Compose(steps)),
        batch_size,
        shuffle=True,
        num_workers=threads,
        pin_memory=device == "cuda",
        drop_last=True,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    while True:
        for batch in loader:
            images, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
            yield images.contiguous(memory_format=torch.channels_last), labels


LOADERS = {
    "batchfeed": with_batchfeed,
    "no loader": lambda *arguments: with_batchfeed(*arguments).repeat_batch(),
    "DALI": with_dali,
    "PyTorch": with_pytorch,
}


def start(threads, loader, listing, batch_size, device, gpus):
    os.environ["CUDA_VISIBLE_DEVICES"] = gpus  # the harness hides them
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet50().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9)
    files = json.loads(Path(listing).read_text())
    ends = []  # of the steps that the GPU may still be working on
    with tempfile.TemporaryDirectory() as os.environ["BATCHFEED_CACHE"]:  # without entry points
        for images, labels in LOADERS[loader](files, batch_size, threads, device):
            assert images.is_contiguous(memory_format=torch.channels_last)
            with torch.autocast(device, torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if device == "cuda":  # the count stays within one step of the GPU, which never idles
                ends.append(torch.cuda.Event(blocking=True))
                ends[-1].record()
                if len(ends) > 1:
                    ends.pop(0).synchronize()
            yield len(images)


if __name__ == "__main__":
    serve(start)
