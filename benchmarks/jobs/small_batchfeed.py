from harness import serve

import batchfeed as bf


def start(threads, folder, batch_size, output, mode=None):
    source = bf.sources.FashionMNIST(folder)
    ops = bf.generative.Preprocessor.fit(source, mode) if mode else bf.recipes.digits()
    loader = bf.Loader(
        source,
        ops,
        batch_size=batch_size,
        shuffle=True,
        epochs=None,
        keys=("image", "label"),
        workers=threads,
        output=output,
    )
    for images, _ in loader:
        yield len(images)


if __name__ == "__main__":
    serve(start, bf.__version__)
