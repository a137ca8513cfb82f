"""Polygons and rotated boxes under geometry. The pixels, or torchvision, say where they belong."""

import numpy as np
import pytest
from support.annotations import coco_content, coco_set
from support.painted import COLOURS, painted_set, pixels_of

import batchfeed as bf
from batchfeed import ops

NO_COLOUR = {"hsv_h": 0, "hsv_s": 0, "hsv_v": 0, "fill": 0}
SINGLE = {
    "flips": [ops.RandomHorizontalFlip(), ops.RandomVerticalFlip(), ops.RandomQuarterTurn()],
    "stretch": [ops.Resize((150, 90)), ops.RandomRotation(180)],
    "crop": [ops.RandomRotation(60), ops.RandomResizedCrop(112, (0.4, 1)), ops.Pad(9)],
    "turn twice": [ops.RandomRotation(90), ops.RandomRotation(90), ops.Letterbox(144, 0)],
    "perspective": [ops.RandomPerspective(0.4, 1), ops.RandomCrop(80)],
    "function": [ops.RandomHorizontalFlip(), lambda sample: sample, ops.RandomRotation(90)],
    "detr": bf.recipes.detr_train((96, 128), crop=0, mean=0, std=1, layout="HWC"),
    "yolo": bf.recipes.yolo_train(144, mosaic=0, degrees=90, shear=9, layout="HWC", **NO_COLOUR),
}
MIXED = {
    "mosaic": [ops.RandomRotation(40), ops.Mosaic(192), ops.RandomRotation(40)],
    "yolo": bf.recipes.yolo_train(
        160, degrees=45, scale=0.2, perspective=5e-4, flipud=0.5, layout="HWC", **NO_COLOUR
    ),
}


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("painted")
    return {task: painted_set(root / task, task) for task in ("segment", "obb", "pose")}


def samples(source, pipeline, *keys, **options):
    keys = ("image", "boxes", "labels", *keys)
    found = bf.Loader(source, pipeline, batch_size=8, keys=keys, collate=list, **options).peek()
    for sample in found:
        if sample["image"].dtype.kind == "f":
            sample["image"] = sample["image"] * 255
    assert sum(len(sample["labels"]) for sample in found) >= 16
    return found


def grown(region, steps=1):
    for _ in range(steps):
        wide = np.pad(region, 1)
        tall = wide[:-2] | wide[1:-1] | wide[2:]
        region = tall[:, :-2] | tall[:, 1:-1] | tall[:, 2:]
    return region


def hull(region):
    rows, columns = np.nonzero(region)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def inside_polygon(vertices, shape):
    return odd_crossings(vertices, *np.indices(shape)[::-1] + 0.5)


def odd_crossings(vertices, x, y):
    """The points with an odd number of edges to their right."""
    odd, vertices = np.zeros(x.shape, bool), vertices[np.isfinite(vertices).all(axis=1)]
    for (x1, y1), (x2, y2) in zip(vertices, np.roll(vertices, 1, axis=0), strict=True):
        if y1 != y2:
            odd ^= ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1))
    return odd


def along_axes(box, region):
    """Pixel centres in the frame of a rotated box."""
    y, x = np.add(np.nonzero(region), 0.5) - box[1::-1, None]
    cos, sin = np.cos(np.radians(box[4])), np.sin(np.radians(box[4]))
    return np.array([x * cos - y * sin, x * sin + y * cos])


@pytest.mark.parametrize("name", SINGLE)
def test_boxes_stay_tight_around_what_shows(sets, name):
    pipeline, errors = SINGLE[name], []
    source = bf.open(sets["segment"], polygons=name == "function")  # it sees only the fields
    for sample in samples(source, pipeline):
        for box, label in zip(sample["boxes"], sample["labels"], strict=True):
            if (own := pixels_of(sample["image"], label)).sum() > 60:
                errors.append(np.abs(box - hull(own)))
    assert np.mean(errors) < 1
    assert np.max(errors) < 5  # the tip of a wedge fills no pixel


