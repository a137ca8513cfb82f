"""Converted torchvision and timm pipelines, against the libraries themselves."""

import numpy as np
import pytest
from PIL import Image
from support.converting import assert_alike, assert_distributed_alike, natively
from support.images import scenery

pytestmark = pytest.mark.frameworks
torch = pytest.importorskip("torch")
v1, v2 = (pytest.importorskip(f"torchvision.transforms{name}") for name in ("", ".v2"))
typed = pytest.importorskip("torchvision.tv_tensors")
timm = pytest.importorskip("timm.data")
policies = pytest.importorskip("timm.data.auto_augment")

PIXELS = scenery(61, 83) // 4 * 3 + 20
PHOTO, SMALL = Image.fromarray(PIXELS), Image.fromarray(PIXELS[:30, :36])
TENSOR = torch.from_numpy(PIXELS).permute(2, 0, 1)
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)
MODE = v1.InterpolationMode


def named(transform):
    return " ".join(repr(transform).split())[:60].split(" object at")[0]


def fixed(t):
    """Transforms that draw nothing, from v1 or v2."""
    return [
        t.Resize(24),
        t.Resize((90, 40), MODE.BICUBIC),
        t.Resize(40, MODE.NEAREST, max_size=50),
        t.Resize(20, antialias=False),
        t.CenterCrop((32, 90)),
        t.Pad((1, 2, 3, 4), fill=99),
        t.Pad(5, padding_mode="reflect"),
        t.RandomCrop((67, 87), padding=(1, 2, 3, 4)),
        t.RandomVerticalFlip(1),
        t.RandomRotation((20, 20), MODE.BILINEAR, expand=True),
        t.RandomAffine((9, 9), None, (1.2, 1.2), (5, 5, 8, 8), MODE.BILINEAR, center=(9, 20)),
        t.ColorJitter(brightness=(1.3, 1.3)),
        t.ColorJitter(contrast=(0.7, 0.7)),
        t.ColorJitter(saturation=(1.4, 1.4)),
        t.ColorJitter(hue=(0.11, 0.11)),
        t.ColorJitter(hue=(-0.07, -0.07)),
        t.Grayscale(),
        t.RandomGrayscale(1),
        t.RandomSolarize(100, 1),
        t.RandomInvert(1),
        t.RandomPosterize(3, 1),
        t.RandomAdjustSharpness(2.2, 1),
        t.RandomAutocontrast(1),
        t.RandomEqualize(1),
        t.GaussianBlur((3, 7), 1.5),
    ]


@pytest.mark.parametrize("transform", fixed(v1) + fixed(v2), ids=named)
@pytest.mark.parametrize("image", [PHOTO, PHOTO.convert("L"), TENSOR], ids=["RGB", "L", "tensor"])
def test_fixed_steps(transform, image):
    assert_alike(natively(transform, image), transform(image))


@pytest.mark.parametrize(
    ("image", "steps"),
    [
        (PHOTO, [v1.Resize(40), v1.CenterCrop(32), v1.ToTensor(), v1.Normalize(MEAN, STD)]),
        (PHOTO, [v1.ToTensor(), v1.Resize(30), v1.Normalize(MEAN, STD), v1.Pad(2, 0.5)]),
        (PHOTO, [v1.Grayscale(), v1.ToTensor(), v1.Normalize(0.5, 0.5)]),
        (PHOTO, [v1.Resize(40), v1.PILToTensor()]),
        (PHOTO, [v1.PILToTensor(), v1.ConvertImageDtype(torch.float), v1.Normalize([2], [20])]),
        (PHOTO, [v2.ToImage(), v2.ToDtype(torch.float), v2.Normalize([120], [60])]),
        (PHOTO, [v2.ToImage(), v2.ToDtype(torch.float, True), v2.ToPureTensor()]),
        (PHOTO.convert("L"), [v2.RGB(), v2.ToImage()]),
        (PIXELS, [v1.ToPILImage(), v1.Resize(30), v1.ToTensor()]),
        (PIXELS[..., 0], [v1.ToTensor()]),
        (TENSOR / 255, [v2.Resize(30), v2.RandomInvert(1), v2.Normalize(MEAN, STD)]),
    ],
)
def test_types_and_ranges(image, steps):
    transform = v1.Compose(steps)
    assert_alike(natively(transform, image), transform(image))


@pytest.mark.parametrize(
    "transform",
    [
        v1.RandomResizedCrop(24),
        v1.RandomCrop(40, padding=2, pad_if_needed=True),
        v1.RandomAffine(20, (0.2, 0.1), (0.8, 1.3), 10),
        v1.RandomPerspective(p=0.7),
        v1.ColorJitter(0.4, 0.4, 0.4, 0.1),
        v1.RandomChoice([v1.RandomInvert(), v1.RandomApply([v1.Grayscale(3)], 0.3)], [1, 3]),
        v1.Compose([v1.ToTensor(), v1.RandomErasing(value="random")]),
        v1.AutoAugment(),
        v2.AutoAugment(v2.AutoAugmentPolicy.CIFAR10, fill=128),
        v2.RandAugment(interpolation=MODE.BILINEAR),
        v2.TrivialAugmentWide(),
        v2.RandomPhotometricDistort(),
        v2.ScaleJitter((40, 20), (0.5, 2)),
        v2.RandomResize(10, 14),
        v2.RandomShortestSize([12, 40], 44),
        v2.RandomZoomOut(99, (1, 2)),
        timm.create_transform(24, is_training=True, interpolation="random"),
        timm.create_transform(24, is_training=True, train_crop_mode="rkrr"),
        timm.create_transform(
            24, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel"
        ),
        timm.create_transform(24, is_training=True, re_prob=0.8, re_mode="rand", re_count=3),
        policies.rand_augment_transform("rand-m8-n3-mstd101-tweights", {}),
        policies.auto_augment_transform("v0", {"translate_const": 12}),
    ],
    ids=named,
)
def test_random_steps(transform):
    assert_distributed_alike(transform, SMALL)


