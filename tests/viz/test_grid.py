import colorsys
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.images import encode, noise

import batchfeed as bf
from batchfeed.viz.sheet import _label_text

SIDE, GAP = 64, 4
IMAGES = np.stack([noise(SIDE, SIDE, seed=seed) for seed in range(2)])
BLACK = np.zeros((1, SIDE, SIDE, 3), np.uint8)
MEAN, STD = bf.recipes.IMAGENET_MEAN, bf.recipes.IMAGENET_STD


def sheet(batch, *ops, **options):
    return np.asarray(bf.viz.grid(batch, *ops, **{"size": SIDE, "columns": 8} | options))


def tile(batch, *ops, number=0, side=SIDE, **options):
    left = GAP + number * (side + GAP)
    return sheet(batch, *ops, size=side, **options)[GAP : GAP + side, left : left + side]


def painted(batch, **options):
    return tile(batch, **options).any(axis=2)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    "stored",
    [
        IMAGES,
        IMAGES / 255,
        IMAGES.astype(np.float32),
        IMAGES.astype(np.uint16) * 257,
        (IMAGES / 127.5 - 1).astype(np.float16),
        (IMAGES / 255 - MEAN) / STD,
    ],
)
def test_the_usual_normalisations_are_recognised(stored, planar):
    stored = stored.transpose(0, 3, 1, 2) if planar else stored
    np.testing.assert_array_equal(tile(stored, number=1), IMAGES[1])


def test_any_normalisation_is_undone_when_it_is_known():
    ops = [[bf.ops.Normalize((0.1, 0.2, 0.9), 3)]]
    batch = bf.Loader(bf.sources.Arrays(image=IMAGES), ops, batch_size=2).peek()
    np.testing.assert_array_equal(tile(batch, ops), IMAGES[0])
    np.testing.assert_array_equal(tile(batch, mean=(0.1, 0.2, 0.9), std=3), IMAGES[0])


def test_other_ranges_are_stretched_and_nan_does_no_harm():
    bands = np.full((1, SIDE, SIDE, 7), -40.0)
    bands[0, 1], bands[0, 2], bands[0, 3] = 60, -20, np.nan
    assert tile(bands)[:3, 0].tolist() == [[0] * 3, [255] * 3, [51] * 3]


def test_every_form_of_a_batch_gives_the_same_sheet():
    labels = np.array([3, 5])
    expected = sheet({"image": IMAGES, "label": labels, "key": ["a", "b"]})
    samples = [{"image": image, "label": n} for image, n in zip(IMAGES, labels, strict=True)]
    splits = [{"image": IMAGES[[row]], "label": labels[[row]]} for row in range(2)]
    for batch in [(IMAGES, labels), (list(IMAGES), [3, 5]), samples, splits]:
        np.testing.assert_array_equal(sheet(batch), expected)
    np.testing.assert_array_equal(sheet((labels, IMAGES), keys=("label", "image")), expected)
    assert not np.array_equal(sheet((IMAGES, labels), classes=list("abcdef")), expected)
    for one in [IMAGES[0], Image.fromarray(IMAGES[0]), bf.Encoded(encode(IMAGES[0], "PNG"))]:
        for batch in [one, [one], {"image": one}, (one, 3)]:
            np.testing.assert_array_equal(tile(batch), IMAGES[0])


@pytest.mark.parametrize("scale", [1, 3])
def test_a_box_lies_on_its_edge_pixels_and_padding_is_not_drawn(scale):
    boxes = np.array([[[10, 20, 50, 60], [-1] * 4, [np.nan] * 4]], np.float32)
    expected = np.zeros((SIDE * scale,) * 2, bool)
    expected[20 * scale : 60 * scale, 10 * scale : 50 * scale] = True
    expected[20 * scale + 2 : 60 * scale - 2, 10 * scale + 2 : 50 * scale - 2] = False
    np.testing.assert_array_equal(painted((BLACK, boxes), side=SIDE * scale), expected)


def test_names_stand_above_their_boxes_and_hide_no_small_box():
    boxes = np.array([[[5, 30, 60, 62], [8, 20, 14, 26]]], np.float32)
    assert painted({"image": BLACK, "boxes": boxes[:, :1], "labels": [[0]]})[17:30, 5].all()
    both = painted({"image": BLACK, "boxes": boxes, "labels": [[0, 1]]}, classes=["猫\n" * 99, "b"])
    assert both[20, 8:14].all()
    assert not both[21:25, 9:13].any()


def test_torchvisions_labels_count_from_one():
    sample = {"image": IMAGES[0], "boxes": np.array([[5.0, 20, 40, 50]]), "labels": np.array([1])}
    batch = bf.Loader([sample], collate=bf.collate.Torchvision()).peek()
    np.testing.assert_array_equal(sheet(batch, classes="ab"), sheet(sample, classes="ab"))


def test_masks_tint_their_classes_and_hatch_what_is_ignored():
    mask = np.zeros((1, SIDE, SIDE), np.int64)
    mask[0, 4:20], mask[0, 20:36], mask[0, 40:] = 1, 2, 255
    shown = tile((BLACK, mask))
    assert shown.any(axis=2)[:40, 0].tolist() == [False] * 4 + [True] * 32 + [False] * 4
    assert shown[10, 10].tolist() != shown[30, 10].tolist()
    assert 0.2 < shown[40:].any(axis=2).mean() < 0.5
    for form in [(mask == 1)[..., None] * 0.9, np.stack([mask != 1, mask == 1], axis=1) * 1.0]:
        np.testing.assert_array_equal(tile((BLACK, form)), tile((BLACK, mask == 1)))


