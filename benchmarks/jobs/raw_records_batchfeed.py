from harness import serve

import batchfeed as bf


def start(threads, path):
    loader = bf.Loader(
        bf.open(path),
        bf.recipes.digits(mean=0.5, std=1),
        batch_size=128,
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
