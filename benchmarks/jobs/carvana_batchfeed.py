from harness import serve

import batchfeed as bf


def start(threads, folder, size, batch_size, keras):
    source, ops = bf.open(folder, binary=True), bf.recipes.segmentation_train(size, keras=keras)
    endless = {"shuffle": True, "epochs": None, "last_batch": "rollover"}
    keys = ("image", "mask")
    loader = bf.Loader(source, ops, batch_size=batch_size, keys=keys, workers=threads, **endless)
    return (len(images) for images, _ in loader)


if __name__ == "__main__":
    serve(start, bf.__version__)
