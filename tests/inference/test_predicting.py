import itertools
import shutil
import threading

import numpy as np
import pytest
from support.images import noise
from support.streams import python

import batchfeed as bf
from batchfeed.inference import predict


def numbered(count):
    """Image i is all i."""
    images = np.arange(count, dtype=np.uint8)[:, None, None, None].repeat(4, 1).repeat(5, 2)
    return bf.sources.Arrays(image=images, label=np.arange(count))


def first_pixel(images):
    return images[:, 0, 0, 0]


def outputs(predictions):
    return [int(output) for _, output in predictions]


@pytest.mark.parametrize("keys", [None, ("label", "image")])
@pytest.mark.parametrize("last_batch", ["keep", "pad"])
@pytest.mark.parametrize(("splits", "models"), [(None, 1), (None, 3), (3, 1), (3, 3)])
def test_each_sample_comes_once_and_in_order(keys, last_batch, splits, models):
    loader = bf.Loader(numbered(11), batch_size=5, keys=keys, last_batch=last_batch, splits=splits)
    results = list(predict(loader, [first_pixel] * models))
    assert [(s["label"], s["index"], out) for s, out in results] == [(i, i, i) for i in range(11)]
    assert results[0][0]["original_size"].tolist() == [4, 5]
    assert loader.epoch == 1


def test_ranks_share_the_samples_without_repeats():
    loaders = [bf.Loader(numbered(5), batch_size=2, shard=(rank, 2)) for rank in (0, 1)]
    assert [outputs(predict(loader, first_pixel)) for loader in loaders] == [[0, 2, 4], [1, 3]]


def test_replaced_rows_are_left_out_and_listed(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "photos")
    (root / "ant/002.jpg").write_bytes(b"")
    options = {"batch_size": 4, "keys": ("image",), "on_error": "replace"}
    loader = bf.Loader(bf.open(root), [bf.ops.Resize((8, 8))], **options)
    assert [s["index"] for s, _ in predict(loader, first_pixel)] == [0, 1, *range(3, 21)]
    assert [error.index for error in loader.errors] == [2]


@pytest.mark.parametrize("splits", [None, 2])
def test_models_run_side_by_side_on_their_own_rows(splits):
    barrier, seen = threading.Barrier(2, timeout=20), ([], [])

    def model(number):
        def run(images):
            barrier.wait()
            seen[number].extend(first_pixel(images).tolist())
            return first_pixel(images)

        return run

    loader = bf.Loader(numbered(8), batch_size=2, splits=splits)
    assert outputs(predict(loader, [model(0), model(1)])) == list(range(8))
    assert seen == (([0, 2, 4, 6], [1, 3, 5, 7]) if splits else ([0, 1, 4, 5], [2, 3, 6, 7]))


def test_the_queue_is_bounded_and_closing_ends_the_threads():
    pulled = itertools.count()
    batches = ({"image": np.full((1, 1, 1, 1), i)} for i in pulled)
    predictions = predict(batches, first_pixel, ahead=3)
    assert outputs(itertools.islice(predictions, 2)) == [0, 1]
    predictions.close()
    assert next(pulled) == 5
    assert not [t for t in threading.enumerate() if t.name.startswith("batchfeed-model")]


def test_a_terminal_gets_a_bar_that_ends_cleanly_at_exit():
    shown = python(
        """
        import os, sys, numpy as np, batchfeed as bf
        os.dup2(1, 2)
        sys.stderr.isatty = lambda: True
        loader = bf.Loader([np.zeros((2, 2, 3))] * 8, batch_size=2, shard=(1, 3))
        predictions = bf.inference.predict(loader, lambda images: images)
        next(predictions)
        """,
        NO_COLOR="1",
    )
    assert "1/3" in shown and "Traceback" not in shown


def test_a_models_exception_surfaces_and_stops_the_rest():
    calls, got = [], []

    def model(images):
        calls.append(int(images[0, 0, 0, 0]))
        if calls[-1] == 3:
            raise KeyError("out of memory")
        return first_pixel(images)

    with pytest.raises(KeyError, match="out of memory"):
        got.extend(out for _, out in predict(bf.Loader(numbered(50), epochs=None), model))
    assert (got, calls) == ([0, 1, 2], [0, 1, 2, 3])


