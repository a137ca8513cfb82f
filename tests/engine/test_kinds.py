"""Declared kinds, masks that come as labels, and fields that would be left unmoved."""

import io

import numpy as np
import pytest
from PIL import Image

import batchfeed as bf
from batchfeed import ops
from batchfeed.sources import Arrays, Concat, Subset

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (4, 20, 30, 3), dtype=np.uint8)
MASKS = RNG.integers(0, 5, (4, 20, 30), dtype=np.uint8)
DEPTHS = RNG.uniform(1, 9, (4, 20, 30)).astype(np.float32)
BOXES = [np.array([[1, 2, 5, 8], [20, 3, 29, 18]], np.float32)] * 4
FLIP = ops.RandomHorizontalFlip(1)


def first(source, augment=(), **options):
    return bf.Loader(source, augment, batch_size=4, workers=0, **options).peek()


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(list(range(255, 0, -1)) * 3)
    return image


def encoded(mask):
    with_palette(mask).save(file := io.BytesIO(), "PNG")
    return bf.Encoded(file.getvalue(), mode="index")


@pytest.mark.parametrize("form", [np.asarray, Image.fromarray, with_palette, encoded])
def test_the_mask_of_a_pair_follows_its_image_under_either_name(form):
    pairs = [
        (Image.fromarray(image), form(mask)) for image, mask in zip(IMAGES, MASKS, strict=True)
    ]
    batch = first(pairs, [FLIP])
    assert np.array_equal(batch["image"], IMAGES[:, :, ::-1])
    for mask in (
        batch["mask"],
        batch["label"],
        first(pairs, [FLIP], keys=("image", "label"))[1],
        first(pairs, [FLIP], keys=("image", "mask"))[1],
        first(pairs, [FLIP], keys=("mask",))[0],
        first(pairs, [lambda sample: sample, FLIP], keys=("image", "mask"))[1],
    ):
        assert mask.dtype == np.int64 and np.array_equal(mask, MASKS[:, :, ::-1])
    assert np.array_equal(bf.apply([FLIP], pairs[0])["mask"], MASKS[0, :, ::-1])


def test_the_mask_of_a_pair_is_a_mask_to_every_op():
    augment = [
        ops.RandomRotation(30, "bilinear"),
        ops.Resize((33, 47)),
        ops.CutMix(),
        ops.Views({"a": [FLIP], "b": [ops.Pad(2), ops.BinaryMask()]}),
    ]
    pairs = first(list(zip(IMAGES, MASKS, strict=True)), augment)
    named = first(Arrays(image=IMAGES, mask=MASKS), augment)
    assert all(np.array_equal(pairs[name], named[name]) for name in named)


def test_the_second_image_of_a_pair_moves_and_keeps_its_colours():
    pairs = [(image, Image.fromarray(image)) for image in IMAGES]
    crop = ops.RandomResizedCrop(16)
    batch = first(pairs, [crop, ops.RandomSolarize(0, p=1)])
    assert np.array_equal(batch["label"], 255 - batch["image"])
    assert "mask" not in batch


@pytest.mark.frameworks
@pytest.mark.parametrize("axes", [(20, 30), (1, 20, 30), (20, 30, 1)])
def test_a_tensor_mask_follows_and_keeps_its_axes(axes):
    import torch

    pairs = [(i, torch.from_numpy(m).reshape(axes)) for i, m in zip(IMAGES, MASKS, strict=True)]
    _, masks = first(pairs, [FLIP], keys=("image", "label"))
    assert np.array_equal(masks, MASKS[:, :, ::-1].reshape(4, *axes))


def test_a_function_may_turn_a_mask_into_a_class():
    def largest(sample):
        return sample | {"label": int(sample["label"].max())}

    batch = first(list(zip(IMAGES, MASKS, strict=True)), [FLIP, largest, ops.OneHot(5)])
    assert list(batch) == ["image", "label"] and batch["label"][:, 4].all()


UNMOVED = {
    "depth": DEPTHS,
    "seg": MASKS,
    "anything": np.stack([DEPTHS] * 2, axis=1),
    "larger": np.zeros((4, 40, 60, 3), np.uint8),
    "picture": [Image.fromarray(mask) for mask in MASKS],
    "file": [encoded(mask[:5]) for mask in MASKS],
    "bboxes": BOXES,
    "gtBoxes": BOXES,
    "bbox_xywh": np.ones((4, 4)),
    "points": [[[1, 2], [3, 4]]] * 4,
    "object.polygons": [[[1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6, 7, 8]]] * 4,
    "landmarks_2d": np.ones((4, 5, 2)),
    "xmin": np.ones(4),
    "label": BOXES,
    "target": [{"boxes": boxes} for boxes in BOXES],
    "annotations": [[{"id": 1, "bbox": [1, 2, 3, 4]}]] * 4,
}


