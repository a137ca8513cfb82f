"""Converted Albumentations pipelines, against the library itself."""

import numpy as np
import pytest
from support.converting import assert_alike, assert_distributed_alike, features, natively
from support.images import scenery

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore::UserWarning")]
pytest.importorskip("torch")
A = pytest.importorskip("albumentations")

PIXELS = scenery(61, 83)
MASK = PIXELS[..., 0] // 90


def named(transform):
    return type(transform).__name__


MOVES = [
    A.Resize(40, 99),
    A.Resize(25, 30, interpolation=3),
    A.Resize(90, 50, interpolation=2),
    A.Resize(33, 47, interpolation=0),
    A.LongestMaxSize(50),
    A.SmallestMaxSize(max_size_hw=(30, 70)),
    A.RandomScale((0.3, 0.3), p=1),
    A.CenterCrop(32, 40),
    A.CenterCrop(70, 40, pad_if_needed=True, fill=9, fill_mask=3),
    A.PadIfNeeded(70, 90, fill=(1, 2, 3), fill_mask=255),
    A.PadIfNeeded(None, None, 32, 32, position="top_right"),
    A.HorizontalFlip(p=1),
    A.VerticalFlip(p=1),
    A.Transpose(p=1),
    A.Rotate((25, 25), fill=80, fill_mask=4, p=1),
    A.ShiftScaleRotate((0.1, 0.1), (0.2, 0.2), (-15, -15), p=1),
    A.Affine(
        {"x": 1.2, "y": 0.9}, None, {"x": 3, "y": -2}, (10, 10), {"x": (9, 9), "y": (-4, -4)}, p=1
    ),
]


@pytest.mark.parametrize(
    "step",
    [
        *MOVES,
        A.PadIfNeeded(70, 90, border_mode=4),
        A.Rotate((40, 40), border_mode=2, interpolation=2, p=1),
        A.RandomBrightnessContrast((0.1, 0.1), (-0.15, -0.15), p=1),
        A.ColorJitter((1.2, 1.2), (1, 1), (1, 1), (0, 0), p=1),
        A.ColorJitter((1, 1), (0.7, 0.7), (1, 1), (0, 0), p=1),
        A.ColorJitter((1, 1), (1, 1), (1.3, 1.3), (0, 0), p=1),
        A.ColorJitter((1, 1), (1, 1), (1, 1), (0.1, 0.1), p=1),
        A.HueSaturationValue((9.7, 9.7), (-20, -20), (12, 12), p=1),
        A.RGBShift((10.3, 10.3), (-20.6, -20.6), (5, 5), p=1),
        A.RandomGamma((130, 130), p=1),
        A.GaussianBlur(sigma_limit=(1.4, 1.4), p=1),
        A.Blur((5, 5), p=1),
        A.ToGray(p=1),
        A.InvertImg(p=1),
        A.Normalize(),
        A.ToFloat(),
        A.ToTensorV2(),
    ],
    ids=named,
)
def test_fixed_steps(step):
    transform = A.Compose([step])
    assert_alike(natively(transform, image=PIXELS, mask=MASK), transform(image=PIXELS, mask=MASK))


@pytest.mark.parametrize(
    "data",
    [
        {"image": PIXELS[..., 0], "mask": np.float32(MASK / 2)},
        {"image": PIXELS, "mask": np.dstack([MASK] * 5), "other": MASK[..., None]},
        {"image": PIXELS, "masks": [MASK, MASK[::-1].copy()]},
        {"image": np.float32(PIXELS / 255), "masks": np.stack([MASK] * 3).astype(np.int32)},
    ],
)
@pytest.mark.parametrize("last", [A.NoOp(), A.ToTensorV2(transpose_mask=True)], ids=named)
@pytest.mark.parametrize("interpolation", [1, 4], ids=["native", "Lanczos"])
def test_shapes_and_dtypes(data, last, interpolation):
    steps = [A.Resize(30, 44, interpolation), A.Normalize(0.5, 0.2), last]
    transform = A.Compose(steps, additional_targets={"other": "mask"})
    assert_alike(natively(transform, native=interpolation == 1, **data), transform(**data))


