import threading
from itertools import islice

import numpy as np
import pytest
from support.images import distance
from support.records import RECORDED, framed, put, recorded

from batchfeed.compat import RecordInput, StagingArea, provide_data, provide_dataset


@pytest.fixture
def pattern(tmp_path):
    for number in range(8):
        put(tmp_path / f"part-{number}", framed([b"%d" % number]))
    return f"{tmp_path}/part-*"


def steps(count, *arguments, **options):
    return list(islice(RecordInput(*arguments, **options).get_yield_op(), count))


@pytest.mark.parametrize("batch_size", [1, 3, 20])
@pytest.mark.parametrize(("buffer_size", "parallelism"), [(0, 0), (1, 1), (10000, 64)])
def test_every_record_comes_once_before_any_comes_again(
    pattern, batch_size, buffer_size, parallelism
):
    batches = steps(24, f"{pattern},{pattern}", batch_size, buffer_size, parallelism)
    assert {len(batch) for batch in batches} == {batch_size}
    epochs = np.array([list(map(int, batch)) for batch in batches]).reshape(-1, 8)
    assert (np.sort(epochs) == np.arange(8)).all()
    assert len({tuple(epoch) for epoch in epochs}) > 1
    assert batches == steps(24, pattern, batch_size)


def test_batches_and_shifts_relate_as_in_tensorflow(pattern):
    runs = recorded("record_input.json")["runs"][3:]
    theirs, ours = runs[1]["yields"], steps(3, pattern, 8, seed=566)
    for run in runs:
        # The permutations differ, so each of TensorFlow's records is named by its place.
        found = np.ravel(np.array(steps(3, pattern, **run["arguments"]), object))
        wanted = np.ravel(run["yields"])
        count = 6 if "batches" in run["arguments"] else 24
        for place in range(count):
            epoch = place // 8
            assert found[place] == ours[epoch][theirs[epoch].index(wanted[place])]
    assert len(steps(1, pattern, 2, batches=1)[0][0]) == 2
    assert steps(2, pattern, 8, seed=1) != steps(2, pattern, 8)


def test_one_stream_and_clear_errors(pattern, tmp_path):
    records = RecordInput(pattern, compression_type="GZIP")
    assert len({next(records.get_yield_op())[0] for _ in range(8)}) == 8
    with pytest.raises(FileNotFoundError):
        RecordInput(f"{tmp_path}/absent-*")
    with pytest.raises(ValueError, match="no record"):
        RecordInput(str(put(tmp_path / "empty", b"")))
    for options in ({"parallelism": -1}, {"compression_type": "gzip"}, {"batch_size": 0}):
        with pytest.raises(ValueError):
            RecordInput(pattern, **options)


def test_staging_area_blocks_when_full_or_empty():
    area = StagingArea(["int32", "float32"], capacity=2)
    with pytest.raises(TimeoutError):
        area.get(timeout=0)
    area.put((0, 0.5))
    area.put((1, 0.5))
    with pytest.raises(TimeoutError):
        area.put((2, 0.5), timeout=0)
    assert (area.size(), area.peek(1)) == (2, [1, 0.5])
    producer = threading.Thread(
        target=lambda: [area.put((i, 0.5)) for i in range(2, 50)], daemon=True
    )
    producer.start()
    assert [area.get(timeout=30)[0] for _ in range(50)] == list(range(50))
    producer.join()
    assert area.size() == 0


def test_staging_area_names_shapes_and_memory():
    area = StagingArea([np.uint8], [(None, 4)], ["x"], memory_limit=10)
    area.put({"x": (value := np.zeros((2, 4), np.uint8))})
    with pytest.raises(TimeoutError):
        area.put({"x": value}, timeout=0)
    for wrong in ({"y": value}, {"x": value.T}, {"x": value.astype(int)}):
        with pytest.raises(ValueError):
            area.put(wrong)
    area.clear()
    area.put({"x": value}, timeout=0)
    assert area.get()["x"] is value


def test_gan_providers_match_tf_gan():
    wanted = np.load(RECORDED / "tfds.npz")
    calls, count, batch_size = wanted["labels"].shape[:3]
    options = {"split": "validation", "data_dir": RECORDED / "tfds", "image_size": 8}
    stream = provide_dataset(count * batch_size, 100, **options)
    images, labels = map(np.stack, zip(*islice(stream, calls), strict=True))
    assert (images.dtype, labels.dtype) == (np.float32, np.int32)
    assert labels.ravel().tolist() == wanted["labels"].ravel().tolist()
    assert distance(images, wanted["images_accurate"].reshape(images.shape)) < 1.1 / 127.5

    parts = provide_data(batch_size, count, 100, **options)
    assert [labels.tolist() for _, labels in parts] == wanted["labels"][0].tolist()
    assert np.array_equal(np.concatenate([images for images, _ in parts]), images[0])


def test_only_the_train_split_itself_is_shuffled():
    stored = [record["label"] for record in recorded("tfds.json")["train"]]
    images, labels = next(provide_dataset(70, 1, data_dir=RECORDED / "tfds"))
    assert images.shape == (70, 128, 128, 3)
    assert sorted(labels) == sorted(stored)
    assert labels[:7].tolist() != stored[:7]
    _, labels = next(provide_dataset(10, 1, "train[:10%]", RECORDED / "tfds"))
    assert labels.tolist() == stored[:7] + stored[:3]
