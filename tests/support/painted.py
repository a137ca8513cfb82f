"""YOLO data sets in which each object is painted in a colour of its own, to be found again."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw

COLOURS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)], np.uint8)
_FINE = 8  # Pillow paints on a finer grid, so that its edges are true to a fraction of a pixel
_DIAMOND = [(1, 0), (0, 1), (-1, 0), (0, -1)]
_ELL = [(-0.7, -0.7), (0, -0.7), (0, 0), (0.7, 0), (0.7, 0.7), (-0.7, 0.7)]
_BAR = [(-0.85, -0.45), (0.85, -0.45), (0.85, 0.45), (-0.85, 0.45)]


def outlines(rng, height, width, task):
    """One turned shape in each quarter of a picture, as (K, 2) vertices."""
    for number, (x, y) in enumerate([(1, 1), (3, 1), (1, 3), (3, 3)]):
        angle, radius = rng.uniform(0, 2 * np.pi), min(height, width) * rng.uniform(0.19, 0.24)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        form = _BAR if task == "obb" else (_ELL, _DIAMOND)[number % 2]
        yield np.array(form) @ turn * radius + (x * width / 4, y * height / 4)


def painted(polygons, height, width):
    """Object k in COLOURS[k], on black."""
    image = Image.new("RGB", (width * _FINE, height * _FINE))
    for vertices, colour in zip(polygons, COLOURS.tolist(), strict=False):
        ImageDraw.Draw(image).polygon((vertices * _FINE - 0.5).ravel().tolist(), tuple(colour))
    return np.array(image.resize((width, height), Image.Resampling.NEAREST))


def painted_set(root, task, count=8, sizes=((96, 128), (128, 112))):
    """A data set for "detect", "segment", "obb" or "pose". Object k has the label k.

    The keypoints are an object's first two vertices, which a mirror exchanges, and its centre.
    """
    rng = np.random.default_rng(0)
    for folder in ("images", "labels"):
        (root / folder / "train").mkdir(parents=True)
    for index in range(count):
        height, width = sizes[index % len(sizes)]
        polygons = list(outlines(rng, height, width, task))
        Image.fromarray(painted(polygons, height, width)).save(root / f"images/train/{index}.png")
        lines = []
        for label, vertices in enumerate(polygons):
            points = vertices / (width, height)
            low, high = points.min(axis=0), points.max(axis=0)
            numbers = [*(low + high) / 2, *(high - low)]
            if task == "pose":
                numbers += [n for point in (*points[:2], points.mean(axis=0)) for n in (*point, 2)]
            elif task != "detect":
                numbers = points.ravel()
            lines.append(" ".join([str(label), *(f"{n:.6f}" for n in numbers)]) + "\n")
        (root / f"labels/train/{index}.txt").write_text("".join(lines))
    pose = "kpt_shape: [3, 3]\nflip_idx: [1, 0, 2]\n" * (task == "pose")
    text = f"train: images/train\nval: images/train\nnames: [red, green, blue, yellow]\n{pose}"
    (root / "data.yaml").write_text(text)
    return root / "data.yaml"


def pixels_of(image, label):
    """Where an (H, W, 3) image of 0 to 255 is nearer to an object's colour than to any other."""
    red, green, blue = ((image[..., c] > 127) == (COLOURS[int(label), c] > 0) for c in range(3))
    return red & green & blue
