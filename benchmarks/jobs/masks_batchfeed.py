from harness import serve

import batchfeed as bf


def start(threads, folder, masks, size, reading):
    source = bf.sources.Pairs(f"{folder}/images", f"{folder}/{masks}", **reading)
    endless = {"shuffle": True, "epochs": None, "last_batch": "rollover"}
    ops, keys = bf.recipes.segmentation_train(size), ("image", "mask")
    loader = bf.Loader(source, ops, batch_size=16, keys=keys, workers=threads, **endless)
    return (len(images) for images, _ in loader)


if __name__ == "__main__":
    serve(start)