@pytest.mark.parametrize("name", sorted(policies.NAME_TO_OP.keys() - {"GaussianBlurRand"}))
def test_each_of_timms_changes(name, monkeypatch):
    settings = {"interpolation": Image.BICUBIC, "translate_const": 21, "img_mean": (9, 99, 199)}
    transform = policies.RandAugment([policies.AugmentOp(name, 1, 7, settings)], 1)
    ours, theirs = natively(transform, PHOTO), []
    for sign in (1, -1):
        monkeypatch.setattr(policies, "_randomly_negate", lambda value, sign=sign: sign * value)
        theirs.append(transform(PHOTO))
    nearest = min(theirs, key=lambda each: np.abs(np.int16(each) - np.int16(ours)).sum())
    assert_alike(ours, nearest, levels=0.5)


@pytest.mark.parametrize(
    "options",
    [{}, {"crop_mode": "border"}, {"crop_mode": "squash"}, {"use_prefetcher": True}],
    ids=str,
)
@pytest.mark.parametrize("size", [32, (3, 48, 32)])
def test_timms_evaluation(size, options):
    transform = timm.create_transform(size, interpolation="bicubic", **options)
    assert_alike(natively(transform, PHOTO), transform(PHOTO))


def target(form="XYXY"):
    corners = torch.tensor([[2, 3, 9, 8], [30, 20, 50, 45], [40, 5, 82, 30.5]])
    boxes = typed.BoundingBoxes(corners, format="XYXY", canvas_size=(61, 83))
    masks = torch.zeros(3, 61, 83, dtype=torch.uint8)
    for mask, (left, top, right, bottom) in zip(masks, corners.int(), strict=True):
        mask[top:bottom, left:right] = 1
    return {
        "id": 7,
        "boxes": v2.ConvertBoundingBoxFormat(form)(boxes),
        "masks": typed.Mask(masks),
        "labels": torch.tensor([4, 5, 6]),
        "area": torch.tensor([1.0, 2, 3]),
    }


MOVES = [
    v2.Resize((40, 99)),
    v2.RandomHorizontalFlip(1),
    v2.RandomRotation((25, 25), MODE.BILINEAR),
    v2.Pad((3, 1)),
]


@pytest.mark.parametrize("form", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize("last", [v2.Identity(), v2.SanitizeBoundingBoxes(), v2.ToPureTensor()])
def test_boxes_and_their_masks(form, last):
    transform = v2.Compose([*MOVES, v2.CenterCrop((30, 50)), v2.ToImage(), last])
    assert_alike(natively(transform, PHOTO, target(form)), transform(PHOTO, target(form)))


def test_the_labels_getter_says_what_is_dropped_with_a_box():
    areas = v2.SanitizeBoundingBoxes(
        labels_getter=lambda given: [given[1]["area"], given[1]["labels"]]
    )
    for last in (areas, v2.SanitizeBoundingBoxes(labels_getter=None)):
        transform = v2.Compose([v2.CenterCrop((30, 50)), last])
        ours = natively(transform, PHOTO, target())
        assert_alike(ours, transform(PHOTO, target()))
        assert ours[1]["area"].tolist() == ([2, 3] if last is areas else [1, 2, 3])


def test_segmentation_masks():
    mask = typed.Mask(torch.from_numpy(PIXELS[None, ..., 0] // 80))
    dtypes = {typed.Image: torch.float32, typed.Mask: torch.int64, "others": None}
    pad = v2.Pad(4, {typed.Mask: 255, "others": 0})
    transform = v2.Compose([v2.Resize(37), pad, v2.ToImage(), v2.ToDtype(dtypes, scale=True)])
    ours, theirs = natively(transform, PHOTO, mask), transform(PHOTO, mask)
    assert_alike(ours, theirs)
    assert ours[1].equal(theirs[1])


def test_a_mask_follows_through_a_step_that_runs_as_it_is():
    mask = typed.Mask(torch.from_numpy(PIXELS[None, ..., 0] // 80))
    transform = v2.Compose([v2.Resize((30, 40), MODE.LANCZOS), v2.ToImage()])
    assert_alike(natively(transform, PHOTO, mask, native=False), transform(PHOTO, mask))


def test_keypoints():
    if not hasattr(typed, "KeyPoints"):
        pytest.skip("this torchvision has no keypoints")
    points = typed.KeyPoints([[[30.0, 20], [45, 33]]], canvas_size=(61, 83))
    transform = v2.Compose(MOVES)
    assert_alike(natively(transform, PHOTO, points), transform(PHOTO, points))


def test_iou_crop():
    def measure(result):
        image, kept = result
        return [*image.size, len(kept["boxes"]), kept["labels"].sum(), *kept["boxes"].sum(0)]

    transform = v2.Compose([v2.RandomIoUCrop(trials=5), v2.SanitizeBoundingBoxes()])
    assert_distributed_alike(transform, PHOTO, target(), measure=measure)


def test_targets_follow_through_steps_that_run_as_they_are():
    shrink = v2.Resize((30, 40), MODE.LANCZOS)
    last = v2.ConvertBoundingBoxFormat("XYWH")
    transform = v2.Compose([v2.CenterCrop(50), shrink, v2.SanitizeBoundingBoxes(), last])
    assert_alike(natively(transform, PHOTO, target(), native=False), transform(PHOTO, target()))
