"""Images that a device finishes have the bits that the native renderer gives them."""

import numpy as np
import pytest

import batchfeed as bf
from batchfeed import ops
from batchfeed.ops.conversion.recolouring import Erasings

pytestmark = pytest.mark.frameworks

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORMALIZE = ops.Normalize(MEAN, STD)
MIX = ops.RandomChoice([ops.MixUp(0.1, 12), ops.CutMix(1.0, 12)])
NOISE = ops.RandomErasing(0.8, value="random")


def samples(shape=(40, 48, 3), varying=(), field="image", dtype=np.uint8):
    """Twelve of them, whose `varying` axes differ."""
    rng = np.random.default_rng(0)
    shapes = [[n - i % 3 * (axis in varying) for axis, n in enumerate(shape)] for i in range(12)]
    return [
        {field: rng.integers(0, 256, own).astype(dtype), "label": label}
        for label, own in enumerate(shapes)
    ]


def with_masks():
    return [sample | {"mask": sample["image"][..., 0] % 5} for sample in samples()]


def padded(**options):
    return {"collate": {"image": bf.collate.Pad(**options)}}


ALIKE, RAGGED = samples(), samples(varying=(0, 1))
CLIPS = samples((4, 24, 20, 3), field="video")
VIEWS = ops.Views({"a": [ops.RandomResizedCrop(24)], "b": [ops.RandomResizedCrop(32)]})

# Each has a source, ops and options.
AS_BYTES = {
    "resized": (RAGGED, bf.recipes.imagenet_train(33), {}),
    "grey": (samples((40, 48)), [ops.Normalize(0.13, 0.31)], {}),
    "four channels": (samples((40, 48, 4)), [ops.Normalize(0.5, 0.2, dtype="float16")], {}),
    "in levels": (ALIKE, [ops.Normalize((123.7, 116.3, 103.5), (58.4, 57.1, 57.4))], {}),
    "max_value": (ALIKE, [ops.Normalize(0.5, 0.3, max_value=200)], {}),
    "mean only": (ALIKE, [ops.SubtractMean((123.68, 116.78, 103.94))], {}),
    "overflowing": (ALIKE, [ops.Normalize(0.5, 1e-6, dtype="float16")], {}),
    "subnormal": (ALIKE, [ops.Normalize(0, 1e7, dtype="float16", max_value=1)], {}),
    "padded": (RAGGED, [NORMALIZE], padded(multiple=32)),
    "padded with a value": (RAGGED, [ops.Normalize(dtype="bfloat16"), NOISE], padded(value=-0.1)),
    "erased": (ALIKE, [NORMALIZE, ops.RandomErasing(0.8, value=(0.1, -9, 2)), NOISE], {}),
    "timm's erasing": (ALIKE, [NORMALIZE, Erasings(1, (0.1, 0.4), (0.3, 3), "rand", (1, 3))], {}),
    "mixed before": (ALIKE, [MIX, NORMALIZE], {}),
    "mixed twice": (ALIKE, [NORMALIZE, NOISE, ops.MixUp(1, 12), MIX, NOISE], {"batch_size": 5}),
    "mixed across ranks": (ALIKE, [NORMALIZE, NOISE, MIX, MIX], {"shard": (1, 3), "batch_size": 3}),
    "mixed across splits": (ALIKE, [NORMALIZE, MIX], {"splits": 2, "batch_size": 6}),
    "mixed and padded": (ALIKE, [NORMALIZE, MIX], padded(multiple=32, value=7)),
    "mixed with masks": (with_masks(), [NORMALIZE, ops.CutMix(1, 12)], {}),
    "views": (ALIKE, [VIEWS, NORMALIZE, NOISE], {}),
    "clips": (CLIPS, [NORMALIZE, NOISE, MIX], {}),
    "short clips": (
        samples((4, 24, 20, 3), (0, 1), "video"),
        [NORMALIZE, NOISE],
        {"collate": {"video": bf.collate.Pad()}},
    ),
    "in a process": (ALIKE, [NORMALIZE, NOISE, MIX], {"workers": bf.Processes(1)}),
    "on threads, in groups": (ALIKE, [NORMALIZE, NOISE, MIX], {"workers": 2, "epochs": 9}),
} | {
    f"{layout} {dtype}": (
        RAGGED,
        bf.recipes.imagenet_modern(12, 35, layout=layout, dtype=dtype),
        {},
    )
    for layout in ("CHW", "HWC", "channels_last")
    for dtype in ("float32", "float16", "bfloat16")
}
AS_FLOATS = {
    "16 bits": (samples(dtype=np.uint16), [NORMALIZE, MIX], {}),
    "floats": (samples(dtype=np.float32), [NORMALIZE], {}),
    "scaled twice": (ALIKE, [ops.SubtractMean(3), NORMALIZE, MIX], {}),
    "a function after": (ALIKE, [NORMALIZE, MIX, dict.copy], {}),
    "views after": (ALIKE, [NORMALIZE, MIX, ops.Views({"a": [], "b": [], "c": []})], {}),
    "appended": (ALIKE, [NORMALIZE, MIX], {"collate": {"image": bf.collate.Append()}}),
    "a field's function": (ALIKE, [NORMALIZE, MIX], {"collate": {"image": np.stack}}),
    "collated": (ALIKE, [NORMALIZE, MIX], {"collate": list}),
}


