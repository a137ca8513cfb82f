"""What scoring needs of a COCO file: the objects' areas, and their numbers as written."""

import numpy as np
import pytest
from support.annotations import coco_content, coco_set

import batchfeed as bf
from batchfeed.core.executor import Executor


@pytest.mark.parametrize("untidy", [{}, {"category_id": "7"}])
def test_areas_and_stated_numbers_stay_with_their_boxes(tmp_path, untidy):
    content = coco_content(
        {"image_id": 20, "bbox": [-1.1, 2, 10, 20], "area": 0.1},
        {"image_id": 10, "bbox": [1, 2, 3, 4], "area": None, **untidy},
        {"image_id": 20, "bbox": [5, 5, 0, 5], "area": 9},
        {"image_id": 20, "bbox": [5, 5, 2, 5], "area": "7"},
        images=2,
    )
    files = coco_set(tmp_path, content)
    for _ in ("parsed", "from the cache"):
        source = bf.sources.COCO(*files, skip_invalid=True)
        (batch,) = bf.Loader(source, batch_size=2)
        assert "stated" not in batch
        assert batch["area"].dtype == np.float32
        np.testing.assert_allclose(batch["area"], [[12, 0], [0.1, 7]])
        stated = source.read(np.array([1, 0]), frozenset({"stated"}), Executor())["stated"]
        assert stated[0].tolist() == [[-1.1, 2, 10, 20, 0.1], [5, 5, 2, 5, 7]]
        np.testing.assert_equal(stated[1], [[1, 2, 3, 4, np.nan]])