@pytest.mark.parametrize("pipeline", [*SINGLE.values(), *MIXED.values()], ids=[*SINGLE, *MIXED])
def test_masks_and_polygons_lie_on_their_objects(sets, pipeline):
    for sample in samples(
        bf.open(sets["segment"], masks=True, polygons=True), pipeline, "masks", "polygons"
    ):
        masks, shape = sample["masks"] > 0, sample["image"].shape[:2]
        for mask, label, vertices, box in zip(
            masks, sample["labels"], sample["polygons"], sample["boxes"], strict=True
        ):
            drawn = inside_polygon(vertices, shape)
            assert not (mask & ~grown(pixels_of(sample["image"], label), 2)).sum() > 2
            assert (mask & ~grown(drawn, 2)).sum() + (drawn & ~grown(mask, 2)).sum() <= 2
            around = [*np.nanmin(vertices, axis=0), *np.nanmax(vertices, axis=0)]
            np.testing.assert_allclose(box, around, atol=1e-3)
        for label in range(len(COLOURS)):
            covered = grown(masks[sample["labels"] == label].any(axis=0), 2)
            assert (pixels_of(sample["image"], label) & ~covered).sum() < 250  # slivers are dropped


@pytest.mark.parametrize("pipeline", [*SINGLE.values(), *MIXED.values()], ids=[*SINGLE, *MIXED])
def test_rotated_boxes_fit_their_objects(sets, pipeline):
    is_mixed = pipeline in MIXED.values()
    for sample in samples(bf.open(sets["obb"]), pipeline, "rotated_boxes"):
        for box, label in zip(sample["rotated_boxes"], sample["labels"], strict=True):
            places = along_axes(box, pixels_of(sample["image"], label))
            near = (np.abs(places) <= box[2:4, None] / 2 + 1.5).all(axis=0)
            assert is_mixed or (~near).sum() <= 2
            if near.sum() > 150:
                np.testing.assert_allclose(np.ptp(places[:, near], axis=1), box[2:4], atol=5)
            assert near.sum() > 0.3 * box[2] * box[3] - 20


@pytest.mark.parametrize("pipeline", MIXED.values(), ids=MIXED)
def test_keypoints_lie_on_their_objects_and_keep_their_side(sets, pipeline):
    source = bf.open(sets["pose"])

    def side(points):
        (ax, ay), (bx, by) = points[:2, :2] - points[2, :2]
        return np.sign(ax * by - ay * bx)

    (expected,) = {side(points) for sample in source for points in sample["keypoints"]}
    for sample in samples(source, pipeline, "keypoints"):
        for points, label in zip(sample["keypoints"], sample["labels"], strict=True):
            assert side(points) == expected
            if points[2, 2]:
                x, y = points[2, :2].astype(int)
                assert pixels_of(sample["image"], label)[
                    max(y - 3, 0) : y + 4, max(x - 3, 0) : x + 4
                ].any()


def test_pasted_objects_hide_what_lies_under_them(sets):
    recipe = bf.recipes.lsj_train(
        160, (0.7, 1.5), copy_paste=1, fill=0, mean=0, std=1, layout="HWC"
    )
    for sample in samples(bf.open(sets["segment"], task="segment"), recipe, "masks"):
        masks = sample["masks"] > 0
        assert masks.sum(axis=0).max() == 1
        for mask, label, box in zip(masks, sample["labels"], sample["boxes"], strict=True):
            assert (mask & ~grown(pixels_of(sample["image"], label), 2)).sum() <= 4
            if mask.sum() > 150:
                np.testing.assert_allclose(box, hull(mask), atol=4)


def test_mixup_keeps_the_shapes_of_both(sets):
    source = bf.open(sets["obb"], masks=True, polygons=True)
    plain = bf.Loader(source, [ops.Resize((96, 96))], batch_size=2).peek()
    mixed = bf.Loader(source, [ops.Resize((96, 96)), ops.MixUp()], batch_size=2).peek()
    for name in ("boxes", "rotated_boxes", "polygons", "masks"):
        np.testing.assert_array_equal(mixed[name][0], np.concatenate(plain[name]))


def test_boxes_do_not_depend_on_keys_or_workers(sets):
    def boxes(*keys, **options):
        source, keys = bf.open(sets["obb"]), ("boxes", "rotated_boxes", *keys)
        with bf.Loader(source, MIXED["mosaic"], batch_size=4, keys=keys, **options) as loader:
            return next(iter(loader))

    alone, full = boxes(), boxes("image", "masks", "polygons", workers=bf.Processes(1))
    np.testing.assert_equal(alone, full[:2])
    np.testing.assert_equal(full, boxes("image", "masks", "polygons", workers=0))


def scene(**fields):
    return {"image": np.zeros((40, 60, 3), np.uint8), **fields}


def crop(top, left, height, width):
    class Crop(bf.extend.Geometric):
        def plan(self, scene, draws):
            scene.crop((top, left), (height, width))

    return Crop()