def test_a_soft_mask_is_padded_with_a_fraction():
    transform = A.Compose([A.PadIfNeeded(70, 90, fill_mask=0.5)])
    made = natively(transform, image=PIXELS, mask=np.float32(MASK))
    assert made["mask"][0].tolist() == [0.5] * 90


@pytest.mark.parametrize(
    "step",
    [
        A.RandomResizedCrop((24, 20)),
        A.RandomCrop(40, 20, pad_if_needed=True, pad_position="random"),
        A.LongestMaxSize([20, 24, 50]),
        A.RandomRotate90(p=0.6),
        A.D4(),
        A.Affine((0.7, 1.3), (-0.2, 0.2), rotate=(-20, 30), shear=(-9, 9), keep_ratio=True, p=0.8),
        A.ShiftScaleRotate(p=1),
        A.OneOf([A.InvertImg(p=0.1), A.Sequential([A.ToGray(), A.VerticalFlip()], p=0.3)], p=0.7),
        A.RandomBrightnessContrast(),
        A.HueSaturationValue(p=1),
        A.GaussNoise((0.05, 0.2), p=1),
        A.GaussianBlur((3, 7)),
        A.CoarseDropout((1, 4), (4, 9), (2, 12), fill=200, fill_mask=2, p=1),
        A.CoarseDropout(),
        A.ChannelShuffle(),
    ],
    ids=named,
)
def test_random_steps(step):
    def measure(result):
        return features(result["image"]) + features(result["mask"])

    data = {"image": PIXELS[:30, :36].copy(), "mask": MASK[:30, :36].copy()}
    assert_distributed_alike(A.Compose([step]), measure=measure, **data)


BOXES = {
    "pascal_voc": [[2, 3, 9, 8], [30, 20, 50, 45], [40, 5, 82, 30.5]],
    "coco": np.float32([[2, 3, 7, 5], [30, 20, 20, 25], [40, 5, 42, 25]]),
    "yolo": [[0.1, 0.1, 0.1, 0.1], [0.5, 0.5, 0.3, 0.4], [0.75, 0.3, 0.48, 0.4]],
}


@pytest.mark.parametrize("step", MOVES, ids=named)
def test_boxes_and_keypoints(step):
    options = A.BboxParams("pascal_voc", ["names"])
    data = {"image": PIXELS, "bboxes": BOXES["pascal_voc"], "names": ["a", "b", "c"]}
    transform = A.Compose([step], options)
    assert_alike(natively(transform, **data), transform(**data))
    data = {"image": PIXELS, "keypoints": [(0, 0), (40.5, 30), (70, 9)], "names": [7, 8, 9]}
    transform = A.Compose([step], keypoint_params=A.KeypointParams("xy", ["names"]))
    # It scales keypoints by the factor from before the size was rounded to whole pixels.
    pixels = 0.8 if named(step).endswith(("MaxSize", "RandomScale")) else 1e-3
    assert_alike(natively(transform, **data), transform(**data), pixels=pixels)


@pytest.mark.parametrize("form", BOXES)
@pytest.mark.parametrize("rules", [{}, {"min_visibility": 0.5}, {"min_area": 9999}], ids=str)
def test_boxes_are_filtered(form, rules):
    steps = [A.CenterCrop(40, 40), A.MedianBlur((3, 3), p=1), A.Resize(50, 60), A.ToTensorV2()]
    transform = A.Compose(steps, A.BboxParams(form, ["labels"], **rules))
    for count in (3, 0):
        data = {"image": PIXELS, "bboxes": BOXES[form][:count], "labels": [4, 5, 6][:count]}
        assert_alike(natively(transform, native=False, **data), transform(**data))
