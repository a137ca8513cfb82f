from harness import serve

import batchfeed as bf


def start(threads, path, storage_options, batch_size, disk=None, window=None):
    loader = bf.Loader(
        bf.open(path, storage_options=storage_options),
        bf.recipes.imagenet_train(),
        batch_size=batch_size,
        **({"sampler": bf.samplers.Blocks(window)} if window else {"shuffle": True}),
        epochs=None,
        last_batch="rollover",
        keys=("image", "label"),
        workers=threads,
        cache=disk and bf.Cache(disk=disk),
    )
    return (len(images) for images, _ in loader)


if __name__ == "__main__":
    serve(start, bf.__version__)
