import functools
import itertools
import random

import numpy as np
from harness import serve

BATCH = 16


def with_rasterio(path):
    import rasterio

    file = rasterio.open(path)
    return file.shape, lambda y, x, size: file.read(window=((y, y + size), (x, x + size)))


def with_tifffile(path):
    import tifffile

    file = tifffile.TiffFile(path)
    page = file.pages[0]
    side, across = page.tilewidth, page.chunked[1]

    @functools.lru_cache(maxsize=640)
    def tile(number):
        file.filehandle.seek(page.dataoffsets[number])
        data = file.filehandle.read(page.databytecounts[number])
        return page.decode(data, number, jpegtables=page.jpegtables)[0][0]

    def read(top, left, size):
        window = np.empty((size, size, 3), np.uint8)
        for y in range(-(top % side), size, side):
            for x in range(-(left % side), size, side):
                pixels = tile((top + y) // side * across + (left + x) // side)
                part = pixels[max(-y, 0) : size - y, max(-x, 0) : size - x]
                window[max(y, 0) : y + side, max(x, 0) : x + side] = part
        return window

    return page.shape[:2], read


def start(threads, by, path, size, overlap, shuffle):
    if by == "batchfeed":
        import batchfeed as bf

        tiles = bf.sources.Tiles(bf.sources.Images(path), size, overlap)
        loader = bf.Loader(tiles, batch_size=BATCH, shuffle=shuffle, epochs=None, workers=threads)
        return (len(batch["image"]) for batch in loader)
    shape, read = {"rasterio": with_rasterio, "tifffile": with_tifffile}[by](path)
    starts = ([*range(0, side - size, size - overlap), side - size] for side in shape)
    corners = list(itertools.product(*starts))
    if shuffle:
        random.Random(0).shuffle(corners)
    windows = (read(*corner, size) for corner in itertools.cycle(corners))
    return (len(np.stack([*itertools.islice(windows, BATCH)])) for _ in itertools.count())


if __name__ == "__main__":
    serve(start)