def test_a_crop_through_a_hollow_shape_leaves_the_box_of_the_arm_that_shows():
    arch = [(5, 30), (5, 2), (50, 2), (50, 30), (44, 30), (44, 8), (11, 8), (11, 30)]
    result = bf.apply([crop(15, 20, 25, 40)], scene(polygons=[arch], boxes=[[5, 2, 50, 30]]))
    assert result["boxes"].tolist() == [[24, 0, 30, 15]]
    assert sorted(result["polygons"][0].tolist()) == [[24, 0], [24, 15], [30, 0], [30, 15]]


def test_tangled_polygons_under_random_warps_cover_what_maps_into_them():
    rng = np.random.default_rng(0)
    for _ in range(40):
        vertices = rng.uniform(0.05, 0.95, (rng.integers(3, 12), 2)).astype("f4") * (60, 40)
        matrix = np.eye(3) + rng.normal(0, [[0.4, 0.4, 9], [0.4, 0.4, 9], [2e-3, 2e-3, 0]])

        class Warp(bf.extend.Geometric):
            def plan(self, scene, draws, matrix=matrix):
                scene.warp(matrix, (50, 50))

        pipeline = [crop(7, 11, 26, 40), Warp(), ops.FilterBoxes(0)]
        (found,) = bf.apply(pipeline, scene(polygons=[vertices]))["polygons"]
        y, x = np.indices((50, 50)) + 0.5
        u, v, w = np.tensordot(np.linalg.inv(matrix), [x, y, np.ones_like(x)], 1)
        x, y = u / w + 11, v / w + 7
        expected = odd_crossings(vertices, x, y) & (abs(x - 31) < 20) & (abs(y - 20) < 13) & (w > 0)
        assert (inside_polygon(found, (50, 50)) != expected).sum() <= 1


def test_a_polygon_set_joins_a_box_set_without_changing_its_boxes(sets):
    parts = bf.open(sets["segment"]), bf.open(sets["pose"], task="detect")
    both, turn = bf.sources.Concat(parts), [ops.RandomRotation((30, 30)), ops.Resize((64, 64))]
    mixed = bf.Loader(both, turn, batch_size=16).peek()["boxes"]
    apart = [bf.Loader(part, turn, batch_size=8).peek()["boxes"] for part in parts]
    np.testing.assert_allclose(mixed, np.concatenate(apart), atol=1e-3)


@pytest.mark.parametrize("task", ["detect", "segment", "obb"])
def test_batches_without_any_object(tmp_path, task):
    data = painted_set(tmp_path, task, 2)
    for path in tmp_path.glob("labels/train/*.txt"):
        path.write_text("")
    source, recipe = bf.open(data, task=task), bf.recipes.yolo_train(64, mixup=1)
    batch = bf.Loader(source, recipe, batch_size=2, collate=bf.collate.Ultralytics(task)).peek()
    assert batch["bboxes"].shape == (0, 5 if task == "obb" else 4)
    assert bf.Loader(source, recipe, batch_size=2).peek()["boxes"].shape == (2, 0, 4)


def test_a_box_that_is_wider_than_its_polygon_stays_so():
    sample = scene(polygons=[[(10, 10), (20, 10), (10, 20)]], boxes=[[2, 4, 30, 30]])
    assert bf.apply([ops.RandomHorizontalFlip(1)], sample)["boxes"].tolist() == [[30, 4, 58, 30]]


@pytest.mark.parametrize(
    "shapes",
    [
        {"rotated_boxes": [[10, 10, 8, 4, 30], [45, 20, 8, 4, 30]]},
        {
            "polygons": [
                [5, 5, 15, 5, 5, 15],
                [[40, 5, 50, 5, 40, 15], [50, 30, 55, 30, 55, 35, 50, 35]],
            ]
        },
    ],
    ids=["rotated_boxes", "polygons"],
)
def test_objects_without_upright_boxes_are_dropped_with_their_labels(shapes):
    result = bf.apply([crop(0, 30, 40, 30)], scene(**shapes, labels=[7, 8]))
    assert list(result["labels"]) == [8]
    gap = [np.nan] * 2
    expected = {
        "rotated_boxes": [[15, 20, 8, 4, 30]],
        "polygons": [[[10, 5], [20, 5], [10, 15], gap, [20, 30], [25, 30], [25, 35], [20, 35]]],
    }
    (name,) = shapes
    np.testing.assert_allclose(result[name], expected[name], atol=1e-4)
    assert not len(bf.apply([ops.FilterBoxes(31)], scene(**shapes))[name])


