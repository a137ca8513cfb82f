import io
import time

import numpy as np
import pytest
from support.images import noise
from support.streams import frozen

import batchfeed as bf
from batchfeed import ops
from batchfeed.collate import Append, Pad, Stack


def batch(samples, chain=(), **options):
    return bf.Loader(samples, chain, batch_size=len(samples), **options).peek()


def pictures():
    return [
        {"key": key, "image": noise(*size), "mask": np.ones(size, np.uint8)}
        for key, size in [("wide", (4, 6)), ("tall", (5, 4))]
    ]


def test_other_fields_pass_through():
    fields = {
        "label": np.uint8(3),
        "weight": 0.5,
        "flag": True,
        "name": "a",
        "raw": b"\0",
        "none": None,
    }
    fields |= {
        "vector": np.float16([1, 2]),
        "list": [1, 2],
        "meta": {"a": 1},
        "words": ["x", "y"],
        "big": 2**70,
    }
    assert frozen(batch([fields] * 2)) == frozen(
        {name: [value] * 2 for name, value in fields.items()}
        | {
            "label": np.int64([3, 3]),
            "weight": np.array([0.5, 0.5]),
            "flag": np.array([True, True]),
        }
        | {"vector": np.float16([[1, 2]] * 2), "list": np.array([[1, 2]] * 2)}
    )


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_what_the_ops_resize_is_padded_at_bottom_and_right_after_normalising(layout):
    result = batch(pictures(), [ops.Resize(4), ops.Normalize(-1, 1, layout)])
    images = result["image"].transpose(0, 2, 3, 1) if layout == "CHW" else result["image"]
    for image, mask, sample in zip(images, result["mask"], pictures(), strict=True):
        margins = [(0, 5 - sample["mask"].shape[0]), (0, 6 - sample["mask"].shape[1])]
        assert np.allclose(image, np.pad(sample["image"] / 255 + 1, [*margins, (0, 0)]))
        assert np.array_equal(mask, np.pad(sample["mask"], margins, constant_values=255))


def test_other_images_of_different_sizes_are_an_error_that_names_both():
    message = r"'image': it is \(4, 6, 3\) in wide but \(5, 4, 3\) in tall; add a Resize"
    with pytest.raises(bf.CollateError, match=message):
        batch(pictures())
    with pytest.raises(ValueError, match=message):
        batch(pictures(), [ops.Resize(4)], collate={"image": Stack()})


@pytest.mark.parametrize("chain", [[], [ops.Resize(4)], [dict.copy]])
def test_pad_with_value_and_multiple(chain):
    result = batch(
        pictures(),
        chain,
        collate={"image": Pad(7, multiple=4), "mask": Pad(axis=(0, 1), multiple=3)},
    )
    assert np.array_equal(
        result["image"][0], np.pad(noise(4, 6), [(0, 4), (0, 2), (0, 0)], constant_values=7)
    )
    assert result["mask"].shape == (2, 6, 6)


def test_pad_on_one_axis():
    samples = [{"x": np.ones((2, 1), np.int8)}, {"x": np.ones((2, 2), np.int8)}]
    assert batch(samples, collate={"x": Pad(-1, axis=-1)})["x"].tolist() == [
        [[1, -1]] * 2,
        [[1, 1]] * 2,
    ]
    with pytest.raises(bf.CollateError, match=r"\(2, 1\) in sample 0 but \(2, 2\) in sample 1"):
        batch(samples, collate={"x": Pad(axis=0)})
    with pytest.raises(bf.CollateError, match="axis 2"):
        batch(samples, collate={"x": Pad(axis=2)})
    with pytest.raises(bf.CollateError, match="with 200: it is int8"):
        batch(samples, collate={"x": Pad(200)})


def test_append():
    result = batch(
        pictures(), [ops.RandomVerticalFlip(1)], collate={"image": Append(), "mask": Append()}
    )
    assert frozen(result["image"]) == frozen([noise(4, 6)[::-1], noise(5, 4)[::-1]])
    assert [mask.dtype for mask in result["mask"]] == [np.int64] * 2


def test_each_split_is_padded_to_its_own_largest():
    samples = [{"image": noise(4, 4 + i), "labels": [1] * i} for i in range(4)]
    splits = batch(samples, [ops.Resize(4)], splits=2)
    assert [(s["image"].shape[2], s["labels"].shape[1]) for s in splits] == [(6, 2), (7, 3)]


