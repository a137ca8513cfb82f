from harness import serve

import batchfeed as bf


def start(threads, path):
    loader = bf.Loader(
        bf.open(path),
        bf.recipes.imagenet_train(),
        batch_size=64,
        shuffle=True,
        epochs=None,
        last_batch="rollover",
        keys=("image", "label"),
        workers=threads,
    )
    for images, _ in loader:
        yield len(images)


if __name__ == "__main__":
    serve(start, bf.__version__)