@pytest.mark.parametrize("name", UNMOVED)
def test_what_geometry_would_leave_behind_is_refused_until_it_is_declared(name):
    source = Arrays(image=IMAGES, **{name: UNMOVED[name]})
    for augment in ([FLIP], [ops.RandomApply([ops.Resize(8)], 0.01)], [ops.Views({"a": FLIP})]):
        with pytest.raises(ValueError, match=rf"'{name}'.*kinds=.*leave it out of `keys`"):
            first(source, augment)
    assert name in first(source, [ops.ColorJitter(0.2)])
    assert name in first(source, [FLIP], kinds={name: "plain"})
    assert len(first(source, [lambda sample: sample, FLIP], keys=("image",))) == 1


def test_ordinary_fields_pass_through_geometry():
    fields = {
        "label": np.eye(4, dtype=np.float32),
        "num_boxes": np.arange(4),
        "box_scores": np.ones((4, 3)),
        "depth": np.arange(4.0),
        "intrinsics": np.ones((4, 3, 3)),
        "embedding": np.ones((4, 77, 64)),
        "attention_mask": np.ones((4, 77), np.int64),
        "target": np.arange(4),
        "meta": [{"id": 1, "size": [20, 30], "bbox_format": "xyxy"}] * 4,
    }
    batch = first(Arrays(image=IMAGES, **fields), [FLIP])
    assert all(np.array_equal(batch[name], values) for name, values in fields.items())


def test_labels_that_cannot_be_told_are_refused():
    with pytest.raises(ValueError, match="kinds="):  # classes, or millimetres?
        first(list(zip(IMAGES, MASKS.astype(np.uint16), strict=True)), [FLIP])
    pairs = list(zip(IMAGES, MASKS, strict=True))
    with pytest.raises(ValueError, match=r"kinds=\{'label': 'mask'\}"):
        first(pairs, [FLIP], keys=("label",))
    (masks,) = first(pairs, [FLIP], keys=("label",), kinds={"label": "mask"})
    assert np.array_equal(masks, MASKS[:, :, ::-1])


RENAMED = {"image": "rgb", "mask": "seg", "target": "depth", "boxes": "bboxes", "labels": "cls"}
RENAMED |= {"keypoints": "joints", "masks": "instances", "label": "y", "object": "area"}
USUAL = {
    "image": IMAGES,
    "mask": [with_palette(mask) for mask in MASKS],
    "target": DEPTHS,
    "boxes": [boxes.tolist() for boxes in BOXES],
    "labels": [np.array([3, 4], np.uint8)] * 4,
    "keypoints": [np.array([[[2, 3, 2]], [[25, 9, 2]]])] * 4,
    "masks": [np.stack([mask == 1, mask == 2]) for mask in MASKS],
    "label": np.arange(4, dtype=np.uint8),
    "object": [np.array([24.0, 135.0])] * 4,
}


@pytest.mark.parametrize(
    "augment",
    [
        [ops.RandomCrop((18, 12)), FLIP, ops.ColorJitter(0.3), ops.Normalize(), ops.OneHot(4)],
        [ops.RandomShortestSize([12, 25]), lambda sample: sample, ops.RandomRotation(20)],
        [ops.Mosaic(40), ops.FilterBoxes(min_visibility=0.5), ops.ConvertBoxes()],
        [ops.Views({"a": [ops.CenterCrop(10)], "b": [ops.Pad(3)]})],
    ],
)
def test_a_declared_field_is_in_every_way_like_one_with_the_name_of_its_kind(augment):
    def renamed(name):
        stem, dot, view = name.partition(".")
        return RENAMED.get(stem, stem) + dot + view

    kinds = {name: kind for kind, name in RENAMED.items()}
    expected = first(Arrays(**USUAL), augment)
    source = Arrays(**{RENAMED[kind]: values for kind, values in USUAL.items()})
    batch = first(source, augment, kinds=kinds)
    assert list(batch) == list(map(renamed, expected))
    for name, values in expected.items():
        (alone,) = first(source, augment, kinds=kinds, keys=(renamed(name),))
        for found in (batch[renamed(name)], alone):
            assert found.dtype == values.dtype and np.array_equal(found, values), name


def test_a_source_declares_its_own_kinds_and_the_loader_overrules_them():
    class Scans:
        kinds = {"depth": "target"}  # noqa: RUF012

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return {"image": IMAGES[index], "depth": DEPTHS[index]}

    arrays = Arrays(image=IMAGES, depth=DEPTHS)
    arrays.kinds = {"depth": "target"}
    for source in (Scans(), arrays, Subset(Scans(), range(4)), Concat([arrays, Scans()])):
        assert np.array_equal(first(source, [FLIP])["depth"], DEPTHS[:, :, ::-1])
        assert np.array_equal(first(source, [FLIP], kinds={"depth": "plain"})["depth"], DEPTHS)
    sample = bf.apply([FLIP], Scans()[0], kinds={"depth": "target"})
    assert np.array_equal(sample["depth"], DEPTHS[0, :, ::-1])


