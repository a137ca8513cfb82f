import os
import tempfile

from harness import serve

import batchfeed as bf


def start(threads, folder, batch_size, recipe="imagenet_train", indexed=False, memory=None):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["BATCHFEED_CACHE"] = cache  # entry points that the user has must not count
        source = bf.open(folder)
        if indexed:
            bf.index(source)
        loader = bf.Loader(
            source,
            getattr(bf.recipes, recipe)(),
            batch_size=batch_size,
            shuffle=True,
            epochs=None,
            last_batch="rollover",
            keys=("image", "label"),
            workers=threads,
            cache=memory and bf.Cache(memory),
        )
        for images, _ in loader:
            yield len(images)


if __name__ == "__main__":
    serve(start, bf.__version__)
