from harness import serve

import batchfeed as bf


def start(threads, folder, job, batch_size, **options):
    if job == "lsj":
        source = bf.sources.COCO(f"{folder}/coco.json", f"{folder}/boxes/images/train", masks=True)
        recipe, collate = bf.recipes.lsj_train(**options), bf.collate.Torchvision()
    else:
        source = bf.open(f"{folder}/{job}/data.yaml", split="train")
        recipe = bf.recipes.yolo_train(**options)
        collate = bf.collate.Ultralytics("detect" if job == "boxes" else "segment")
    loader = bf.Loader(
        source,
        recipe,
        batch_size=batch_size,
        shuffle=True,
        epochs=None,
        collate=collate,
        workers=threads,
    )
    for batch in loader:
        yield len(batch[0] if job == "lsj" else batch["img"])


if __name__ == "__main__":
    serve(start, bf.__version__)
