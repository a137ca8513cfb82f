"""Masks, boxes and keypoints follow the image."""

import numpy as np
import pytest
from PIL import Image
from support.images import encode, noise

import batchfeed as bf
from batchfeed import ops


def sample(**fields):
    return {"image": noise(40, 60), **fields}


def test_a_mask_is_sampled_at_pixel_centres():
    row = {"image": noise(1, 6), "mask": np.array([[0, 2, 6, 7, 10, 12]])}
    assert bf.apply([ops.Resize((1, 2))], row)["mask"].tolist() == [[2, 10]]


def test_a_palette_mask_gives_its_indices():
    image = Image.fromarray(np.array([[0, 1, 15, 255]], np.uint8))
    image.putpalette(noise(1, 256).tobytes())
    for mask in (image, bf.Encoded(encode(image, "PNG")), encode(image, "GIF", optimize=False)):
        assert bf.apply([], {"mask": mask})["mask"].tolist() == [[0, 1, 15, 255]]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int32])
def test_masks_are_padded_with_the_ignore_value(dtype):
    source = [sample(mask=np.ones((40, 60), dtype), target=np.ones((40, 60), np.float32))]
    batch = bf.Loader(source, [ops.Pad(1, fill=9)]).peek()
    assert batch["mask"].dtype == np.int64
    assert np.array_equal(batch["mask"][0], np.pad(np.ones((40, 60)), 1, constant_values=255))
    assert np.array_equal(batch["target"][0], np.pad(np.ones((40, 60)), 1))


def test_related_fields_share_the_draws():
    pixels = noise(40, 60)
    clip = np.stack([pixels, pixels[..., ::-1]])
    fields = {"image": pixels, "image.right": pixels, "video": clip, "target": pixels, "id": "x"}
    result = bf.apply([ops.RandomResizedCrop(16), ops.RandomHorizontalFlip()], fields, seed=3)
    for other in (
        result["image.right"],
        result["target"],
        result["video"][0],
        result["video"][1, ..., ::-1],
    ):
        assert np.array_equal(other, result["image"])
    assert result["id"] == "x"


def test_colour_ops_leave_targets_alone():
    result = bf.apply([ops.Grayscale(), ops.Normalize()], sample(target=noise(40, 60, seed=5)))
    assert np.array_equal(result["target"], noise(40, 60, seed=5))


def test_boxes_by_hand():
    chain = [
        ops.CenterCrop((20, 40)),
        ops.Resize((40, 20)),
        ops.RandomHorizontalFlip(1),
        ops.Pad(3),
    ]
    boxes = bf.apply(chain, sample(boxes=[[14, 12, 30, 20], [0, 0, 20, 40]]))["boxes"]
    assert boxes.dtype == np.float32
    assert boxes.tolist() == [[13, 7, 21, 23], [18, 3, 23, 43]]


def test_an_object_that_leaves_is_dropped_from_every_field():
    masks = np.zeros((3, 40, 60), bool)
    masks[1, 15:20, 25:30] = True
    fields = sample(
        boxes=[[0, 0, 8, 8], [25, 15, 30, 20], [21, 11, 24, 14]],
        labels=[7, 8, 9],
        masks=masks,
        keypoints=[[[4, 4, 2]], [[27, 17, 2]], [[22, 12, 1]]],
        relations=[[0, 5, 1], [2, 6, 1]],
    )
    result = bf.apply([ops.CenterCrop(20)], fields | {"object.name": ["a", "b", "c"]})
    assert result["boxes"].tolist() == [[5, 5, 10, 10], [1, 1, 4, 4]]
    assert result["labels"].tolist() == [8, 9]
    assert result["object.name"] == ["b", "c"]
    assert result["keypoints"].tolist() == [[[7, 7, 2]], [[2, 2, 1]]]
    assert result["relations"].tolist() == [[1, 6, 0]]
    assert np.array_equal(result["masks"], masks[1:, 10:30, 20:40])


def test_a_keypoint_that_leaves_keeps_its_place_and_becomes_invisible():
    fields = sample(boxes=[[0, 0, 60, 40]], keypoints=[[[10, 35, 2], [30, 20, 2]]])
    result = bf.apply([ops.CenterCrop(20), ops.Pad(0)], fields)
    assert result["keypoints"].tolist() == [[[-10, 25, 0], [10, 10, 2]]]


def test_a_mirror_swaps_left_and_right_keypoints():
    points = [[[30, 5, 2], [10, 20, 1], [45, 22, 2]]]
    flip = ops.RandomHorizontalFlip(1, keypoint_pairs=[(1, 2)])
    assert bf.apply([flip], sample(keypoints=points))["keypoints"].tolist() == [
        [[30, 5, 2], [15, 22, 2], [50, 20, 1]]
    ]
    assert bf.apply([flip, flip], sample(keypoints=points))["keypoints"].tolist() == points


def test_an_image_without_objects_batches_with_one_that_has_some():
    some = sample(
        boxes=[[1, 2, 30, 20]],
        labels=[4],
        masks=np.ones((1, 40, 60), bool),
        keypoints=[[[3, 3, 1]]],
    )
    none = sample(boxes=[], labels=[], masks=[], keypoints=[])
    batch = bf.Loader([none, some], [ops.Resize((80, 120))], batch_size=2).peek()
    assert batch["boxes"].tolist() == [[[-1, -1, -1, -1]], [[2, 4, 60, 40]]]
    assert batch["labels"].tolist() == [[-1], [4]]
    assert batch["masks"].sum(axis=(1, 2, 3)).tolist() == [0, 9600]
    assert batch["keypoints"].shape == (2, 1, 1, 3)
    alone = bf.Loader([none], [ops.Resize(8)]).peek()
    assert (alone["boxes"].shape, alone["boxes"].dtype) == ((1, 0, 4), np.float32)
    assert (alone["labels"].shape, alone["labels"].dtype) == ((1, 0), np.int64)


def test_transform_and_sizes():
    keys = ("original_size", "image_size", "transform")
    chain = [ops.Resize((80, 30)), ops.RandomVerticalFlip(1), ops.Pad((1, 0))]
    before, after, transform = bf.Loader([sample()], chain, keys=keys).peek()
    assert (before.tolist(), after.tolist()) == ([[40, 60]], [[80, 32]])
    assert transform.tolist() == [[[0.5, 0, 1], [0, -2, 80], [0, 0, 1]]]


def test_the_transform_is_unknown_after_a_function_changes_the_size():
    chain = [ops.Apply(lambda image: image[:9])]
    size, transform = bf.Loader([sample()], chain, keys=("image_size", "transform")).peek()
    assert size.tolist() == [[9, 60]]
    assert np.isnan(transform).all()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mask": np.zeros((40, 59), int)}, "'image' is 60x40 but 'mask' is 59x40"),
        (
            {"boxes": [[1, 2, 3, 4]], "labels": [1, 2]},
            "'labels' must have a row for each of its 1 boxes",
        ),
        ({"boxes": [[1, 2, np.nan, 4]]}, "not a finite number"),
        ({"boxes": [[1, 2, 3, 4, 5]]}, r"'boxes' must be shaped \(N, 4\), not \(1, 5\)"),
        ({"boxes": [[1, 2, 30, 40]], "relations": [[0, 0, 1]]}, "box that does not exist"),
    ],
)
def test_annotations_that_do_not_fit_name_the_sample(fields, message):
    with pytest.raises(bf.SampleError, match=f"cat.jpg.*{message}"):
        bf.Loader([sample(key="cat.jpg", **fields)], [ops.Resize(20)]).peek()
