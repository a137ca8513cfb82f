"""The set-up of the manual's page on huge images."""

from pathlib import Path

import numpy as np
import tifffile

from support import pages
from support.images import scenery


def page():
    image = np.tile(scenery(250, 260), (4, 4, 1))
    for folder, pixels in (("images", image), ("masks", image[..., 0] // 100)):
        Path("aerial", folder).mkdir(parents=True)
        tifffile.imwrite(f"aerial/{folder}/a.tif", pixels, tile=(256, 256))
    pages.voc()
    found = {"boxes": np.float32([[5, 5, 30, 30]]), "labels": [0], "scores": [0.5]}
    return {"segment": lambda images: images, "detect": lambda images: [found] * len(images)}
