"""Sizes and transforms, for samples whose images do not come from their source."""

import numpy as np
import pytest

import batchfeed as bf
from batchfeed.inference import predict

PATHS = [{"path": "a"}, {"path": "b"}]


def loaded(sample):
    return sample | {"image": np.zeros((4, 6, 3), np.uint8), "boxes": [[0, 0, 2, 2]]}


def samples(loader, **options):
    return [sample for sample, _ in predict(loader, lambda rows: rows, progress=False, **options)]


def test_an_image_that_a_function_loads_is_the_original():
    ops = [loaded, bf.ops.Resize(8)]
    _, (target,) = bf.Loader(PATHS, ops, collate=bf.collate.Torchvision()).peek()
    for sample in (target, *samples(bf.Loader(PATHS, ops))):
        assert sample["original_size"].tolist() == [4, 6]
        assert sample["transform"].tolist() == np.diag([2, 2, 1]).tolist()


@pytest.mark.parametrize("keys", [None, ("x",)])
def test_a_model_may_take_a_table_that_is_no_picture(keys):
    loader = bf.Loader(bf.sources.Arrays(x=np.zeros((2, 3, 5))), keys=keys)
    assert [list(sample) for sample in samples(loader, field="x")] == [["x", "index", "valid"]] * 2


def test_a_model_may_take_a_vector_beside_an_image():
    source = bf.sources.Arrays(image=np.zeros((2, 4, 6, 3), np.uint8), x=np.eye(2))
    assert [one["x"].tolist() for one in samples(bf.Loader(source), field="x")] == [[1, 0], [0, 1]]


def test_keys_cannot_ask_for_the_size_of_no_image():
    with pytest.raises(ValueError, match=r"'image_size' is asked for, but there is no image"):
        bf.Loader(PATHS, keys=("path", "image_size")).peek()
