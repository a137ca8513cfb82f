"""Fine-tune a DETR from Hugging Face on a detection data set, and score it by COCO's rules.

    python examples/fine_tune_detr.py path/to/data.yaml --epochs 10

The data is anything with boxes and the splits train and val that `bf.open` knows: YOLO, COCO,
Pascal VOC and others. The model is a name on the hub, or a folder.
"""

import argparse

import torch
from transformers import AutoModelForObjectDetection

import batchfeed as bf


def on_device(values, device):
    return {name: value.to(device) for name, value in values.items() if torch.is_tensor(value)}


def train_epoch(model, loader, optimizer, device):
    model.train()
    losses = []
    for batch in loader:
        labels = [on_device(target, device) for target in batch["labels"]]
        loss = model(**on_device(batch, device), labels=labels).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        losses.append(loss.item())
    return sum(losses) / len(losses)


@torch.inference_mode()
def evaluate(model, loader, source, device):
    model.eval()
    metric = bf.detection.COCOMeanAP("bbox", source)
    for batch in loader:
        output = model(**on_device(batch, device))
        scores, labels = output.logits.softmax(-1)[..., :-1].max(-1)  # the last is "no object"
        # DETR's boxes are fractions of each image. The metric takes the batch's pixels.
        sides = torch.stack([target["size"] for target in batch["labels"]]).flip(1).repeat(1, 2)
        boxes = output.pred_boxes.cpu() * sides[:, None]
        metric.update(bf.detection.convert_boxes(boxes, "cxcywh", "xyxy"), labels, scores, batch)
    return metric.compute()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--size", type=int, default=480, help="of an image's short side")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    settings = parser.parse_args(arguments)

    training, validation = (bf.open(settings.data, split=split) for split in ("train", "val"))
    torch.manual_seed(0)
    model = AutoModelForObjectDetection.from_pretrained(
        settings.model, id2label=dict(enumerate(training.classes)), ignore_mismatched_sizes=True
    ).to(settings.device)
    backbone, heads = [], []
    for name, parameter in model.named_parameters():
        (backbone if "backbone" in name else heads).append(parameter)
    groups = [{"params": heads}, {"params": backbone, "lr": settings.learning_rate / 10}]
    optimizer = torch.optim.AdamW(groups, settings.learning_rate, weight_decay=1e-4)

    short, longest = settings.size, settings.size * 5 // 3
    options = {"batch_size": settings.batch_size, "collate": bf.collate.DETR(), "output": "torch"}
    recipe = bf.recipes.detr_train((short * 3 // 4, short), longest)
    with (
        bf.Loader(training, recipe, shuffle=True, **options) as batches,
        bf.Loader(validation, bf.recipes.detr_eval(short, longest), **options) as held_out,
    ):
        for epoch in range(1, settings.epochs + 1):
            loss = train_epoch(model, batches, optimizer, settings.device)
            scores = evaluate(model, held_out, validation, settings.device)
            print(f"epoch {epoch}: loss {loss:.3f}, AP {scores.mean:.3f}")
    print(scores)
    return scores


if __name__ == "__main__":
    main()