def test_a_loaders_exception_comes_after_the_samples_before_it():
    def check(sample):
        assert sample["label"] != 4
        return sample

    got = []
    with pytest.raises(bf.SampleError, match="sample 4"):
        got.extend(out for _, out in predict(bf.Loader(numbered(9), [check]), first_pixel))
    assert got == [0, 1, 2, 3]


def test_a_model_may_reuse_its_buffer():
    buffer = np.zeros((1, 1))

    def model(images):
        buffer[:] = first_pixel(images)
        return buffer

    results = list(predict(bf.Loader(numbered(6)), model))
    assert [output[0] for _, output in results] == list(range(6))


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_padding_is_cut_from_samples_and_outputs(layout):
    samples = [
        {"image": noise(*size), "mask": np.ones(size, int), "boxes": [[0, 0, 2, 2]] * count}
        for size, count in [((5, 9), 2), ((7, 4), 0), ((16, 16), 1)]
    ]
    pad = bf.collate.Pad(multiple=16)
    ops = [bf.ops.Normalize(layout=layout)]
    loader = bf.Loader(samples, ops, batch_size=3, collate={"image": pad, "mask": pad})

    def model(images):
        return {"same": images, "heads": (np.zeros((3, 16, 16)), np.zeros((3, 4, 4)))}

    for given, (sample, output) in zip(samples, predict(loader, model), strict=True):
        image = given["image"].transpose(2, 0, 1) if layout == "CHW" else given["image"]
        np.testing.assert_allclose(output["same"], image / 255, atol=1e-6)
        assert np.array_equal(sample["image"], output["same"])
        assert [head.shape for head in output["heads"]] == [given["mask"].shape, (4, 4)]
        assert np.array_equal(sample["mask"], given["mask"])
        assert sample["boxes"].tolist() == given["boxes"]


def test_batches_of_a_collate_function_keep_their_form():
    def collate(samples):
        return np.stack([s["image"] for s in samples]), [s["label"] for s in samples]

    results = predict(bf.Loader(numbered(3), batch_size=2, collate=collate), first_pixel)
    assert [(label, output) for (_, label), output in results] == [(0, 0), (1, 1), (2, 2)]


def test_mistakes_are_explained():
    with pytest.raises(ValueError, match=r"splits=2.*not 3"):
        predict(bf.Loader(numbered(4), batch_size=2, splits=2), [first_pixel] * 3)
    with pytest.raises(ValueError, match="takes 'image', but the loader's keys"):
        predict(bf.Loader(numbered(4), keys=("label",)), first_pixel)
    with pytest.raises(TypeError, match="a model is a function"):
        predict(bf.Loader(numbered(4)), "unet.pt")
    for model in (lambda images: images[:1], lambda images: None):
        with pytest.raises(ValueError, match="a row for each of the 2 samples"):
            list(predict(bf.Loader(numbered(4), batch_size=2), model))


@pytest.mark.frameworks
@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_a_torch_module(output):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1), torch.nn.Dropout())
    loader = bf.Loader(numbered(3), [bf.ops.Normalize()], batch_size=2, output=output)
    model[0].eval()
    results = list(predict(loader, model))
    assert len(results) == 3
    assert [layer.training for layer in model.modules()] == [True, False, True]
    model.eval()
    for i, (sample, result) in enumerate(results):
        assert not result.requires_grad
        torch.testing.assert_close(result, model(torch.full((1, 4, 5), i / 255)))
        restored = bf.inference.restore_map(result, sample["transform"], sample["original_size"])
        assert np.array_equal(restored, result.numpy())


def test_rotated_boxes_lose_their_padding():
    boxes = [np.float32([[4, 4, 2, 2, 30]] * count) for count in (1, 3)]
    source = [{"image": np.zeros((8, 8, 3), np.uint8), "rotated_boxes": own} for own in boxes]
    predictions = predict(bf.Loader(source, batch_size=2), lambda images: images)
    assert [len(sample["rotated_boxes"]) for sample, _ in predictions] == [1, 3]
