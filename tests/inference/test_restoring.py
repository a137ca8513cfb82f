import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import batchfeed as bf
from batchfeed.inference import predict, restore_boxes, restore_map

MATRICES = {
    "stretch": [[0.31, 0, 0], [0, 0.47, 0], [0, 0, 1]],
    "mirrored crop": [[-1.3, 0, 61.2], [0, 1.1, -7.3], [0, 0, 1]],
    "quarter turn": [[0, 1, 0], [-1, 0, 30], [0, 0, 1]],
    "affine": [[0.61, 0.23, -3.1], [-0.27, 0.53, 9.7], [0, 0, 1]],
    "perspective": [[0.71, 0.13, 1.3], [0.07, 0.83, -2.1], [0.004, 0.002, 1]],
}
VALUES = np.random.default_rng(0).random((30, 40))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "uint8", "int64", "bool"])
@pytest.mark.parametrize("name", MATRICES)
def test_maps_agree_with_scipy(name, dtype):
    blends = dtype.startswith("float")
    values = (VALUES if blends else np.floor(VALUES * 3)).astype(dtype)
    y, x = np.mgrid[:57, :71] + 0.5
    moved = np.einsum("ij,jhw->ihw", MATRICES[name], [x, y, np.ones_like(x)])
    x, y = moved[:2] / moved[2] + 1e-9
    at = [y - 0.5, x - 0.5]
    expected = ndimage.map_coordinates(values.astype(float), at, order=int(blends), mode="nearest")
    expected[(x < 0) | (x >= 40) | (y < 0) | (y >= 30)] = 1
    restored = restore_map(values, MATRICES[name], (57, 71), fill=1)
    assert restored.dtype == dtype
    np.testing.assert_allclose(restored, expected, atol=1e-3 if dtype == "float16" else 1e-6)


def test_a_resize_is_undone_as_pillow_enlarges():
    values = VALUES.astype(np.float32)
    matrix = np.diag([40 / 1918, 30 / 1280, 1]).astype(np.float32)
    expected = Image.fromarray(values).resize((1918, 1280), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(restore_map(values, matrix, (1280, 1918)), expected, atol=1e-5)
    coarse = restore_map(values, np.diag([4, 4, 1]) @ matrix, (1280, 1918), stride=4)
    np.testing.assert_allclose(coarse, expected, atol=1e-5)


def test_a_mask_comes_back_through_the_loader():
    mask = np.random.default_rng(0).integers(1, 9, (21, 33))
    sample = {"image": mask.astype(np.uint8)[..., None]}
    ops = [bf.ops.Resize((42, 99), "nearest"), bf.ops.RandomHorizontalFlip(1), bf.ops.Pad(5)]
    ((sample, output),) = predict(bf.Loader([sample], ops), lambda images: images[..., 0])
    assert np.array_equal(restore_map(output, sample["transform"], sample["original_size"]), mask)


@pytest.mark.parametrize("name", ["stretch", "affine"])
def test_channels_may_come_first_or_last(name):
    planes = np.stack([VALUES, 1 - VALUES, VALUES**2])
    expected = np.stack([restore_map(plane, MATRICES[name], (9, 11)) for plane in planes])
    assert np.array_equal(restore_map(planes, MATRICES[name], (9, 11)), expected)
    last = restore_map(planes.transpose(1, 2, 0), MATRICES[name], (9, 11))
    assert np.array_equal(last, expected.transpose(1, 2, 0))


def test_many_channels_are_told_by_the_transform_or_by_layout():
    values, half = np.zeros((20, 8, 10)), np.diag([0.5, 0.5, 1])
    assert restore_map(values, half, (16, 20)).shape == (20, 16, 20)
    with pytest.raises(ValueError, match="pass layout="):
        restore_map(values, half, (50, 50))
    assert restore_map(values, half, (50, 50), layout="HWC").shape == (50, 50, 10)


def test_boxes_by_hand():
    mirrored_half = [[-0.5, 0, 50], [0, 0.5, 4], [0, 0, 1]]
    assert restore_boxes([[10, 4, 20, 14]], mirrored_half).tolist() == [[60, 0, 80, 20]]
    assert restore_boxes([10, 0, 20, 14, 0.5], mirrored_half).tolist() == [60, -8, 80, 20, 0.5]
    assert restore_boxes([[10, 0, 20, 14]], mirrored_half, (15, 70)).tolist() == [[60, 0, 70, 15]]
    assert restore_boxes([[1, 2, 3, 5]], MATRICES["quarter turn"]).tolist() == [[25, 1, 28, 3]]
    assert restore_boxes([], mirrored_half).shape == (0, 4)


def test_a_batch_of_boxes_comes_back_with_its_padding():
    boxes = [[[2, 3, 9, 8], [4, 1, 6, 5]], [[5, 5, 20, 9]]]
    images = [np.zeros((10, 12, 3), np.uint8), np.zeros((14, 25, 3), np.uint8)]
    samples = [{"image": image, "boxes": own} for image, own in zip(images, boxes, strict=True)]
    ops = [bf.ops.Resize((32, 32)), bf.ops.RandomVerticalFlip(1)]
    keys = ("boxes", "transform", "original_size")
    (batch,) = bf.Loader(samples, ops, batch_size=2, keys=keys)
    expected = [boxes[0], [*boxes[1], [-1] * 4]]
    np.testing.assert_allclose(restore_boxes(*batch), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((VALUES, np.full((3, 3), np.nan), (4, 4)), {}, "a function among the ops"),
        ((VALUES, np.zeros((3, 3)), (4, 4)), {}, "no inverse"),
        ((VALUES, np.eye(3)[:2], (4, 4)), {}, "3x3"),
        ((VALUES[None], np.eye(3)[None], (4, 4)), {}, "one sample"),
        ((VALUES, np.eye(3), 4), {}, "original_size"),
        ((VALUES.astype(np.uint8), np.eye(3), (4, 4)), {"fill": -1}, "cannot hold"),
    ],
)
def test_mistakes_are_explained(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        restore_map(*arguments, **options)


def test_a_batch_without_images_has_no_boxes_to_restore():
    assert restore_boxes(np.zeros((0, 5, 4)), np.zeros((0, 3, 3))).shape == (0, 5, 4)
