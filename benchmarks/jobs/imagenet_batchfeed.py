from harness import serve

import batchfeed as bf


def start(threads, folder, batch_size, recipe="imagenet_train"):
    loader = bf.Loader(
        bf.open(folder),
        getattr(bf.recipes, recipe)(),
        batch_size=batch_size,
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
