"""A function as one field's collate rule."""

import threading
import time

import numpy as np
import pytest
from support.images import noise

import batchfeed as bf

CAPTIONS = ["a cat", "two dogs at play", "rain", "a red bus", "sea"]
SOURCE = bf.sources.Arrays(image=[noise(4, 6)] * 5, caption=CAPTIONS, label=np.arange(5))


def tokenize(texts):
    words = [list(map(len, text.split())) for text in texts]
    return {"ids": np.array([row + [0] * (max(map(len, words)) - len(row)) for row in words])}


@pytest.mark.parametrize("keys", [None, ("image", "caption", "label")])
def test_it_sees_the_whole_batch_and_the_other_fields_stay_native(keys):
    rules = {"caption": tokenize, "label": sum}
    loader = bf.Loader(SOURCE, [bf.ops.Normalize()], batch_size=3, collate=rules, keys=keys)
    assert "the collate function of 'caption'" in loader.explain()
    first, last = (tuple(batch) if keys else tuple(batch.values()) for batch in loader)
    assert first[0].shape == (3, 3, 4, 6) and (first[2], last[2]) == (3, 7)
    assert first[1]["ids"].tolist() == [[1, 3, 0, 0], [3, 4, 2, 4], [4, 0, 0, 0]]
    assert last[1]["ids"].tolist() == [[1, 3, 3], [3, 0, 0]]


def test_calls_take_turns_and_draw_the_same_on_any_number_of_threads():
    busy = threading.Lock()

    def shuffled(texts):
        assert busy.acquire(blocking=False)
        time.sleep(0.002)
        busy.release()
        return np.random.permutation(texts).tolist()  # noqa: NPY002

    def stream(workers):
        options = {"keys": ("caption",), "collate": {"caption": shuffled}, "workers": workers}
        with bf.Loader(SOURCE, batch_size=5, epochs=8, **options) as loader:
            return [tuple(texts) for (texts,) in loader]

    assert stream(4) == stream(0) and len(set(stream(0))) > 4


def test_its_exception_comes_as_it_is():
    with pytest.raises(TypeError, match="unsupported operand"):
        bf.Loader(SOURCE, batch_size=2, collate={"caption": sum}, on_error="replace").peek()
