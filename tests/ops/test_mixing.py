import itertools

import numpy as np
import pytest
from scipy import stats
from support.images import noise, write_folder
from support.streams import frozen

import batchfeed as bf
from batchfeed import ops


def flat(count, side=12):
    """Sample i is of class i, and has the value i everywhere."""
    images = np.arange(count, dtype=np.float32)[:, None, None, None] * np.ones(
        (side, side, 1), np.float32
    )
    return bf.sources.Arrays(image=images, label=np.arange(count))


@pytest.mark.parametrize("op", [ops.MixUp, ops.CutMix])
@pytest.mark.parametrize("count", [1, 7, 8])
def test_labels_say_exactly_what_the_pixels_hold(op, count):
    batch = bf.Loader(flat(count), [op(1.0, count)], batch_size=count).peek()
    labels = batch["label"]
    assert (labels.dtype, labels.shape) == (np.float32, (count, count))
    assert np.allclose(labels.sum(axis=1), 1)
    assert np.allclose(batch["image"].mean(axis=(1, 2, 3)), labels @ np.arange(count), atol=1e-5)
    for row in range(count):
        assert set(np.flatnonzero(labels[row])) <= {row, (row + count // 2) % count}
    assert count == 1 or labels.trace() < count - 0.5


@pytest.mark.parametrize("alpha", [0.2, 1.0, 8.0])
def test_shares_follow_the_beta_distribution(alpha):
    source = bf.sources.Subset(flat(2, side=1), [0] * 2000 + [1] * 2000)
    labels = bf.Loader(source, [ops.MixUp(alpha, 2)], batch_size=4000).peek()["label"]
    assert (
        stats.kstest(labels[:2000, 1].astype(float), stats.beta(alpha, alpha).cdf).statistic < 0.04
    )


def test_smoothing_and_labels_that_are_vectors():
    options = {"batch_size": 4, "keys": ("label",)}
    (smooth,) = bf.Loader(flat(4), [ops.MixUp(1, 4, smoothing=0.2)], **options).peek()
    (same,) = bf.Loader(flat(4), [ops.OneHot(4, smoothing=0.2), ops.MixUp(1)], **options).peek()
    assert np.array_equal(smooth, same) and smooth.min() == pytest.approx(0.05)
    with pytest.raises(ValueError, match=r"MixUp: .*need num_classes"):
        bf.Loader(flat(4), [ops.MixUp()], **options).peek()


def test_cutmix_takes_masks_along_and_mixup_refuses_them():
    samples = [
        {"image": np.full((9, 9, 1), i, np.uint8), "mask": np.full((9, 9), i)} for i in range(6)
    ]
    batch = bf.Loader(samples, [ops.CutMix()], batch_size=6).peek()
    assert (
        np.array_equal(batch["image"][..., 0], batch["mask"])
        and batch["mask"].std(axis=(1, 2)).any()
    )
    with pytest.raises(ValueError, match="mask cannot be blended"):
        bf.Loader(samples, [ops.MixUp()]).peek()
    with pytest.raises(bf.SampleError, match=r"\(4, 4, 3\) uint8 but its partner's is \(5, 4, 3\)"):
        bf.Loader([noise(4, 4), noise(5, 4)], [ops.MixUp()], batch_size=2).peek()


def test_cutmix_does_not_leave_the_masks_of_objects_behind():
    samples = [{"image": noise(9, 9), "masks": np.ones((2, 9, 9), np.uint8)}] * 2
    with pytest.raises(ValueError, match="nor the masks of objects"):
        bf.Loader(samples, [ops.CutMix()], batch_size=2).peek()


def scenes(count):
    """Sample i has i % 3 objects, each a square of the colour label + 1."""
    samples = []
    for i in range(count):
        image = np.zeros((20 + i, 30, 1), np.uint8)
        boxes = np.array([[2, 2, 12, 12], [18, 8, 28, 18]][: i % 3]).reshape(-1, 4)
        labels, masks = (
            2 * i + np.arange(len(boxes)),
            np.zeros((len(boxes), *image.shape[:2]), bool),
        )
        for (x1, y1, x2, y2), label, mask in zip(boxes, labels, masks, strict=True):
            image[y1:y2, x1:x2], mask[y1:y2, x1:x2] = label + 1, True
        fields = {
            "boxes": boxes,
            "labels": labels,
            "masks": masks,
            "relations": [[0, i, 1]] * (i % 3 == 2),
        }
        fields |= {
            "keypoints": np.pad(boxes[:, None, :2] + 5, [(0, 0), (0, 0), (0, 1)], constant_values=2)
        }
        samples.append(
            {"image": image, "mask": image[..., 0], "object.name": list(map(str, labels))} | fields
        )
    return samples


def test_mosaic_keeps_every_object_on_its_pixels():
    seen = relations = 0
    for samples in bf.Loader(
        scenes(8), [ops.Mosaic(48, fill=99)], batch_size=8, epochs=5, collate=list.copy
    ):
        for row, sample in enumerate(samples):
            image, labels = sample["image"][..., 0], sample["labels"]
            assert np.array_equal(np.where(image == 99, 255, image), sample["mask"])
            assert set(labels + 1) == set(np.unique(image)) - {0, 99}
            assert all(label // 2 % 2 == row % 2 for label in labels)  # partners lie 2, 4 and 6 on
            assert sample["object.name"] == list(map(str, labels))
            for label, box, mask, ((x, y, shown),) in zip(
                labels, sample["boxes"], sample["masks"], sample["keypoints"], strict=True
            ):
                ys, xs = np.nonzero(image == label + 1)
                assert box.tolist() == [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
                assert np.array_equal(mask, image == label + 1)
                assert not shown or (box[0] <= x <= box[2] and box[1] <= y <= box[3])
            for subject, source, target in sample["relations"]:
                assert labels[[subject, target]].tolist() == [2 * source, 2 * source + 1]
            seen, relations = seen + len(labels), relations + len(sample["relations"])
    assert seen > 80 and relations > 10


def test_mixup_keeps_the_boxes_of_both():
    keys = ("boxes", "labels")
    _, labels = bf.Loader(
        scenes(4), [ops.Resize((20, 30)), ops.MixUp()], batch_size=4, keys=keys
    ).peek()
    assert labels.tolist() == [[4, 5], [2, -1], [4, 5], [2, -1]]


def rows_of(loader):
    return [[frozen(sample) for sample in step] for step in loader]


@pytest.mark.parametrize(
    ("last_batch", "world"), list(itertools.product(["keep", "pad", "rollover"], [2, 3, 6]))
)
def test_mixed_batches_are_the_same_on_any_ranks_and_after_a_resume(tmp_path, last_batch, world):
    (write_folder(tmp_path, 17) / "ant/001.jpg").write_bytes(b"")
    chain = [ops.Resize(20), ops.During(ops.Mosaic(30), stop=1), *bf.recipes.imagenet_modern(16, 3)]

    def loader(**options):
        options |= {"shuffle": True, "epochs": 2, "on_error": "replace", "last_batch": last_batch}
        return bf.Loader(bf.open(tmp_path), chain, collate=list.copy, **options)

    first = loader(batch_size=6, workers=0)
    next(iter(first))
    whole = rows_of(loader(batch_size=6))
    for rank in range(world):
        part = loader(batch_size=6 // world, shard=(rank, world))
        part.load_state_dict(first.state_dict())
        for own, everyones in zip(rows_of(part), whole[1:], strict=True):
            assert own == everyones[rank::world] or rank >= len(everyones)


def test_borrowed_rows_stay_out_of_the_batches():
    samples = [
        {"image": noise(8 + i, 9, seed=i), "mask": noise(8 + i, 9, 1, i)[..., 0]} for i in range(6)
    ]
    chain = [ops.RandomApply(ops.Mosaic(12)), ops.RandomShortestSize([6, 7])]
    whole = bf.Loader(samples, chain, batch_size=6).peek()
    for split, batch in enumerate(
        bf.Loader(samples, chain, batch_size=2, shard=(1, 3), splits=2).peek()
    ):
        _, height, width = batch["mask"].shape
        assert np.array_equal(batch["mask"][0], whole["mask"][1 + 3 * split, :height, :width])
