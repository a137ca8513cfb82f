"""What the code in the manual takes for granted: small data sets, and the reader's own objects.

Each function prepares the current folder for a page, and returns the names that the page uses
without defining them.
"""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import batchfeed as bf
from support import annotations, records, small
from support.annotations import picture, write
from support.images import encode, noise, scenery, write_folder

RECORDED = Path(__file__).parents[1] / "recorded" / "records"


def photos():
    write_folder(Path("photos"), 21)
    return {"source": bf.open("photos"), "ops": bf.recipes.imagenet_train(32)}


def workers():
    return {"dataset": photos()["source"], "area": lambda sample: sample["image"].size}


def voc():
    for year in (2007, 2012):
        files = {
            f"{year}_{i}": annotations.voc_xml(("cat", 5, 5, 30, 40), ("dog", 20, 9, 60, 30))
            for i in range(4)
        }
        ids = "\n".join(files)
        annotations.voc_tree(Path(f"VOCdevkit/VOC{year}"), files, train=ids, trainval=ids)
    return {}


def _coco():
    content = annotations.coco_content(
        {"bbox": [4, 4, 20, 30], "segmentation": [[4, 4, 24, 4, 24, 34, 4, 34]]}, images=2
    )
    for image in content["images"]:
        picture(Path("coco/val2017", image["file_name"]))
    return write(Path("coco/annotations/instances_val2017.json"), content), "coco/val2017"


def detection_data():
    voc()
    write(Path("exports/helmets/data.yaml"), "train: images/val\nval: images/val\nnames: [helmet]")
    write(Path("exports/helmets/labels/val/a.txt"), "0 0.5 0.5 0.4 0.4\n")
    picture(Path("exports/helmets/images/val/a.jpg"))
    return {"source": bf.sources.COCO(*_coco())}


def detection():
    def detect(images):
        rows = (len(images), 1)
        return np.full((*rows, 4), [50.0, 50, 370, 500]), np.zeros(rows, int), np.ones(rows)

    voc()
    _coco()
    return {"detect": detect, "json": json, "Path": Path}


def samplers():
    photos()
    return voc()


def digits():
    for name in ("MNIST", "FashionMNIST"):
        small.write_mnist(Path("data", name, "raw"), *small.digits(128))
    write(Path("data/zip.train"), "".join(f"{i} {'-1 0.5 ' * 128}\n" for i in range(10)))
    return {}


def generative():
    import torch

    digits()
    return {
        "torch": torch,
        "flow": torch.distributions.Independent(torch.distributions.Normal(torch.zeros(784), 1), 1),
        "generator": torch.nn.Linear(32, 6),
        "critic": torch.nn.Linear(6, 1),
        "real": torch.ones(4, 6),
    }


def tables():
    for name in ("a", "b"):
        for folder in ("carvana/train", "carvana/test", "train", "train/images"):
            picture(Path(folder, f"{name}.jpg"))
        mask = np.tri(48, 64, dtype=np.uint8) * 255
        write(Path(f"carvana/train_masks/{name}_mask.gif"), encode(mask, "GIF"))
    write(Path("labels.csv"), "id,breed\na,pug\nb,collie\n")
    write(Path("train.csv"), "id,rle_mask\na,1 5\nb,\n")
    for name in ("a", "b"):
        for folder in ("test", "scenes/images"):
            picture(Path(folder, f"{name}.jpg"))
        for folder in ("scenes/masks", "scenes/depth"):
            write(Path(folder, f"{name}.png"), encode(mask // 50, "PNG"))
    for number in range(10):
        picture(Path(f"scans/s{number}.jpg"))
    rows = "".join(f"s{number},p{number // 2},{number % 2}\n" for number in range(10))
    write(Path("scans.csv"), "id,patient,label\n" + rows)
    write(Path("sample_submission.csv"), "id,collie,pug\nb,0.5,0.5\na,0.5,0.5\n")
    return {"model": lambda images: images[:, :2].mean(axis=(2, 3))}


def segmentation():
    import torch

    tables()
    return {"model": torch.nn.Conv2d(3, 1, 1)}


def replay():
    screen, rng = noise(40, 30), np.random.default_rng(0)
    return {
        "env": SimpleNamespace(
            reset=lambda: (screen, {}),
            step=lambda action: (screen, 1.0, rng.random() < 0.02, False, {}),
        ),
        "network": lambda states: np.zeros((len(states), 3), np.float32),
        "target": lambda states: np.ones((len(states), 3), np.float32),
        "huber": lambda given, wanted: np.abs(given - wanted).mean(),
    }


def _shards(pattern, count, first):
    """The first shard holds the bytes `first`, and the others are empty."""
    for number in range(count):
        write(Path(pattern.format(number)), b"" if number else first)


def tensorflow():
    shutil.copytree(RECORDED / "tfds", "tensorflow_datasets")
    first = b"".join(path.read_bytes() for path in sorted(RECORDED.glob("imagenet/train-*")))
    _shards("imagenet/train-{:05}-of-01024", 1024, first)
    return {}


def record_files():
    tensorflow()
    jpeg = encode(scenery(20, 30))
    write(Path("train.rec"), records.recordio_frame(records.image_record(1, jpeg)))
    for number in range(146):
        with bf.writers.TarWriter(write(Path(f"shards/train-{number:04}.tar"), b"")) as writer:
            writer.write(str(number), {"jpg": jpeg, "cls": 1})
    scan = {"raw": bytes(64 * 64 * 2), "bbox": [1.0, 2.0, 30.0, 40.0], "slc": 7}
    records.write_examples(Path("scans-0"), [scan])
    return {"jpeg": jpeg}


def video():
    from support.videos import moving, write_video

    frames = moving(64)
    write_video(Path("kinetics/train/waving/a.mp4"), frames)
    clip = records.example(
        {"clip/label/index": 1}, {"image/encoded": [encode(frame) for frame in frames[:32]]}
    )
    _shards("train-{:05}-of-00128", 128, records.framed([clip]))
    return {}
