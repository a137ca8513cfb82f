"""yolo_train and yolo_eval, on pictures whose objects can be found again by their levels."""

import numpy as np
import pytest

import batchfeed as bf
from batchfeed import recipes

COUNT = 16
PLAIN = {"hsv_h": 0, "hsv_s": 0, "hsv_v": 0, "dtype": "uint8", "layout": "HWC"}


def source(count=COUNT, **more):
    """Image i has the green 10 * (i % 16) all over, and one object that is red too."""
    images, boxes = [], []
    for index in range(count):
        height, width = (48, 64) if index % 2 else (96, 72)
        left, top = 8 + index % 7, 6 + index % 5
        images.append(np.full((height, width, 3), (0, 10 * (index % 16), 0), np.uint8))
        images[-1][top : top + 30, left : left + 40, 0] = 255
        boxes.append(np.array([[left, top, left + 40, top + 30]], np.float32))
    labels = [np.array([index % 16]) for index in range(count)]
    return bf.sources.Arrays(image=images, boxes=boxes, labels=labels, **more)


def photos_in(image):
    """Those that fill 2 x 2 pixels somewhere."""
    green = np.where(image[..., 2] == 0, image[..., 1].astype(int), -1)
    flat = (green[1:, 1:] == green[:-1, :-1]) & (green[1:, :-1] == green[:-1, 1:])
    return {level // 10 for level in green[1:, 1:][flat].tolist() if level % 10 == 0}


@pytest.mark.parametrize("more", [{}, {"flipud": 0.5, "mosaic": 0.5}, {"size": (64, 96)}])
def test_boxes_lie_on_their_objects(more):
    recipe, checked = recipes.yolo_train(**{"size": 96, **PLAIN, **more}), 0
    for batch in bf.Loader(source(), recipe, batch_size=8, shuffle=True, epochs=3):
        assert batch["image"].shape == (8, *more.get("size", (96, 96)), 3)
        for image, boxes, labels in zip(*batch.values(), strict=True):
            for box, label in zip(boxes, labels[labels >= 0], strict=False):
                y, x = ((image[..., 0] > 127) & (image[..., 1] == 10 * label)).nonzero()
                np.testing.assert_allclose(
                    [x.min(), y.min(), x.max() + 1, y.max() + 1], box, atol=1.2
                )
                checked += 1
    assert checked > 50


def test_zoom_shift_and_mirror_have_their_documented_ranges():
    recipe = recipes.yolo_train(64, mosaic=0)
    samples = bf.sources.Arrays(image=np.zeros((1000, 64, 64, 3), np.uint8))
    ((matrices,),) = bf.Loader(samples, recipe, batch_size=1000, keys=("transform",))
    np.testing.assert_allclose(np.sort(matrices[:, 1, 1]), np.linspace(0.5, 1.5, 1000), atol=0.06)
    assert 450 < (matrices[:, 0, 0] < 0).sum() < 550
    for shifts in (matrices @ [32, 32, 1])[:, :2].T:
        np.testing.assert_allclose(np.sort(shifts - 32), np.linspace(-6.4, 6.4, 1000), atol=1.3)


def test_mosaics_and_mixup_end_for_the_last_epochs():
    recipe = recipes.yolo_train(64, epochs=3, close_mosaic=1, mixup=0.5, **PLAIN)
    batches = list(bf.Loader(source(), recipe, batch_size=COUNT, epochs=3))
    for batch in batches[:2]:
        assert (batch["labels"] >= 0).sum(axis=1).max() > 4
    assert batches[2]["labels"].tolist() == [[index] for index in range(COUNT)]
    assert [photos_in(image) for image in batches[2]["image"]] == [{i} for i in range(COUNT)]


def test_the_end_of_mosaics_needs_the_length_of_the_run():
    def stops(**options):
        return [op.stop for op in recipes.yolo_train(**options) if isinstance(op, bf.ops.During)]

    assert stops(epochs=100) == [90]
    assert stops() == stops(epochs=5) == stops(epochs=100, close_mosaic=0) == []
    with pytest.raises(ValueError, match="pass epochs too"):
        recipes.yolo_train(close_mosaic=10)


def test_a_classified_image_is_not_shown_with_others():
    samples = bf.sources.Arrays(image=[one["image"] for one in source()], label=np.arange(COUNT))
    (batch,) = bf.Loader(samples, recipes.yolo_train(64, **PLAIN), batch_size=COUNT)
    assert [photos_in(image) for image in batch["image"]] == [{i} for i in batch["label"]]


def test_floats_are_the_bytes_over_255_on_any_number_of_ranks():
    def images(batch_size=6, dtype="float32", **options):
        recipe = recipes.yolo_train(64, mixup=0.5, degrees=10, dtype=dtype)
        return next(iter(bf.Loader(source(), recipe, batch_size=batch_size, **options)))["image"]

    whole = images()
    np.testing.assert_allclose(whole, images(dtype="uint8") / 255, atol=1e-6)
    assert (images(3, shard=(1, 2)) == whole[1::2]).all()


def test_yolo_eval_is_a_grey_letterbox():
    result = bf.apply(recipes.yolo_eval(128, dtype="uint8"), source()[1])
    assert result["boxes"].tolist() == [[18, 30, 98, 90]]
    assert (result["image"][:, :16] == 114).all()
    assert (result["image"][:, 112:] == 114).all()
    assert (result["image"][1, 16:112] == 10).all()
    deep = {**source()[1], "image": source()[1]["image"].astype(np.uint16) * 257}
    again = bf.apply(recipes.yolo_eval(128, dtype="uint8", fill=114 * 257), deep)["image"]
    assert np.abs(again.astype(int) - result["image"]).max() <= 1
