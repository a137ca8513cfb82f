"""`predict(tta=...)`, against NumPy's own flips and turns."""

from collections import Counter

import numpy as np
import pytest
from support.images import noise, scenery

import batchfeed as bf
from batchfeed import ops
from batchfeed.engine.render import Renderer
from batchfeed.inference import predict

MIRROR = [[], [ops.RandomHorizontalFlip(1)]]
IMAGES = np.stack([noise(8, 12, seed=seed) for seed in range(5)])


def loader(steps=None, **options):
    source = bf.sources.Arrays(image=IMAGES, mask=IMAGES[..., 0] // 64, label=np.arange(5))
    return bf.Loader(source, [ops.Normalize()] if steps is None else steps, batch_size=2, **options)


def lopsided(images):
    """A map that a mirror of the input does not simply mirror."""
    return images.cumsum(axis=-1).cumsum(axis=-2)


@pytest.mark.parametrize(
    "options",
    [{}, {"keys": ("image", "mask", "transform")}, {"last_batch": "pad"}, {"splits": 2}],
)
def test_scores_are_averaged_and_maps_brought_back_first(options):
    def model(images):
        return {"scores": images[:, :, 0, 0], "heads": (lopsided(images), images[:, 0, 0, 0])}

    plain = [sample for sample, _ in predict(loader(**options), model)]
    results = list(predict(loader(**options), model, tta=MIRROR))
    assert len(results) == 5
    for (sample, output), expected in zip(results, plain, strict=True):
        assert sample.keys() == expected.keys()
        assert all(np.array_equal(sample[name], expected[name]) for name in sample)
        image = IMAGES[sample["index"]].transpose(2, 0, 1) / 255
        assert np.allclose(output["scores"], (image[:, 0, 0] + image[:, 0, -1]) / 2)
        both = lopsided(image) + lopsided(image[..., ::-1])[..., ::-1]
        assert np.allclose(output["heads"][0], both / 2, atol=1e-4)
        assert output["heads"][0].dtype == output["heads"][1].dtype == np.float32


@pytest.mark.parametrize("stride", [1, 2, 4])
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_turned_maps_of_any_stride_and_layout_come_back(stride, layout):
    def pooled(images):
        planes = images if layout == "CHW" else np.moveaxis(images, -1, 1)
        *rest, height, width = planes.shape
        planes = planes.reshape(*rest, height // stride, stride, width // stride, stride)
        return np.moveaxis(planes.mean(axis=(3, 5)), 1, 1 if layout == "CHW" else -1)

    views = [[ops.QuarterTurn(1)], [ops.RandomVerticalFlip(1)], [ops.QuarterTurn(2)]]
    steps = [ops.Resize((16, 24)), ops.Normalize(layout=layout)]
    for sample, output in predict(loader(steps), pooled, tta=views):
        assert np.allclose(output, pooled(sample["image"][None])[0], atol=1e-5)


def test_a_pixel_is_the_mean_of_the_views_that_show_it():
    def width(images):
        return np.full_like(images, images.shape[-1])

    views = [[], [ops.CenterCrop(4)], [ops.Resize((16, 24))]]
    _, output = next(predict(loader(), width, tta=views))
    expected = np.full((3, 8, 12), (12 + 24) / 2)
    expected[:, 2:6, 4:8] = (12 + 4 + 24) / 3
    assert np.allclose(output, expected)


def test_padded_batches_lose_their_padding_before_they_are_mirrored_back():
    source = bf.sources.Arrays(image=[scenery(20, 30), scenery(20, 50), scenery(40, 20)])
    steps, rules = [ops.Resize(10), ops.Normalize()], {"image": bf.collate.Pad(multiple=8)}
    padding = bf.Loader(source, steps, batch_size=3, collate=rules)
    for sample, output in predict(padding, lambda images: images, tta=MIRROR):
        assert np.allclose(output, sample["image"], atol=1e-5)


def test_each_file_is_decoded_once(photos, monkeypatch):
    decoded, fill = [], Renderer.fill

    def counting(self, outputs, track, *rest):
        decoded.extend([1] * len(track.size) * (track.decoded is None))
        fill(self, outputs, track, *rest)

    monkeypatch.setattr(Renderer, "fill", counting)
    files = bf.Loader(bf.open(photos), [ops.Resize((8, 8)), ops.Normalize()], batch_size=4)
    assert len(list(predict(files, lambda images: images, tta=MIRROR))) == len(decoded) == 21


def test_each_image_is_read_once():
    reads = Counter()

    class Counted:
        def __len__(self):
            return 5

        def __getitem__(self, index):
            reads[index] += 1
            return {"image": IMAGES[index]}

    def model(images):
        return images.mean(axis=(1, 2))

    list(predict(bf.Loader(Counted(), batch_size=2), model, tta=MIRROR))
    assert reads == dict.fromkeys(range(5), 1)


@pytest.mark.parametrize(
    ("model", "tta", "message"),
    [
        (lambda images: images.argmax(1), MIRROR, "return its scores"),
        (lambda images: images[..., :5, :7], MIRROR, "resize a map to its input"),
        (lambda images: images, [[ops.CenterCrop(4)]], r"add the view \[\]"),
        (lambda images: [{"boxes": np.zeros((1, 4))} for _ in images], MIRROR, "restore_boxes"),
    ],
)
def test_what_cannot_be_averaged_is_refused(model, tta, message):
    with pytest.raises(ValueError, match=message):
        list(predict(loader(), model, tta=tta))


def test_a_table_of_scores_is_not_taken_for_a_coarse_map():
    def heads(images):
        return np.tile(np.arange(7, dtype=np.float32), (len(images), 7, 1))

    with pytest.raises(ValueError, match="flatten scores"):
        list(predict(loader([ops.Resize((224, 224))]), heads, tta=MIRROR))
