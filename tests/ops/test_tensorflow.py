"""Against values recorded from TensorFlow 2.22."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.images import distance, encode, noise

import batchfeed as bf
from batchfeed import ops

RECORDED = Path(__file__).parents[1] / "recorded/tensorflow_ops"


def cases(file, suffix=".input"):
    values = np.load(RECORDED / file)
    return values, [name.removesuffix(suffix) for name in values.files if name.endswith(suffix)]


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("tf1", {"convention": "tf1"}, 2e-3),
        ("tf1_align_corners", {"convention": "align_corners"}, 2e-3),
        ("tf1_nearest", {"convention": "tf1", "interpolation": "nearest"}, 0),
        (
            "tf1_bicubic",
            {"convention": "tf1", "interpolation": "bicubic"},
            0.3,
        ),  # its table's steps
        ("tf1_area", {"convention": "tf1", "interpolation": "area"}, 2e-3),
        ("tf2", {"convention": "tf2"}, 2e-3),
        ("tf2_antialias", {"convention": "tf2", "antialias": True}, 2e-3),
    ],
)
def test_resize_conventions(name, options, tolerance):
    values, names = cases("resize.npz")
    assert len(names) == 7
    for case in names:
        pixels, expected = values[f"{case}.input"], values[f"{case}.{name}"]
        resize = ops.Resize(expected.shape[:2], **options)
        assert distance(bf.apply([resize], pixels.astype(np.float32)), expected) <= tolerance
        unrounded = bf.apply([resize, ops.Normalize(layout="HWC", max_value=1)], pixels)
        assert distance(unrounded, expected) <= tolerance
        stored = bf.apply([resize], pixels)
        assert stored.dtype == np.uint8
        assert distance(stored, expected.clip(0, 255)) <= 0.5 + tolerance


def test_padding_after_an_unrounded_resize():
    result = bf.apply(
        [ops.Resize((3, 3), convention="tf1"), ops.Pad(1, 9)], np.full((5, 5, 3), 4, np.uint8)
    )
    assert np.array_equal(result[..., 1], np.pad(np.full((3, 3), 4), 1, constant_values=9))


def test_central_crop():
    for case in json.loads((RECORDED / "central_crop.json").read_text())["cases"]:
        top, left, height, width = case["window"]
        pixels = noise(*case["shape"], 1)
        expected = pixels[top : top + height, left : left + width]
        assert np.array_equal(bf.apply([ops.central_crop(case["fraction"])], pixels), expected)


def test_inception_eval():
    values, names = cases("imagenet.npz", ".central_eval")
    assert names
    for name in names:
        result = bf.apply(bf.recipes.inception_eval(int(values["eval_size"])), values[name])
        assert distance(result, values[f"{name}.central_eval"] / 127.5 - 1) < 2e-5


def test_gan_imagenet_matches_but_for_the_lost_edge():
    values, names = cases("gan_preprocess.npz")
    assert "lost_edge" in names
    for name in names:
        expected = values[f"{name}.output"]
        result = bf.apply(bf.recipes.gan_imagenet(len(expected)), values[f"{name}.input"])
        lost = (expected == -1).all(axis=2)
        assert lost[-1].all() or lost[:, -1].all() if name == "lost_edge" else not lost.any()
        assert distance(result[~lost], expected[~lost]) < 3e-4
        assert not (result[lost] == -1).all(axis=1).any()


@pytest.mark.parametrize("order", [0, 1])
def test_colour_distortion(order):
    values = np.load(RECORDED / "colour.npz")
    names = ("brightness", "saturation", "hue", "contrast")
    expected = values[f"unit.order{order}"].reshape(-1, *values["unit.input"].shape)
    for i, image in enumerate(expected):
        amounts = {
            name: [float(values[f"amounts.{name}"][i if len(expected) > 1 else order])] * 2
            for name in names
        }
        assert (
            distance(
                bf.apply([ops.DistortColor(**amounts, order=order)], values["unit.input"]), image
            )
            < 1e-5
        )


def test_bytes_are_distorted_as_floats_are():
    pixels, chain = noise(20, 20), [ops.DistortColor(), ops.Normalize()]
    for seed in range(8):
        assert (
            distance(bf.apply(chain, pixels, seed), bf.apply(chain, pixels / np.float32(255), seed))
            < 1e-5
        )


@pytest.mark.parametrize("name", ["no_boxes", "two_boxes", "often_falls_back"])
def test_box_guided_crops_have_tensorflows_distribution(name):
    recorded = json.loads((RECORDED / "distorted_box.json").read_text())
    case, count = recorded[name], 20_000
    height, width = case["shape"]
    boxes = np.reshape(case["boxes"], (-1, 4))[:, [1, 0, 3, 2]] * [width, height, width, height]
    source = bf.sources.Arrays(
        image=[bf.Encoded(encode(np.zeros((height, width), np.uint8)))], boxes=boxes[None]
    )
    crop = ops.sample_distorted_bounding_box(**case["arguments"])
    options = {"batch_size": count, "keys": ("transform", "image_size")}
    transform, size = bf.Loader(bf.sources.Subset(source, [0] * count), [crop], **options).peek()
    whole = (size == case["shape"]).all(axis=1)
    assert whole.mean() == pytest.approx(case["fallback_rate"], abs=0.015)
    (left, top), (h, w) = -transform[~whole, :2, 2].T, size[~whole].T
    assert not ((top > 0) & (top + h == height)).any()
    measures = {"area": h * w / (height * width), "aspect": w / h}
    measures |= {"centre_y": (top + h / 2) / height, "centre_x": (left + w / 2) / width}
    for measure, values in measures.items():
        assert values.mean() == pytest.approx(case[measure]["mean"], abs=0.007), measure
        inner = np.quantile(values, recorded["quantile_levels"][2:-2])
        assert inner == pytest.approx(case[measure]["quantiles"][2:-2], abs=0.015), measure


def test_select_channels():
    pixels = noise(4, 5, 6, dtype=np.uint16)
    assert np.array_equal(
        bf.apply([ops.SelectChannels((5, 0, -2, 0))], pixels), pixels[..., [5, 0, 4, 0]]
    )
    with pytest.raises(bf.SampleError, match="6 channels"):
        bf.apply([ops.SelectChannels(6)], pixels)


def test_subtract_mean():
    pixels = noise(9, 11)
    for op, mean in [
        (ops.SubtractMean((123.68, 116.78, 103.94)), (123.68, 116.78, 103.94)),
        (ops.SubtractMean(), pixels.mean()),
        (ops.SubtractMean(per_channel=True), pixels.mean(axis=(0, 1))),
    ]:
        result = bf.apply([op], pixels)
        assert result.dtype == np.float32
        assert distance(result, pixels - np.array(mean)) < 1e-4
        padded = bf.apply([op, ops.Pad(1), ops.RandomHorizontalFlip(1)], pixels)
        assert np.array_equal(padded, np.pad(result[:, ::-1], [(1, 1), (1, 1), (0, 0)]))
