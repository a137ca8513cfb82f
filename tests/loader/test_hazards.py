"""Hazards of other pipelines that span several layers. CONTRIBUTING.md lists them all."""

import numpy as np
import pytest
from support.images import encode, noise
from support.records import write_examples
from support.streams import frozen

import batchfeed as bf


@pytest.mark.parametrize("lengths", [[7], [1, 9, 3]])
def test_ranks_take_equally_many_steps_however_the_records_are_spread(tmp_path, lengths):
    numbers = iter(range(sum(lengths)))
    for shard, length in enumerate(lengths):
        write_examples(tmp_path / f"part-{shard}", [{"n": next(numbers)} for _ in range(length)])
    source = bf.sources.TFRecord(tmp_path / "part-*", "example")
    ranks = [list(bf.Loader(source, batch_size=2, shuffle=True, shard=(r, 2))) for r in (0, 1)]
    assert len(ranks[0]) == len(ranks[1]) == -(-sum(lengths) // 4)
    seen = np.concatenate([batch["n"][batch["valid"], 0] for rank in ranks for batch in rank])
    assert sorted(seen) == list(range(sum(lengths)))


def test_a_random_hue_is_the_same_on_one_thread_and_on_four(photos):
    def stream(workers, seed=0):
        ops = [bf.ops.Resize((16, 16)), bf.ops.ColorJitter(hue=0.5)]
        return frozen(bf.Loader(bf.open(photos), ops, batch_size=8, seed=seed, workers=workers))

    assert stream(1) == stream(4) != stream(4, seed=1)


def test_opencv_works_in_a_worker_process_after_the_parent_has_started_its_threads(photos):
    cv2 = pytest.importorskip("cv2")

    def warp(image):
        large = cv2.resize(image, (800, 800))  # enough for OpenCV to use its pool
        return cv2.warpAffine(large, np.eye(2, 3), (800, 800))[::100, ::100]

    def stream(workers):
        with bf.Loader(bf.open(photos), bf.ops.Apply(warp), batch_size=3, workers=workers) as made:
            return frozen(made.peek())

    assert stream(0) == stream(bf.Processes(1))


@pytest.mark.parametrize("format", ["PNG", "BMP"])
def test_the_content_chooses_the_decoder_and_not_the_extension(tmp_path, format):
    (tmp_path / "a.jpg").write_bytes(encode(noise(9, 7), format))
    assert np.array_equal(bf.Loader(bf.open(tmp_path)).peek()["image"][0], noise(9, 7))
