"""Bytes that are only scaled and shifted have a loop of their own; other dtypes do not."""

import numpy as np
import pytest
from support.images import distance, noise

import batchfeed as bf


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("border", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize(("interpolation", "tolerance"), [("nearest", 0), ("bilinear", 0.501)])
def test_bytes_agree_with_floats(channels, border, interpolation, tolerance):
    image = noise(37, 53, channels)
    op = bf.ops.RandomAffine(
        0, (0.4, 0.4), (0.3, 2), interpolation=interpolation, fill=77, padding_mode=border
    )
    for seed in range(4):
        whole, exact = (
            bf.apply([op], {"image": pixels}, seed=seed)["image"]
            for pixels in (image, image.astype(np.float32))
        )
        assert distance(whole, exact) <= tolerance