def batches(case, **more):
    source, steps, options = (AS_BYTES | AS_FLOATS)[case]
    options = {"batch_size": 4, "shuffle": True, "workers": 0, "output": "torch"} | options | more
    with bf.Loader(source, steps, **options) as loader:
        return list(loader)


def leaves(value):
    if isinstance(value, (dict, list)):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [value] if hasattr(value, "shape") else []


def bits(tensor):
    import torch

    data = tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    strides = [step for step, side in zip(tensor.stride(), tensor.shape, strict=True) if side > 1]
    return tensor.dtype, tensor.shape, strides, data


def check_equal(case):
    """Gives the bytes of the batches, had their images been float32."""
    found, expected = leaves(batches(case, device="cuda")), leaves(batches(case))
    assert all(tensor.is_cuda for tensor in found)
    assert list(map(bits, found)) == list(map(bits, expected))
    return sum(4 * tensor.numel() for tensor in expected if tensor.is_floating_point())


@pytest.mark.parametrize("case", AS_BYTES)
def test_bytes_are_sent_and_the_bits_are_the_same(simulated, case):
    as_floats = check_equal(case)
    pictures = [copy for copy in simulated.copies if copy.ndim >= 4]
    assert {str(copy.dtype) for copy in pictures} == {"torch.uint8"}
    if case == "resized":
        assert sum(copy.size for copy in simulated.copies) < 0.26 * as_floats


@pytest.mark.parametrize("case", AS_FLOATS)
def test_what_a_device_cannot_finish_is_finished_on_the_host(simulated, case):
    check_equal(case)
    assert "torch.uint8" not in {str(copy.dtype) for copy in simulated.copies}


@pytest.mark.gpu
@pytest.mark.parametrize("case", AS_BYTES | AS_FLOATS)
def test_on_a_gpu_the_bits_are_the_same(gpu, case):
    check_equal(case)


def test_one_split_on_the_host_keeps_all_images_there(simulated):
    found = batches("mixed across splits", device=["cuda", "cpu"])
    assert list(map(bits, leaves(found))) == list(map(bits, leaves(batches("mixed across splits"))))


def test_explain_says_where_images_are_finished(simulated):
    def explained(*steps, device="cuda"):
        return bf.Loader(ALIKE, steps, output="torch", device=device).explain()

    assert "sent as bytes" in explained(NORMALIZE, MIX)
    assert "finished on the host" in explained(NORMALIZE, dict.copy)
    assert "bytes" not in explained(NORMALIZE, device="cpu")


@pytest.mark.parametrize("workers", [2, bf.Processes(1)])
def test_channels_last_is_pytorchs_memory_format(workers):
    torch = pytest.importorskip("torch")

    def images(layout, workers):
        steps = [ops.Normalize(MEAN, STD, layout), NOISE]
        options = {"batch_size": 6, "output": "torch", "workers": workers} | padded(value=3)
        with bf.Loader(RAGGED, steps, **options) as loader:
            return loader.peek()["image"]

    found, plain = images("channels_last", workers), images("CHW", 0)
    assert bits(found) == bits(plain.contiguous(memory_format=torch.channels_last))


@pytest.mark.parametrize(
    ("case", "is_scaled"),
    [("resized", True), ("four channels", True), ("mean only", True), ("mixed before", True)]
    + [(case, False) for case in ("padded", "erased", "HWC bfloat16")],
)
def test_jax_scales_on_the_device_with_the_same_bits(monkeypatch, case, is_scaled):
    jax, sent = pytest.importorskip("jax"), []
    put = jax.device_put
    monkeypatch.setattr("batchfeed.delivery.to_jax._SCALING_PLATFORMS", {"cpu"})
    monkeypatch.setattr(jax, "device_put", lambda x, device: sent.append(x) or put(x, device))
    found = batches(case, output="jax", device=jax.devices()[0])
    assert {x.dtype == np.uint8 for x in sent if x.ndim == 4} == {is_scaled}
    for batch, expected in zip(found, batches(case, output="numpy"), strict=True):
        image, wanted = np.asarray(batch["image"]), expected["image"]
        assert (image.dtype, image.shape) == (wanted.dtype, wanted.shape)
        assert image.tobytes() == wanted.tobytes()