def test_a_kind_must_exist():
    with pytest.raises(ValueError, match=r"kinds\['depth'\] must be one of .*'target'"):
        bf.apply([], IMAGES[0], kinds={"depth": "map"})
    with pytest.raises(TypeError, match="kinds must be a dict"):
        bf.apply([], IMAGES[0], kinds=["depth"])


def test_images_with_their_channels_first_are_refused_unless_declared():
    source = Subset(list(IMAGES.transpose(0, 3, 1, 2)), range(4))
    with pytest.raises(bf.SampleError, match=r"is a \(C, H, W\) array"):
        first(source, [FLIP])
    assert first(source)["image"].shape == (4, 3, 20, 30)
    assert first(source, [FLIP], kinds={"image": "image"})["image"].shape == (4, 3, 20, 30)


def test_keys_that_views_have_renamed_are_explained():
    with pytest.raises(ValueError, match=r"several views.*name some of \['image\.\w+', "):
        first(Arrays(image=IMAGES), bf.recipes.dino(), keys=("image",))


def test_a_view_that_mixes_has_labels_of_its_own():
    views = ops.Views({"mixed": [ops.MixUp(num_classes=4)], "alone": []})
    batch = first(Arrays(image=IMAGES, label=np.arange(4)), [views])
    assert batch["label.alone"].tolist() == [0, 1, 2, 3] and "label" not in batch
    assert (batch["label.mixed"][0] > 0).tolist() == [True, False, True, False]


def test_detectors_get_declared_fields_under_their_own_names():
    source = Arrays(rgb=IMAGES[:3], bboxes=BOXES[:3], cls=[[0, 5]] * 3)
    kinds = {"rgb": "image", "bboxes": "boxes", "cls": "labels"}
    options = {"kinds": kinds, "collate": bf.collate.Torchvision(), "last_batch": "pad"}
    images, targets = first(source, [FLIP], **options)
    assert np.allclose(images[0], IMAGES[0, :, ::-1].transpose(2, 0, 1) / 255)
    assert targets[0]["boxes"].tolist() == [[25, 2, 29, 8], [1, 3, 10, 18]]
    assert targets[0]["labels"].tolist() == [1, 6]
    assert targets[0]["transform"].tolist() == [[-1, 0, 30], [0, 1, 0], [0, 0, 1]]
    assert [bool(target["valid"]) for target in targets] == [True, True, True, False]


@pytest.mark.frameworks
def test_torchvisions_voc_segmentation_flips_with_its_masks(tmp_path):
    from torchvision.datasets import VOCSegmentation

    root = tmp_path / "VOCdevkit" / "VOC2012"
    for folder in ("JPEGImages", "SegmentationClass", "ImageSets/Segmentation"):
        (root / folder).mkdir(parents=True)
    (root / "ImageSets/Segmentation/train.txt").write_text("0\n1\n2\n3\n")
    for number, (image, mask) in enumerate(zip(IMAGES, MASKS, strict=True)):
        Image.fromarray(image).save(root / f"JPEGImages/{number}.jpg")
        with_palette(mask).save(root / f"SegmentationClass/{number}.png")
    dataset = VOCSegmentation(tmp_path)
    images, masks = first(dataset, [FLIP], keys=("image", "label"))
    assert np.array_equal(images[2], np.asarray(dataset[2][0])[:, ::-1])
    assert np.array_equal(masks, MASKS[:, :, ::-1])


def test_a_label_drawn_in_colours_is_never_blended():
    colours = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0]], np.uint8)
    pairs = [(image, colours[np.tile(np.arange(30) // 10, (20, 1))]) for image in IMAGES]
    with pytest.raises(ValueError, match=r"few flat colours.*kinds=\{'label': 'mask'\}"):
        first(pairs, [ops.Resize((33, 47))])
    batch = first(pairs, [ops.Resize((33, 47))], kinds={"label": "mask"})
    assert np.unique(batch["label"]).tolist() == [0, 128]


@pytest.mark.parametrize(("shape", "kind"), [((5, 2), "keypoints"), ((17, 23), "mask")])
def test_points_or_a_smaller_map_as_the_label_are_not_left_behind(shape, kind):
    with pytest.raises(ValueError, match=f"kinds={{'label': '{kind}'}}"):
        first([(image, np.ones(shape)) for image in IMAGES], [FLIP])


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("form", "box"), [("XYXY", [4, 2, 9, 8]), ("XYWH", [4, 2, 5, 6]), ("CXCYWH", [6.5, 5, 5, 6])]
)
def test_torchvisions_boxes_are_read_in_their_own_format(form, box):
    typed = pytest.importorskip("torchvision.tv_tensors")
    boxes = typed.BoundingBoxes([box], format=form, canvas_size=(20, 30))
    batch = first([{"image": IMAGES[0], "boxes": boxes}], [FLIP])
    assert batch["boxes"].tolist() == [[[21, 2, 26, 8]]]
