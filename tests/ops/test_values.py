import numpy as np
import pytest
from PIL import Image
from support.images import distance, noise

import batchfeed as bf
from batchfeed.ops import Grayscale, Normalize, OneHot, RandomErasing, Resize


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize(("output", "tolerance"), [("float32", 1e-6), ("float16", 2e-3)])
@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
@pytest.mark.parametrize("shape", [(5, 3, 3), (40, 37, 3), (9, 19, 1), (6, 9, 5)])
def test_normalize(layout, output, tolerance, dtype, white, shape):
    pixels = noise(*shape, dtype=dtype)
    mean, std = np.linspace(0.3, 0.6, shape[2]), np.linspace(0.2, 0.4, shape[2])
    expected = (pixels / white - mean) / std
    result = bf.apply([Normalize(mean, std, layout, output)], pixels)
    assert result.dtype == output
    assert (
        distance(result, expected.transpose(2, 0, 1) if layout == "CHW" else expected) < tolerance
    )


def test_float16_rounds_as_numpy_does():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    values = np.concatenate(
        [halves, (halves[1:] + halves[:-1]) / 2, np.nextafter(halves, np.float32(1e9))]
    )
    values = np.concatenate([values, -values, np.float32([1e6, np.inf, np.nan])])
    result = bf.apply([Normalize(dtype=np.float16)], values.reshape(1, -1, 1))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(result.ravel(), values.astype(np.float16))


def test_the_ends_of_the_range_are_exact():
    ends = np.array([[[0], [255]]], np.uint8)
    assert bf.apply([Normalize(0, 1)], ends).ravel().tolist() == [0, 1]
    assert bf.apply([Normalize(0.5, 0.5)], ends).ravel().tolist() == [-1, 1]


def test_max_value():
    twelve_bits = np.full((2, 2, 1), 4095, np.uint16)
    assert bf.apply([Normalize(0.5, 0.25, max_value=4095)], twelve_bits) == pytest.approx(2)


def test_normalize_refuses_what_does_not_fit():
    with pytest.raises(bf.SampleError, match="1 channels, but the mean has 3"):
        bf.apply([Normalize((0, 0, 0), 1)], noise(4, 4, 1))
    with pytest.raises(ValueError, match="Resize cannot follow Normalize"):
        bf.Loader([noise(4, 4)], [Normalize(), dict.copy, Resize(2)])
    for arguments in [(0, 0), ((0, 0), (1, 1, 1)), (0, 1, "NCHW"), (0, 1, "CHW", "int8")]:
        with pytest.raises(ValueError):
            Normalize(*arguments)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("outputs", [1, 3])
def test_grayscale_equals_pillow(channels, outputs):
    pixels = noise(30, 41, channels)
    expected = np.atleast_3d(Image.fromarray(pixels.squeeze()).convert("L")).repeat(outputs, 2)
    assert np.array_equal(bf.apply([Grayscale(outputs)], pixels), expected)


def test_grayscale_keeps_depth():
    red = np.array([[[60000, 0, 0]]], np.uint16)
    assert bf.apply([Grayscale()], red).tolist() == [[[17940]]]


def test_one_hot():
    source = bf.sources.Arrays(label=np.uint8([2, 0, 4]))
    batch = bf.Loader(source, [OneHot(5)], batch_size=2).peek()["label"]
    assert batch.dtype == np.float32
    assert batch.tolist() == [[0, 0, 1, 0, 0], [1, 0, 0, 0, 0]]
    smooth = bf.apply([OneHot(4, smoothing=0.2)], {"label": 1})["label"]
    assert smooth == pytest.approx([0.05, 0.85, 0.05, 0.05])
    with pytest.raises(
        bf.SampleError, match=r"OneHot failed on sample 2: .*label 4 is outside 0..3"
    ):
        list(bf.Loader(source, [OneHot(4)]))


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize(
    "extra", [[], [RandomErasing(0.5)], [dict.copy], [dict.copy, RandomErasing(0)]]
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_bfloat16_is_float32_rounded(layout, extra, dtype):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    source = [noise(150, 157, seed=seed, dtype=dtype) for seed in range(4)]
    half, full = (
        bf.Loader(source, [Normalize(0.4, 0.3, layout, name), *extra], batch_size=4).peek()["image"]
        for name in ("bfloat16", "float32")
    )
    assert half.dtype == bfloat16
    assert half.tobytes() == full.astype(bfloat16).tobytes()


def test_a_mean_on_the_8_bit_scale_is_taken_in_levels():
    grey = np.full((2, 2, 3), 130, np.uint8)
    assert bf.apply([Normalize(120, 5, max_value=1)], grey) == pytest.approx(2)
    assert bf.apply([Normalize(120, 5)], grey.astype(np.float32)) == pytest.approx(2)
    assert bf.apply([Normalize(120, 5)], grey) == pytest.approx(2)
    assert bf.apply([Normalize(120, 5)], grey.astype(np.uint16)) == pytest.approx(2)
    assert bf.apply([Normalize(0, 255)], grey) == pytest.approx(130 / 255)
    for mixed in (Normalize(120, 0.5), Normalize(0.5, 58)):
        with pytest.raises(ValueError, match=r"only one fits the 0\.\.1 scale"):
            bf.apply([mixed], grey)


def test_padding_is_background_in_a_binary_mask():
    samples = [{"image": noise(n, n), "mask": np.full((n, n), 255, np.uint8)} for n in (2, 4)]
    chain, rules = [bf.ops.Pad(1), bf.ops.BinaryMask()], dict.fromkeys(samples[0], bf.collate.Pad())
    masks = bf.Loader(samples, chain, batch_size=2, collate=rules).peek()["mask"]
    assert masks.sum(axis=(1, 2, 3)).tolist() == [4, 16]
