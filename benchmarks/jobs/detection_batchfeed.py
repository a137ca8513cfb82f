from harness import serve

import batchfeed as bf

RECIPES = {
    "c4": lambda: bf.recipes.faster_rcnn_train(600, 1000, bf.detection.Anchors.c4()),
    "fpn": lambda: bf.recipes.faster_rcnn_train(800, 1333, bf.detection.Anchors.fpn()),
    "yolo": lambda: bf.recipes.yolo3_train(416, num_classes=20),
}


def start(threads, root, splits, batch_size, recipe):
    loader = bf.Loader(
        bf.sources.VOC(root, [tuple(split) for split in splits]),
        RECIPES[recipe](),
        batch_size=batch_size,
        shuffle=True,
        epochs=None,
        last_batch="rollover",
        workers=threads,
    )
    for batch in loader:
        yield len(batch["image"])


if __name__ == "__main__":
    serve(start, bf.__version__)