@pytest.mark.parametrize("pipeline", [[], [ops.Resize((40, 60))]])
def test_batches_are_padded(pipeline):
    data = [
        scene(turned=[[9, 9, 4, 2, 10]], outline=[[(1, 1), (9, 1), (1, 9)]]),
        scene(turned=[], outline=[]),
    ]
    kinds = {"turned": "rotated_boxes", "outline": "polygons"}
    batch = bf.Loader(data, pipeline, batch_size=2, kinds=kinds).peek()
    np.testing.assert_allclose(batch["turned"], [[[9, 9, 4, 2, 10]], [[-1] * 5]], atol=1e-4)
    np.testing.assert_equal(batch["outline"], [[[[1, 1], [9, 1], [1, 9]]], [[[np.nan] * 2] * 3]])
    assert batch["turned"].dtype == batch["outline"].dtype == np.float32


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rotated_boxes": [[1, 2, 3, 4]]}, r"\(N, 5\)"),
        ({"rotated_boxes": [[1, 2, 3, 4, np.nan]]}, "finite"),
        ({"polygons": [[1, 2, 3]]}, r"\(N, V, 2\)"),
        ({"polygons": [[1, 1, 5, 1, 1, 5]], "boxes": [[0, 0, 5, 5]] * 2}, "a row for each"),
    ],
)
def test_malformed_shapes_fail_their_sample(fields, message):
    with pytest.raises(bf.SampleError, match=message):
        bf.Loader([scene(**fields)], [ops.RandomHorizontalFlip(1)]).peek()


def test_cocos_masks_move_like_their_pixels_unless_polygons_are_asked_for(tmp_path):
    triangle = {"segmentation": [[8.3, 6.1, 50.2, 9, 12, 40.7]], "bbox": [8.3, 6.1, 41.9, 34.6]}
    runs = {"size": [48, 64], "counts": [500, 9, 40, 130, 7, 3, 2383]}
    files = coco_set(
        tmp_path, coco_content(triangle, {"segmentation": runs, "bbox": [10, 0, 5, 48]})
    )
    source = bf.sources.COCO(*files, masks=True)
    pipeline = [ops.RandomHorizontalFlip(1), crop(3, 5, 40, 50), ops.Resize((120, 150))]
    expected = source[0]["masks"][:, 3:43, ::-1][..., 5:55].repeat(3, axis=1).repeat(3, axis=2)
    np.testing.assert_array_equal(bf.Loader(source, pipeline).peek()["masks"][0], expected)

    smooth = bf.sources.COCO(*files, masks=True, polygons=True)
    batch = bf.Loader(smooth, [ops.RandomRotation((30, 30)), ops.Resize((144, 192))]).peek()
    mask = batch["masks"][0, 0] > 0
    assert (mask != inside_polygon(batch["polygons"][0, 0], mask.shape)).sum() <= 1
    np.testing.assert_allclose(batch["boxes"][0, 0], hull(mask), atol=2)


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("op", "function", "arguments"),
    [
        (ops.RandomHorizontalFlip(1), "horizontal_flip", ()),
        (ops.RandomVerticalFlip(1), "vertical_flip", ()),
        (ops.Resize((400, 600)), "resize", ((400, 600),)),
        (ops.CenterCrop(160), "center_crop", (160,)),
        (ops.RandomRotation((35, 35)), "rotate", (35,)),
    ],
)
def test_rotated_boxes_equal_torchvisions(op, function, arguments):
    torch, tv_tensors = pytest.importorskip("torch"), pytest.importorskip("torchvision.tv_tensors")
    functional = pytest.importorskip("torchvision.transforms.v2.functional")
    low, high = (120, 70, 5, 5, -140), (180, 130, 40, 40, 140)
    values = torch.tensor(np.random.default_rng(0).uniform(low, high, (50, 5)), dtype=torch.float32)
    boxes = tv_tensors.BoundingBoxes(values, format="CXCYWHR", canvas_size=(200, 300))
    corners = functional.convert_bounding_box_format(boxes, new_format="XYXYXYXY")
    sample = {"image": np.zeros((200, 300, 3), np.uint8), "rotated_boxes": corners}
    ours = bf.apply([op], sample)["rotated_boxes"]
    difference = ours - getattr(functional, function)(boxes, *arguments).numpy()
    period = 180 if function == "rotate" else 360  # there, either of a box's two angles comes
    difference[:, 4] = (difference[:, 4] + period / 2) % period - period / 2
    assert np.abs(difference).max() < 0.01
