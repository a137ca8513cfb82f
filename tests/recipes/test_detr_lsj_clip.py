"""The recipes of DETR, large-scale jitter and CLIP, against their papers' settings and Pillow."""

import json

import numpy as np
import pytest
from PIL import Image
from support.detection import batch_of, painted

import batchfeed as bf
from batchfeed import recipes

BOXES = [(10, 8, 30, 40), (40, 20, 75, 55)]
MEASURES = ("transform", "image_size")


def measures(size, recipe, count=600):
    """Planned, but not rendered."""
    source = bf.sources.Arrays(image=[np.zeros((*size, 1), np.uint8)] * count)
    return batch_of(source, recipe, MEASURES).values()


def test_detr_draws_eleven_short_sides_and_crops_half_of_the_images():
    matrices, sizes = measures((300, 400), recipes.detr_train()[:-1])
    assert {*sizes.min(axis=1)} == {*range(480, 801, 32)}
    assert sizes.max() <= 1333
    assert 260 < (matrices[:, 0, 0] < 0).sum() < 340
    shown = sizes / np.abs(matrices[:, [1, 0], [1, 0]]) / (300, 400)
    cropped = shown[(shown < 0.999).any(axis=1)]
    assert 250 < len(cropped) < 340
    np.testing.assert_allclose(cropped.min(axis=0), (384 / 600, 384 / 800), atol=0.02)


def test_detr_boxes_lie_on_their_objects_and_crowds_go():
    sample = {**painted((60, 80), BOXES), "crowd": np.array([False, True])}
    recipe = recipes.detr_train((60, 90), 150, mean=0, std=1 / 255, layout="HWC")
    batch = batch_of([sample] * 8, recipe)
    assert batch["labels"].tolist() == [[0]] * 8
    for image, (box,) in zip(batch["image"], batch["boxes"], strict=True):
        steady = np.abs(image[..., 0] - 100) < 1
        y, x = (steady[1:, 1:] & steady[:-1, :-1] & steady[1:, :-1]).nonzero()
        np.testing.assert_allclose([x.min(), y.min(), x.max() + 2, y.max() + 2], box, atol=2.5)


def test_lsj_zooms_evenly_from_a_tenth_to_twice_and_pads_at_the_end():
    matrices, sizes = measures((96, 128), recipes.lsj_train(copy_paste=0)[:-1])
    assert (sizes == 1024).all()
    zooms = matrices[:, 1, 1] / 8
    np.testing.assert_allclose(np.sort(zooms), np.linspace(0.1, 2, 600), atol=0.12)
    tops, slack = -matrices[:, 1, 2], zooms * 768 - 1024
    assert not tops[slack <= 0].any()
    places = np.sort((tops / slack)[slack > 20])
    np.testing.assert_allclose(places, np.linspace(0, 1, len(places)), atol=0.12)


def test_lsj_masks_lie_on_their_objects():
    sample = painted((60, 80), BOXES)
    sample["masks"] = sample["image"][..., 0] == np.array([100, 150])[:, None, None]
    recipe = recipes.lsj_train(96, (0.5, 2), fill=0, mean=0, std=1 / 255, layout="HWC")
    batch = batch_of([sample] * 16, recipe, ("image", "labels", "masks"))
    assert batch["labels"].shape[1] > 2
    for image, labels, masks in zip(*batch.values(), strict=True):
        levels = np.tensordot(100 + 50 * labels, masks, 1)
        assert np.abs(image[..., 0] - levels).mean() < 3
        assert masks.sum(axis=0).max() == 1


def test_lsj_takes_boxes_without_masks_and_its_evaluation_keeps_the_corner():
    sample = painted((60, 80), BOXES)
    assert batch_of([sample] * 2, recipes.lsj_train(32))["image"].shape == (2, 3, 32, 32)
    assert (bf.apply(recipes.lsj_eval(160), sample)["boxes"] == 2 * sample["boxes"]).all()


def test_clip_eval_is_pillows_bicubic_crop():
    image = np.random.default_rng(0).integers(64, 192, (100, 150, 3), np.uint8)
    resized = np.array(Image.fromarray(image).resize((48, 32), Image.Resampling.BICUBIC))[:, 8:40]
    wanted = (resized / 255 - (0.4815, 0.4578, 0.4082)) / (0.2686, 0.2613, 0.2758)
    found = bf.apply(recipes.clip_eval(32), image)
    np.testing.assert_allclose(found, wanted.transpose(2, 0, 1), atol=0.02)


def test_clip_train_keeps_captions_with_their_images_and_never_mirrors():
    images = np.arange(64, dtype=np.uint8)[:, None, None, None] + np.zeros((40, 40, 3), np.uint8)
    source = bf.sources.Arrays(image=images, caption=[f"level {n}" for n in range(64)])
    keys = ("image", "caption", "transform")
    batch = batch_of(source, recipes.clip_train(20), keys, shuffle=True)
    levels = np.rint((batch["image"][:, 0, 0, 0] * 0.2686 + 0.4815) * 255).astype(int)
    assert list(batch["caption"]) == [f"level {n}" for n in levels]
    shares = 0.25 / np.linalg.det(batch["transform"])
    assert 0.87 < shares.min() < shares.max() < 1.001


@pytest.mark.parametrize(
    "recipe",
    [bf.recipes.lsj_train(96, (1.5, 3), copy_paste=0), bf.recipes.yolo_train(96, degrees=30)],
    ids=["lsj", "yolo"],
)
def test_a_box_is_as_large_as_what_a_crop_leaves_of_its_mask(tmp_path, recipe):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (100, 100)).save(tmp_path / "images/a.png")
    band = {
        "bbox": [0, 0, 100, 100],
        "segmentation": [[0, 0, 15, 0, 100, 85, 100, 100, 85, 100, 0, 15]],
    }
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": 100, "height": 100}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, **band}],
        "categories": [{"id": 1, "name": "band"}],
    }
    (tmp_path / "set.json").write_text(json.dumps(content))
    source = bf.sources.COCO(tmp_path / "set.json", tmp_path / "images", masks=True)
    batch = bf.Loader(bf.sources.Subset(source, [0] * 32), recipe, batch_size=32).peek()
    real = batch["labels"] >= 0
    assert real.sum() > 20
    for box, mask in zip(batch["boxes"][real], batch["masks"][real], strict=True):
        down, across = np.nonzero(mask)
        hull = across.min(), down.min(), across.max() + 1, down.max() + 1
        np.testing.assert_allclose(box, hull, atol=4)
