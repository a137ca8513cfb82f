import numpy as np
import pytest
from PIL import Image
from support.images import distance, psnr, scenery
from support.streams import frozen

import batchfeed as bf

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def as_levels(image):
    return (image.transpose(1, 2, 0) * STD + MEAN) * 255


def pillow_eval(path, interpolation):
    image = Image.open(path).convert("RGB")
    size = [side * 256 // min(image.size) for side in image.size]
    left, top = (round((side - 224) / 2) for side in size)
    resized = image.resize(size, Image.Resampling[interpolation.upper()])
    return np.asarray(resized)[top : top + 224, left : left + 224]


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_imagenet_eval_is_within_two_levels_of_pillow(data, interpolation):
    pytest.importorskip("PIL", "13", reason="older versions order the two passes differently")
    recipe = bf.recipes.imagenet_eval(interpolation=interpolation)
    loader = bf.Loader(
        bf.open(data / "imagenet"), recipe, keys=("image", "key"), reduced_decode=False
    )
    worst = max(
        distance(as_levels(image[0]), pillow_eval(key[0], interpolation)) for image, key in loader
    )
    assert worst < 2.001


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_large_photos_at_reduced_scale_keep_40_db(data, interpolation):
    source = bf.sources.Images([data / "imagenet", data / "carvana/train"])
    large = bf.sources.Subset(source, source.sizes.min(axis=1) >= 1024)
    assert len(large) == 6
    loader = bf.Loader(
        large, bf.recipes.imagenet_eval(interpolation=interpolation), keys=("image", "key")
    )
    ratios = [
        psnr(as_levels(image[0]), pillow_eval(key[0], interpolation)) for image, key in loader
    ]
    assert min(ratios) >= 40


def test_imagenet_eval_refuses_a_crop_larger_than_its_resize():
    with pytest.raises(ValueError, match="such as 439"):
        bf.recipes.imagenet_eval(384)


CROPS = {"image.global0": 32, "image.global1": 32, "image.local0": 16, "image.local1": 16}
RECIPES = [
    ("imagenet_train", (24,), {"image": (3, 24, 24), "label": ()}),
    ("imagenet_eval", (24, 28), {"image": (3, 24, 24), "label": ()}),
    ("imagenet_modern", (24, 3), {"image": (3, 24, 24), "label": (3,)}),
    ("dino", (32, 16, 2), {name: (3, side, side) for name, side in CROPS.items()} | {"label": ()}),
    ("inception_train", (24,), {"image": (24, 24, 3), "label": ()}),
    ("inception_eval", (24,), {"image": (24, 24, 3), "label": ()}),
    ("gan_imagenet", (24,), {"image": (24, 24, 3), "label": ()}),
    ("segmentation_train", (24, 20), {"image": (3, 24, 24), "label": ()}),
]


@pytest.mark.parametrize(
    ("name", "arguments", "shapes"), RECIPES, ids=[name for name, *_ in RECIPES]
)
def test_each_recipe_is_native_and_one_stream(photos, name, arguments, shapes):
    def loader(**options):
        ops = getattr(bf.recipes, name)(*arguments)
        return bf.Loader(bf.open(photos), ops, keys=tuple(shapes), last_batch="discard", **options)

    assert "Python" not in loader().explain()
    whole = loader(batch_size=18, workers=0).peek()
    assert [field.shape[1:] for field in whole] == list(shapes.values())
    assert whole[0].dtype == np.float32 and np.isfinite(whole[0]).all()
    for rank in (0, 7):
        part = loader(batch_size=2, shard=(rank, 9), workers=4).peek()
        assert frozen(part) == frozen([field[rank::9] for field in whole])


@pytest.mark.parametrize("keras", [False, True])
def test_segmentation_recipes(keras):
    mask = np.zeros((60, 90), np.uint8)
    mask[15:45, 20:50] = 1
    samples = [
        {
            "image": np.where(mask[..., None], 255, scenery(60, 90) // 4).astype(np.uint8),
            "mask": mask,
        }
    ] * 64
    batch = bf.Loader(samples, bf.recipes.segmentation_train(32, 30, keras), batch_size=64).peek()
    images, masks = batch["image"], batch["mask"]
    assert images.min() >= 0 and images.max() == 1
    if keras:
        assert (masks.shape, masks.dtype, np.unique(masks).tolist()) == (
            (64, 32, 32, 1),
            np.float32,
            [0, 1],
        )
        images, masks = images.transpose(0, 3, 1, 2), masks[..., 0]
    else:
        assert (masks.shape, masks.dtype, np.unique(masks).tolist()) == (
            (64, 32, 32),
            np.int64,
            [0, 1, 255],
        )
        assert (masks == 255).any(axis=(1, 2)).mean() == pytest.approx(0.5, abs=0.2)
    assert ((images.mean(axis=1) > 0.55) == (masks == 1)).mean() > 0.98
    plain = bf.apply(bf.recipes.segmentation_eval(32, keras), samples[0])
    assert np.array_equal(
        plain["mask"].squeeze(), Image.fromarray(mask).resize((32, 32), Image.Resampling.NEAREST)
    )
