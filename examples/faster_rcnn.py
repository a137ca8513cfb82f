"""Train torchvision's Faster R-CNN for a few steps on Pascal VOC, then score it.

    python examples/faster_rcnn.py VOCdevkit --year 2012 --steps 20

The model starts from random weights, so a short run shows the plumbing and scores about 0.
"""

import argparse
import itertools

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_fpn

import batchfeed as bf


def train(model, source, settings):
    loader = bf.Loader(
        source,
        bf.recipes.faster_rcnn_train(settings.short, settings.max_size),
        batch_size=settings.batch_size,
        shuffle=True,
        sampler=bf.samplers.Buckets(source.sizes),
        epochs=None,
        collate=bf.collate.Torchvision(),
        output="torch",
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9)
    model.train()
    with loader:
        for step, (images, targets) in enumerate(itertools.islice(loader, settings.steps), 1):
            images = [image.to(settings.device) for image in images]
            targets = [
                {name: target[name].to(settings.device) for name in ("boxes", "labels")}
                for target in targets
            ]
            loss = sum(model(images, targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step}: loss {loss.item():.3f}")


@torch.inference_mode()
def evaluate(model, source, settings):
    loader = bf.Loader(
        source,
        bf.recipes.faster_rcnn_eval(settings.short, settings.max_size),
        batch_size=settings.batch_size,
        collate=bf.collate.Torchvision(),
        output="torch",
    )
    metric = bf.detection.VOCMeanAP(
        points=11 if settings.year < 2010 else None, classes=source.classes
    )
    model.eval()
    with loader:
        for images, targets in loader:
            metric.update(model([image.to(settings.device) for image in images]), targets)
    return metric.compute()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root", help="a VOCdevkit folder")
    parser.add_argument("--year", type=int, default=2012)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--short", type=int, default=320)
    parser.add_argument("--max-size", type=int, default=640)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    settings = parser.parse_args(arguments)

    training = bf.sources.VOC(settings.root, [(settings.year, "train")])
    validation = bf.sources.VOC(settings.root, [(settings.year, "val")], training.classes)
    torch.manual_seed(0)
    model = fasterrcnn_mobilenet_v3_large_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=len(training.classes) + 1,
        min_size=settings.short,
        max_size=settings.max_size,
        box_batch_size_per_image=128,
        rpn_post_nms_top_n_test=100,
    ).to(settings.device)
    train(model, training, settings)
    result = evaluate(model, validation, settings)
    print(result)
    return result


if __name__ == "__main__":
    main()
