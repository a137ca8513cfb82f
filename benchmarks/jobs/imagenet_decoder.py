"""Nothing but a whole decode by libjpeg-turbo, through OpenCV, of files that are in memory."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from harness import serve


def start(threads, listing, job, batch_size):
    cv2.setNumThreads(1)
    paths = sorted({path for path, _ in json.loads(Path(listing).read_text())})[:1000]
    files = [np.fromfile(path, np.uint8) for path in paths]
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    with ThreadPoolExecutor(threads) as pool:
        while True:
            yield from pool.map(lambda data: int(cv2.imdecode(data, flags) is not None), files)


if __name__ == "__main__":
    serve(start, cv2.__version__)
