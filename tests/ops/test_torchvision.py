"""Ops named after torchvision's agree with it. docs/ops.md states these tolerances."""

import numpy as np
import pytest
from support.images import distance, scenery

import batchfeed as bf
from batchfeed import ops
from batchfeed.core.scene import Border
from batchfeed.ops import policies

pytestmark = pytest.mark.frameworks
PIXELS = scenery(61, 84)


@pytest.fixture(scope="module")
def v2():
    return pytest.importorskip("torchvision.transforms.v2")


def theirs(function, pixels=PIXELS):
    import torch

    return function(torch.from_numpy(pixels).permute(2, 0, 1)).permute(1, 2, 0).numpy()


def assert_close(result, expected, levels, nearest=False):
    """A nearest-neighbour warp may choose the other pixel where a centre lies on a boundary."""
    assert result.shape == expected.shape
    wrong = np.abs(result.astype(float) - expected).max(axis=2) > levels
    assert wrong.mean() <= (0.02 if nearest else 0)


@pytest.mark.parametrize(
    ("name", "arguments", "levels"),
    [
        ("Resize", {"size": 30}, 1),
        ("Resize", {"size": 50, "max_size": 60}, 1),
        ("Resize", {"size": (90, 40), "antialias": False}, 1),
        ("RandomShortestSize", {"min_size": 40, "max_size": 50}, 1),
        ("CenterCrop", {"size": (70, 33)}, 0),
        ("Pad", {"padding": (1, 2, 3, 4), "padding_mode": "reflect"}, 0),
        ("Grayscale", {"num_output_channels": 3}, 1),
        ("RandomGrayscale", {"p": 1}, 1),
        ("RandomSolarize", {"threshold": 100, "p": 1}, 0),
        ("ColorJitter", {"brightness": (1.4, 1.4)}, 1),
        ("ColorJitter", {"contrast": (0.3, 0.3)}, 1),
        ("ColorJitter", {"contrast": (1.8, 1.8)}, 1),
        ("ColorJitter", {"saturation": (1.7, 1.7)}, 2),
        ("ColorJitter", {"hue": (-0.3, -0.3)}, 1),
        ("GaussianBlur", {"kernel_size": (5, 9), "sigma": 1.7}, 1),
        ("GaussianBlur", {"kernel_size": 23, "sigma": 0.6}, 1),
    ],
)
def test_equal_parameters_give_equal_pixels(v2, name, arguments, levels):
    ours, other = getattr(ops, name)(**arguments), getattr(v2, name)(**arguments)
    assert distance(bf.apply([ours], PIXELS), theirs(other)) <= levels
    if name != "RandomSolarize":
        floats = PIXELS / np.float32(255)
        assert distance(bf.apply([ours], floats), theirs(other, floats)) < 2e-4


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomAffine", {"degrees": (25, 25), "scale": (1.3, 1.3)}),
        ("RandomAffine", {"degrees": (-70, -70), "shear": (10, 10, -20, -20), "center": (20, 9)}),
        ("RandomRotation", {"degrees": (33, 33)}),
        ("RandomRotation", {"degrees": (90, 90), "expand": True}),
        ("RandomRotation", {"degrees": (-121, -121), "expand": True}),
    ],
)
def test_warps(v2, name, arguments, interpolation):
    """With a `fill`, torchvision fades the pixels along the border twice; without, once."""
    arguments = arguments | {"interpolation": v2.InterpolationMode(interpolation)}
    result = bf.apply([getattr(ops, name)(**arguments)], PIXELS)
    assert_close(
        result, theirs(getattr(v2, name)(**arguments, fill=None)), 2, interpolation == "nearest"
    )


def test_perspective(v2):
    chain, keys = [ops.RandomPerspective(0.6, p=1)], ("image", "transform")
    for (image,), (matrix,) in bf.Loader([PIXELS] * 5, chain, keys=keys):
        backward = np.linalg.inv(matrix.astype(float))
        eight = (backward / backward[2, 2]).ravel()[:8].tolist()
        expected = theirs(
            lambda x, c=eight: v2.functional.perspective(x, None, None, coefficients=c)
        )
        assert distance(image, expected) <= 2


class Change(ops.base.Geometric):
    def __init__(self, name, level):
        self.choice, self.level = np.array([policies.CHANGES.index(name)]), np.array([level])

    def plan(self, scene, draws):
        limits = policies.Limits(0.99, np.array([32, 32]), 135, 0.99, 6)
        policies.change(scene, self.choice, self.level, limits, "bilinear", Border())


@pytest.mark.parametrize("name", policies.CHANGES)
def test_each_change_of_the_policies(v2, name):
    policy = v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)
    assert tuple(policy._AUGMENTATION_SPACE) == policies.CHANGES
    magnitudes, signed = policy._AUGMENTATION_SPACE[name]
    table, dull = magnitudes(31, 61, 84), PIXELS // 2 + 30
    for step, sign in [(0, 1), (7, -1), (19, 1), (30, -1)]:
        magnitude = 0.0 if table is None else float(table[step]) * (sign if signed else 1)
        expected = theirs(
            lambda x, m=magnitude: policy._apply_image_or_video_transform(
                x, name, m, policy.interpolation, policy._fill
            ),
            dull,
        )
        assert distance(bf.apply([Change(name, sign * step / 30)], dull), expected) <= 2, step


@pytest.mark.parametrize(
    "name", ["RandAugment", "TrivialAugmentWide", "RandomErasing", "RandomPerspective"]
)
def test_random_ops_change_as_much_on_average(v2, name):
    import torch

    torch.manual_seed(0)
    count, other, small = 1500, getattr(v2, name)(), PIXELS[::2, ::2].copy()
    ours = bf.Loader([small] * count, [getattr(ops, name)()], batch_size=count).peek()["image"]
    changes = [
        np.abs(np.asarray(images, float) - small).mean(axis=(1, 2, 3))
        for images in (ours, [theirs(other, small) for _ in range(count)])
    ]
    assert changes[0].mean() == pytest.approx(changes[1].mean(), rel=0.12)
    assert changes[0].std() == pytest.approx(changes[1].std(), rel=0.12)