def test_images_of_different_depths_or_bands_are_not_mixed():
    with pytest.raises(bf.CollateError, match="uint8 in sample 0 but uint16 in sample 1"):
        batch([noise(2, 2), noise(2, 2, dtype=np.uint16)])
    with pytest.raises(bf.CollateError, match="3 channels in sample 0 but 1 channels"):
        batch([noise(2, 2), noise(2, 2, 1)], [ops.Resize(2)])
    whites = [np.full((2, 2, 1), 255, np.uint8), np.full((2, 2, 1), 65535, np.uint16)]
    assert np.allclose(batch(whites, [ops.Normalize()])["image"], 1)


def test_a_function_gets_the_finished_samples():
    def describe(samples):
        return [(sample["key"], sample["image"].shape) for sample in samples]

    assert batch(pictures(), [ops.Normalize()], collate=describe) == [
        ("wide", (3, 4, 6)),
        ("tall", (3, 5, 4)),
    ]
    with pytest.raises(ZeroDivisionError):
        batch(pictures(), collate=lambda samples: 1 / 0)


def test_a_function_may_seek_in_a_shared_file():
    file = io.BytesIO(bytes(range(32)))

    def look_up(samples):
        file.seek(samples[0]["label"])
        time.sleep(0.001)  # which lets any other thread run
        return list(file.read(len(samples)))

    source = bf.sources.Arrays(image=np.zeros((32, 8, 8, 3), np.uint8), label=np.arange(32))
    loader = bf.Loader(source, batch_size=4, collate=look_up, workers=4)
    assert [label for labels in loader for label in labels] == list(range(32))


def test_mistakes_in_field_names():
    with pytest.raises(ValueError, match=r"collate names \['imgae'\]"):
        batch(pictures(), collate={"imgae": Pad()})
    with pytest.raises(bf.SampleError, match=r"sample 1: it lacks \['b'\]"):
        batch([{"a": 1, "b": 2}, {"a": 1}])


def test_pad_gives_the_true_lengths():
    samples = [picture | {"labels": [7] * i} for i, picture in enumerate(pictures())]
    rules = {"image": Pad(lengths=True), "labels": Pad(lengths="count")}
    keys = ("image", "labels", "image_lengths", "count")
    *_, sizes, count = batch(samples, [ops.Normalize()], collate=rules, keys=keys)
    assert (sizes.tolist(), count.tolist()) == ([[4, 6], [5, 4]], [0, 1])


def test_torchvision_targets_count_from_one_and_set_crowds_apart():
    objects = {
        "boxes": [[0, 0, 2, 2], [1, 1, 3, 3]],
        "labels": [0, 4],
        "crowd": [1, 0],
        "image_id": 9,
    }
    sample = {"image": noise(4, 6), "masks": np.ones((2, 4, 6), bool)} | objects
    (image,), (target,) = batch([sample], collate=bf.collate.Torchvision())
    assert np.allclose(image, noise(4, 6).transpose(2, 0, 1) / 255)
    expected = {"masks": np.ones((1, 4, 6), np.uint8), "boxes": np.float32([[1, 1, 3, 3]])}
    expected |= {"crowd_masks": expected["masks"], "crowd_boxes": np.float32([[0, 0, 2, 2]])}
    expected["crowd_labels"] = np.array([1])
    expected |= {"transform": np.eye(3, dtype=np.float32), "original_size": np.array([4, 6])}
    assert frozen(target) == frozen(expected | {"labels": np.array([5]), "image_id": np.array(9)})


class Area(ops.Op):
    """A target for the padded size."""

    def plan(self, scene, draws):
        scene.defer(
            ["area"], lambda rows, size: {"area": np.full(rows.stop - rows.start, np.prod(size))}
        )


def test_targets_are_made_for_the_size_that_is_delivered():
    chain = [ops.Resize(4), Area()]
    assert batch(pictures(), chain)["area"].tolist() == [30, 30]
    assert batch(pictures(), chain, collate={"area": Append()})["area"] == [30, 30]
    assert batch(pictures(), chain, collate={"image": Append()})["area"] == [24, 20]
    assert batch(pictures(), [*chain, dict.copy], collate={"image": Append()})["area"] == [24, 20]
    with pytest.raises(bf.CollateError, match="put the function first"):
        batch(pictures(), [*chain, dict.copy])
