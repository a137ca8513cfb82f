import numpy as np
import pytest
from support.streams import frozen

import batchfeed as bf
from batchfeed.sources import Synthetic


def test_shapes_dtypes_and_ranges():
    shapes = {"image": (20, 30, 3), "label": (), "mask": (20, 30), "boxes": (5, 4), "labels": (5,)}
    source = Synthetic(10**12, num_classes=3, depth=((2,), "float16"), **shapes)
    batch = bf.Loader(source, bf.ops.RandomHorizontalFlip(), batch_size=50, shuffle=True).peek()
    assert {name: value.shape[1:] for name, value in batch.items()} == shapes | {"depth": (2,)}
    assert (batch["image"].dtype, batch["depth"].dtype) == (np.uint8, np.float16)
    assert (batch["image"].min(), batch["image"].max()) == (0, 255)
    assert set(batch["label"]) == set(batch["mask"].flat) == set(batch["labels"].flat) == {0, 1, 2}
    boxes = source[7]["boxes"]
    assert ((boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= [30, 20])).all()


def test_defaults_and_seeds():
    source = Synthetic(9)
    assert source.sizes.tolist() == [[224, 224]] * 9
    assert source.labels.tolist() == [sample["label"] for sample in source]
    assert frozen(source[3]) == frozen(Synthetic(9)[3]) != frozen(Synthetic(9, seed=1)[3])
    with pytest.raises(TypeError, match="label must be a shape"):
        Synthetic(9, label=1000)
