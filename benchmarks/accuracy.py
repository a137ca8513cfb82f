"""How far imagenet_eval lies from Pillow's resize and centre crop, in 8-bit levels."""

from __future__ import annotations

import argparse

import numpy as np
from PIL import Image

import batchfeed as bf


def pillow(path: str, interpolation: str) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    size = [side * 256 // min(image.size) for side in image.size]
    left, top = (round((side - 224) / 2) for side in size)
    resized = image.resize(size, Image.Resampling[interpolation.upper()])
    return np.asarray(resized)[top : top + 224, left : left + 224]


def errors(source: object, interpolation: str, reduced: bool) -> list[np.ndarray]:
    geometry = bf.recipes.imagenet_eval(interpolation=interpolation)[:-1]
    loader = bf.Loader(source, geometry, keys=("image", "key"), reduced_decode=reduced)
    return [image[0].astype(int) - pillow(key[0], interpolation) for image, key in loader]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", nargs="+", help="of JPEGs, some with a short side of 1024 or more"
    )
    source = bf.sources.Images(parser.parse_args().folders)
    large = bf.sources.Subset(source, source.sizes.min(axis=1) >= 1024)
    for interpolation in ("bilinear", "bicubic"):
        worst = max(abs(error).max() for error in errors(source, interpolation, False))
        ratios = [10 * np.log10(255**2 / np.mean(e**2)) for e in errors(large, interpolation, True)]
        print(
            f"{interpolation}: within {worst} levels on {len(source)} photos at full scale; "
            f"{min(ratios):.0f} to {max(ratios):.0f} dB on {len(large)} at reduced scale"
        )


if __name__ == "__main__":
    main()
