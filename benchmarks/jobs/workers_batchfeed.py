import os

from harness import serve

import batchfeed as bf


def in_pure_python(sample):
    """Work that needs the GIL throughout."""
    return sample | {"checksum": sum(value * value % 7 for value in range(100_000))}


def start(threads, folder, batch_size, kind, python_op):
    os.environ["RAY_ADDRESS"] = "local"  # never a cluster that happens to run here
    ops = [bf.ops.RandomResizedCrop(224), bf.ops.RandomHorizontalFlip()]
    loader = bf.Loader(
        bf.open(folder),
        [*ops, in_pure_python] if python_op else ops,
        batch_size=batch_size,
        shuffle=True,
        epochs=None,
        last_batch="rollover",
        keys=("image", "label"),
        workers={
            "threads": int,
            "processes": bf.Processes,
            "ray": bf.Ray,
        }[kind](threads),
    )
    for images, _ in loader:
        yield len(images)


if __name__ == "__main__":
    serve(start)