def test_instance_masks_differ_in_colour():
    masks = np.zeros((1, 3, SIDE, SIDE), np.uint8)
    masks[0, 0, :9], masks[0, 1, 20:30] = 1, 1
    shown = tile({"image": BLACK, "masks": masks})
    np.testing.assert_array_equal(shown.any(axis=2), masks[0].any(axis=0))
    assert shown[4, 4].tolist() != shown[25, 4].tolist()


def test_only_labelled_keypoints_are_drawn_and_joined():
    batch = {"image": BLACK, "keypoints": np.array([[[[10, 30, 2], [50, 30, 1], [30, 50, 0]]]])}
    assert painted(batch)[[30, 30, 50, 30], [10, 50, 30, 30]].tolist() == [True, True, False, False]
    joined = painted(batch, skeleton=[(0, 1), (1, 2)])
    assert joined[30, 30]
    assert not joined[36:].any()


def test_views_frames_and_targets_get_tiles_of_their_own():
    box = np.array([[[0, 0, SIDE, SIDE]]])
    views = {"image.a": BLACK, "image.b": BLACK, "boxes.a": box[:, :0], "boxes.b": box}
    assert [painted(views, number=n).any() for n in range(2)] == [False, True]
    clip = {"video": np.arange(10, dtype=np.uint8).reshape(1, 10, 1, 1, 1) + BLACK}
    assert [tile(clip, number=n).max() for n in range(4)] == [0, 3, 6, 9]
    depth = {"image": BLACK, "target": 5 + 2 * np.eye(SIDE)[None]}
    np.testing.assert_array_equal(tile(depth, number=1)[..., 0], 255 * np.eye(SIDE))


def test_batch_padding_is_cut_off():
    batch = {"image": IMAGES[:1], "image_size": np.array([[20, SIDE]])}
    np.testing.assert_array_equal(sheet(batch)[GAP:-GAP, GAP:-GAP], IMAGES[0, :20])


def test_the_layout():
    many = np.zeros((100, 1, 8, 8), np.float32)
    assert bf.viz.grid(many).size == (8 * 36 + 4, 8 * 36 + 4)
    assert bf.viz.grid(many, limit=None, columns=50, size=8).size == (50 * 12 + 4, 2 * 12 + 4)


@pytest.mark.parametrize(
    ("label", "text"),
    [
        (1, "bee"),
        (7, "7"),
        ([0.3, 0, 0.7], "70% cat, 30% ant"),
        ([1.0, 0, 1], "ant, cat"),
        ([0.05, 0.9, 0.05], "90% bee"),
        ([2.5, -1], "2.5, -1"),
    ],
)
def test_labels_in_words(label, text):
    assert _label_text(np.array(label), dict(enumerate(["ant", "bee", "cat"]))) == text


@pytest.mark.parametrize(
    ("batch", "options", "words"),
    [
        ([], {}, "empty"),
        ({"label": [1]}, {}, "no image or video"),
        ((IMAGES, [1, 2], [3, 4]), {}, "pass keys="),
        ((IMAGES, [1, 2]), {"keys": ["image"]}, "keys has 1 names"),
        (IMAGES, {"columns": 0}, "columns must be"),
        (IMAGES / 255, {"mean": (0, 0)}, "the mean has 2 values"),
        (np.zeros((1, 2, 8, 8, 3)), {}, "an image is"),
    ],
)
def test_mistakes(batch, options, words):
    with pytest.raises(ValueError, match=words):
        bf.viz.grid(batch, **options)


@pytest.mark.frameworks
def test_tensors():
    torch = pytest.importorskip("torch")
    images = torch.tensor(IMAGES / 255, requires_grad=True).permute(0, 3, 1, 2)
    expected = sheet((IMAGES, [3, 5]))
    np.testing.assert_array_equal(sheet([images, torch.tensor([3, 5])]), expected)
    assert np.abs(tile(images.bfloat16()).astype(int) - IMAGES[0]).max() <= 1


def test_the_readmes_picture_can_be_made(tmp_path):
    root = Path(__file__).parents[2]
    runpy.run_path(str(root / "examples" / "make_preview.py"))["main"](tmp_path / "new.png")
    assert Image.open(tmp_path / "new.png").size == Image.open(root / "docs" / "preview.png").size


def test_flow_shows_its_direction_as_hue_and_its_speed_as_saturation():
    vectors = np.array([[4, 0], [0, 2], [-4, 0], [0, 0]], np.float32)
    flow = np.broadcast_to(vectors[None, :, None, None], (1, 4, SIDE, SIDE, 2))
    for number, (hue, saturation) in enumerate([(0, 1), (0.25, 0.5), (0.5, 1), (0, 0)]):
        expected = 255 * np.array(colorsys.hsv_to_rgb(hue, saturation, 1))
        assert np.abs(tile({"flow": flow}, number=number) - expected).max() <= 1


def test_a_declared_field_is_drawn_as_its_kind():
    mask, boxes = np.tri(SIDE, dtype=np.uint8)[None], np.float32([[[9, 20, 40, 50]]])
    named = {"image": IMAGES[:1], "mask": mask, "boxes": boxes}
    declared = {"photo": IMAGES[:1], "seg": mask, "bboxes": boxes}
    kinds = {"photo": "image", "seg": "mask", "bboxes": "boxes"}
    np.testing.assert_array_equal(tile(declared, kinds=kinds), tile(named))
    assert (tile(named) != IMAGES[0]).any()


def test_a_normalisation_in_levels_is_undone():
    ops = [bf.ops.Normalize(120, 58)]
    batch = bf.Loader(bf.sources.Arrays(image=IMAGES), ops, batch_size=2).peek()
    np.testing.assert_array_equal(tile(batch, ops), IMAGES[0])
