import numpy as np
import pytest
from support.images import noise

import batchfeed as bf
from batchfeed.detection import COCOMeanAP
from batchfeed.inference import stitch
from batchfeed.sources import Tiles

IMAGES = [noise(70, 95), noise(20, 50, seed=1)]


def predictions(model, overlap=10, ops=(), **options):
    tiles = Tiles(bf.sources.Arrays(image=IMAGES, key=["a#1", "b"]), 32, overlap)
    return bf.inference.predict(bf.Loader(tiles, ops, batch_size=5, **options), model)


@pytest.mark.parametrize("overlap", [0, 10, 25])
def test_maps_come_back_whole(overlap):
    def model(images):
        return {
            "last": images / 2,
            "first": images.transpose(0, 3, 1, 2),
            "flat": images[..., 0] > 9,
        }

    results = list(stitch(predictions(model, overlap)))
    assert [scene["key"] for scene, _ in results] == ["a#1", "b"]
    for (_, maps), image in zip(results, IMAGES, strict=True):
        np.testing.assert_allclose(maps["last"], image / 2)
        np.testing.assert_array_equal(maps["first"], image.transpose(2, 0, 1), strict=True)
        np.testing.assert_array_equal(maps["flat"], image[..., 0] > 9, strict=True)


def test_the_ops_and_a_stride_are_undone():
    ops = [bf.ops.Resize(64, interpolation="nearest"), bf.ops.RandomHorizontalFlip()]
    pairs = predictions(lambda images: images[:, ::2, ::2, 0], ops=ops)
    assert as_lists(stitch(pairs, stride=2)) == [image[..., 0].tolist() for image in IMAGES]
    with pytest.raises(ValueError, match="coarser map's `stride`"):
        list(stitch(predictions(lambda images: images[:, ::2, ::2, 0])))


def as_lists(results):
    return [values.tolist() for _, values in results]


def test_overlaps_fade_from_one_window_to_the_next():
    left, right = Tiles(bf.sources.Arrays(image=[noise(8, 12)]), 8, 4)
    pairs = [(right, np.full((8, 8), 5.0)), (left, np.zeros((8, 8)))]
    np.testing.assert_allclose(as_lists(stitch(pairs))[0], [[0] * 4 + [1, 2, 3, 4] + [5] * 4] * 8)
    classes = [(sample, values.astype(int)) for sample, values in pairs]
    assert as_lists(stitch(classes)) == [[[0] * 6 + [5] * 6] * 8]


def test_a_map_is_finished_band_by_band_into_a_file(tmp_path):
    def allocate(shape, dtype):
        return np.lib.format.open_memmap(tmp_path / f"{shape[0]}.npy", "w+", dtype, shape)

    pairs = predictions(lambda images: np.add(images, [0, 0.1, 0.2]).transpose(0, 3, 1, 2))
    list(stitch(pairs, finish=lambda scores: scores.argmax(0).astype("u1"), allocate=allocate))
    assert (np.load(tmp_path / "70.npy") == (IMAGES[0] + [0, 0.1, 0.2]).argmax(2)).all()


def test_missing_and_shuffled_windows():
    pairs = list(predictions(lambda images: images[..., 0], 0))
    with pytest.raises(ValueError, match="no window covers row 0, column 0"):
        list(stitch(pairs[1:]))
    filled = next(stitch(pairs[1:], fill=7))[1]
    assert (filled[:32, :32] == 7).all() and (filled[32:] == IMAGES[0][32:, :, 0]).all()
    with pytest.raises(ValueError, match="shuffle=False"):
        list(stitch(iter(pairs[::-1]), fill=0))


def scattered():
    """Objects of all sizes, among them one across many windows and two that nearly coincide."""
    rng = np.random.default_rng(0)
    corners = np.mgrid[4:280:31, 4:380:37].reshape(2, -1).T[:, ::-1] + rng.uniform(0, 4, (99, 2))
    boxes = np.hstack([corners, corners + rng.uniform(8, 22, (99, 2))])
    boxes = np.vstack([boxes, [[30, 40, 350, 260], [110, 110, 130, 130], [111, 111, 131, 131]]])
    return boxes.astype(np.float32), np.r_[rng.integers(0, 2, 99), 2, 3, 3]


@pytest.mark.parametrize("overlap", [0, 30, 70])
def test_each_object_comes_once_and_whole(overlap):
    boxes, labels = scattered()
    source = bf.sources.Arrays(
        image=[noise(300, 410)], boxes=[boxes], labels=[labels], image_id=[4]
    )
    loader = bf.Loader(Tiles(source, 100, overlap), [bf.ops.Letterbox(150)], batch_size=8)
    pairs = [
        (s, {"boxes": s["boxes"], "labels": s["labels"], "scores": np.ones(len(s["boxes"]))})
        for s, _ in bf.inference.predict(loader, lambda images: np.zeros(len(images)))
    ]
    ((scene, found),) = stitch(pairs)
    distances = np.abs(found["boxes"][:, None] - boxes).max(axis=2)
    assert sorted(distances.argmin(axis=1)) == list(range(len(boxes)))
    assert distances.min(axis=1).max() < (1e-3 if overlap else 1)  # Tiles drops slivers
    assert (found["labels"] == labels[distances.argmin(axis=1)]).all()
    metric = COCOMeanAP(source=source)
    metric.update([found], [scene])
    assert metric.compute().figures["AP75"] == 1


def test_the_best_whole_detection_stands_for_its_object():
    left, right = Tiles(bf.sources.Arrays(image=[noise(40, 60)]), 40, 20)
    masks = np.ones((2, 1, 40, 40)) * 0.9
    one = {"boxes": [[25, 5, 35, 15], [30, 20, 40, 30]], "scores": [0.5, 0.9], "masks": masks}
    other = {"boxes": [[6, 5, 15, 15], [10, 20, 30, 30]], "scores": [0.6, 0.7], "masks": masks}
    points = {"keypoints": np.float32([[[1, 2, 1]], [[3, 4, 1]]])}
    ((_, found),) = stitch([(left, one | points), (right, other | points)])
    assert found["boxes"].tolist() == [[30, 20, 50, 30], [26, 5, 35, 15]]
    assert found["keypoints"].tolist() == [[[23, 4, 1]], [[21, 2, 1]]]
    assert found["window"].tolist() == [[20, 0, 60, 40]] * 2 and found["masks"].shape == (2, 40, 40)


def test_rotated_neighbours_stay_apart():
    ships = np.float32([[60 + 9 * i, 50, 40, 5, 45] for i in range(9)])
    source = bf.sources.Arrays(image=[noise(100, 200)], rotated_boxes=[ships])
    pairs = [(s, {"rotated_boxes": s["rotated_boxes"]}) for s in Tiles(source, 100, 40)]
    found = next(stitch(pairs))[1]["rotated_boxes"]
    np.testing.assert_allclose(found[found[:, 0].argsort()], ships, atol=1e-2)


def test_no_detections():
    nothing = {"boxes": np.zeros((0, 4)), "labels": np.zeros(0, int), "scores": np.zeros(0)}
    for _, found in stitch(predictions(lambda images: [nothing] * len(images))):
        assert found["boxes"].shape == (0, 4) and found["labels"].dtype == int
