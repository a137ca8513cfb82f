import math
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, special
from support.small import fashion_folder
from support.streams import frozen

import batchfeed as bf
from batchfeed.generative import Preprocessor

MODES = ("center", "binarize", "logit")
IMAGES = (255.9 * np.random.default_rng(0).beta(0.3, 0.5, (700, 5, 4, 3))).astype(np.uint8)
X = IMAGES.reshape(700, -1) / 255
SOURCE = bf.sources.Arrays(image=IMAGES, label=np.arange(700))


def logits(x, u, lam=0.05):
    return special.logit(lam + (1 - 2 * lam) * (255 * x + u) / 256)


@pytest.mark.parametrize("mode", ["center", "binarize"])
@pytest.mark.parametrize("source", [SOURCE, IMAGES, IMAGES / 255, [(i, 0) for i in IMAGES]])
def test_statistics_agree_with_float64(mode, source):
    fitted = Preprocessor.fit(source, mode)
    assert (fitted.shape, fitted.mode) == ((5, 4, 3), mode)
    np.testing.assert_allclose(fitted.mean, X.mean(0), atol=1e-7)
    assert fitted.logvar == pytest.approx(np.log(np.mean((X - X.mean(0)) ** 2)), abs=1e-6)


def test_statistics_of_fashion_mnist():
    source = bf.sources.FashionMNIST(fashion_folder(), "test")
    x = source.images.reshape(10000, 784) / 255
    centred, logit = (Preprocessor.fit(source, mode) for mode in ("center", "logit"))
    np.testing.assert_allclose(centred.mean, x.mean(0), atol=1e-7)
    assert centred.logvar == pytest.approx(np.log(x.var(0).mean()), abs=1e-6)
    z = logits(x, np.random.default_rng(0).random(x.shape))
    np.testing.assert_allclose(logit.mean, z.mean(0), atol=2e-3)
    assert logit.logvar == pytest.approx(np.log(z.var(0).mean()), abs=1e-4)


def test_logit_statistics_are_those_of_the_loaders_first_epoch():
    fitted = Preprocessor.fit(SOURCE, "logit", seed=3, lam=0.01)
    z = bf.Loader(SOURCE, [fitted], batch_size=700, seed=3).peek()["image"].astype(np.float64)
    np.testing.assert_allclose(z.mean(0), 0, atol=1e-6)
    assert fitted.logvar == pytest.approx(np.log(np.mean(z**2)), abs=1e-6)
    u = 256 * (special.expit(z + fitted.mean) - 0.01) / 0.98 - 255 * X
    assert -1e-3 < u.min() < 0.01 and 0.99 < u.max() < 1 + 1e-3
    assert (u.mean(), u.var()) == pytest.approx((1 / 2, 1 / 12), abs=0.005)
    assert (Preprocessor.fit(SOURCE, "logit", seed=4, lam=0.01).mean != fitted.mean).any()


def test_fitting_streams():
    source = bf.sources.Subset(bf.sources.Arrays(image=IMAGES), np.zeros(330_000, int))
    tracemalloc.start()
    fitted = Preprocessor.fit(source, "center", ops=[bf.ops.Resize((16, 16), "nearest")])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 330_000 * 768  # the data's bytes, which are a quarter of its vectors'
    assert (fitted.shape, fitted.logvar < -50) == ((16, 16, 3), True)


def test_center():
    fitted = Preprocessor.fit(SOURCE, "center")
    for images in (IMAGES, np.float32(IMAGES / 255), IMAGES.reshape(700, -1)):
        z = fitted.preprocess(images)
        assert z.dtype == np.float32
        np.testing.assert_allclose(z, X - X.mean(0), atol=1e-6)
    np.testing.assert_allclose(fitted.unpreprocess(z), IMAGES / 255, atol=1e-6)
    np.testing.assert_array_equal(fitted.unpreprocess(z, quantize=True), IMAGES, strict=True)
    assert fitted.preprocess(IMAGES[0]).shape == (60,)
    assert fitted.preprocess(IMAGES[:0]).shape == (0, 60)
    assert fitted.unpreprocess(np.zeros((2, 7, 60))).shape == (2, 7, 5, 4, 3)
    assert fitted.unpreprocess(np.full(60, 9.0), quantize=True).min() == 255


def test_binarize_draws_afresh_with_each_pixels_chance():
    images = np.tile(np.uint8([[0, 51], [204, 255]]), (4000, 1, 1))
    fitted = Preprocessor.fit(images, "binarize")
    loader = bf.Loader(bf.sources.Arrays(image=images), fitted, batch_size=4000, epochs=2)
    state = frozen(np.random.get_state())  # noqa: NPY002
    for first, second in ([b["image"] for b in loader], [fitted.preprocess(images) for _ in "ab"]):
        assert (first.dtype, set(np.unique(first))) == (np.float32, {0, 1})
        assert (first[:, 0].max(), first[:, 3].min()) == (0, 1)
        np.testing.assert_allclose(first.mean(0), [0, 0.2, 0.8, 1], atol=0.04)
        assert abs(np.corrcoef(first[:, 1], second[:, 1])[0, 1]) < 0.1
        assert abs(np.corrcoef(first[:, 1], first[:, 2])[0, 1]) < 0.1
        np.testing.assert_array_equal(fitted.unpreprocess(first), first.reshape(-1, 2, 2))
    assert frozen(np.random.get_state()) == state  # noqa: NPY002


@pytest.mark.parametrize("lam", [0.05, 1e-6])
def test_logit_follows_its_formula_and_inverts(lam):
    fitted = Preprocessor.fit(SOURCE, "logit", lam=lam)
    u = np.random.default_rng(5).random(X.shape, np.float32)
    z = fitted.preprocess(IMAGES, np.random.default_rng(5))
    np.testing.assert_allclose(z, logits(X, u, lam) - fitted.mean, atol=2e-5)
    y = fitted.unpreprocess(z)
    np.testing.assert_allclose(y, ((255 * X + u) / 256).reshape(IMAGES.shape), atol=1e-6)
    exact = fitted.preprocess(IMAGES / 255, rng=5)
    np.testing.assert_array_equal(fitted.unpreprocess(exact, quantize=True), IMAGES)


def test_log_det_is_the_slope_of_the_transform():
    fitted = Preprocessor.fit(SOURCE, "logit")
    u = np.random.default_rng(1).random(X.shape)
    slopes = (logits(X, u + 1e-4) - logits(X, u - 1e-4)) / (2e-4 / 256)
    np.testing.assert_allclose(fitted.log_det(logits(X, u) - fitted.mean), np.log(slopes).sum(1))
    assert np.isfinite(fitted.log_det(np.float32([[1e4] * 30 + [-1e4] * 30]))).all()
    assert Preprocessor.fit(SOURCE, "center").log_det(X).tolist() == [0] * 700


def test_a_model_that_knows_nothing_needs_all_bits():
    fitted = Preprocessor("logit", (2,), [0.3, -1.0], 0.0)
    # Uniform y makes the logits logistic, cut off at both ends.
    end = special.logit(0.95)
    mass = integrate.quad(lambda t: special.expit(t) * special.expit(-t), -end, end)[0]
    z = fitted.preprocess(np.array([[0, 1], [0.2, 0.6]]), 0)
    t = z + fitted.mean
    log_prob = np.log(special.expit(t) * special.expit(-t) / mass).sum(1)
    np.testing.assert_allclose(fitted.bits_per_dim(log_prob, z), 8)
    coins = Preprocessor("binarize", (2,), [0.5, 0.5], 0.0)
    np.testing.assert_allclose(coins.bits_per_dim(2 * math.log(0.5), np.ones((3, 2))), [1, 1, 1])
    with pytest.raises(ValueError, match=r"log_prob must be \(2,\)"):
        fitted.bits_per_dim(log_prob[:, None], z)
    with pytest.raises(ValueError, match="adds no noise"):
        Preprocessor.fit(SOURCE, "center").bits_per_dim(0, X)


@pytest.mark.parametrize("mode", MODES)
def test_as_an_op_it_is_the_same_on_any_workers_and_ranks(mode):
    ops = [bf.ops.RandomHorizontalFlip(), Preprocessor.fit(SOURCE, mode)]

    def rows(**options):
        loader = bf.Loader(SOURCE, ops, shuffle=True, epochs=2, keys=("image",), **options)
        return np.concatenate([images for (images,) in loader])

    alone = rows(batch_size=20, workers=0)
    assert (alone.shape, alone.dtype) == ((1400, 60), np.float32)
    np.testing.assert_array_equal(rows(batch_size=20, workers=3), alone)
    np.testing.assert_array_equal(rows(batch_size=10, shard=(1, 2)), alone[1::2])


def test_it_mixes_with_other_ops():
    fitted, expected = Preprocessor.fit(SOURCE, "center"), (X - X.mean(0))[:3]
    mixed = bf.sources.Arrays(image=[IMAGES[0], np.float32(IMAGES[1] / 255), IMAGES[2]])
    for source, ops in [
        (mixed, [fitted]),
        (SOURCE, [lambda sample: sample, fitted, lambda sample: sample]),
        (SOURCE, [bf.ops.Normalize(layout="HWC"), fitted, bf.ops.OneHot(700)]),
    ]:
        batch = bf.Loader(source, ops, batch_size=3).peek()
        np.testing.assert_allclose(batch["image"], expected, atol=1e-6)
    pair = bf.apply([fitted], {"image": IMAGES[0], "image.right": IMAGES[1]})
    np.testing.assert_allclose([pair["image"], pair["image.right"]], expected[:2], atol=1e-6)


def test_wrong_inputs_are_refused():
    fitted = Preprocessor.fit(SOURCE, "logit")
    for images, reason in [
        (IMAGES.astype(np.float32), "must lie in 0..1, but these run from 0 to 255"),
        (X * np.nan, "must lie in 0..1"),
        (IMAGES.astype(int), "uint8, or floats"),
        (IMAGES.transpose(0, 3, 1, 2), r"fitted to images of \(5, 4, 3\), not \(3, 5, 4\)"),
    ]:
        with pytest.raises(ValueError, match=reason):
            fitted.preprocess(images)
    with pytest.raises(ValueError, match=r"vectors \(..., 60\)"):
        fitted.unpreprocess(IMAGES)
    for odd, reason in [(IMAGES[1, 1:], "fitted to images"), (IMAGES[1] - 1.0, "must lie in")]:
        source = bf.sources.Arrays(image=[IMAGES[0], odd], key=["good", "odd"])
        with pytest.raises(bf.SampleError, match=f"Preprocessor failed on odd.*{reason}"):
            Preprocessor.fit(source, "center")
    with pytest.raises(ValueError, match="mode must be one of"):
        Preprocessor.fit(SOURCE, "whiten")
    with pytest.raises(ValueError, match="lam must be"):
        Preprocessor.fit(SOURCE, "logit", lam=0.5)


@pytest.mark.parametrize("mode", MODES)
def test_saving(tmp_path, mode):
    fitted = Preprocessor.fit(SOURCE, mode, lam=0.1)
    fitted.save(tmp_path / "fitted")
    for copy in (Preprocessor.load(tmp_path / "fitted"), pickle.loads(pickle.dumps(fitted))):
        assert frozen(vars(copy)) == frozen(vars(fitted))


def test_version_1_still_loads():
    loaded = Preprocessor.load(Path(__file__).parents[1] / "recorded/saved/preprocessor-1.npz")
    assert (loaded.mode, loaded.shape, loaded.logvar, loaded.lam) == ("logit", (1, 2, 1), -1.5, 0.1)
    assert loaded.mean.tolist() == [0.25, -2]


def test_a_wrong_file_is_named(tmp_path):
    Preprocessor.fit(SOURCE, "center").save(path := tmp_path / "fitted.npz")
    good, arrays = path.read_bytes(), dict(np.load(path))
    flipped = good.replace(arrays["mean"][:2].tobytes(), bytes(16))
    for content in (b"", b"text", good[:-40], flipped):
        path.write_bytes(content)
        with pytest.raises(bf.FormatError, match=r"fitted\.npz"):
            Preprocessor.load(path)
    for change, reason in [
        ({"version": 2}, "version 2"),
        ({"kind": "a cake"}, "holds a cake"),
        ({"mean": [1.0]}, "60 finite values"),
    ]:
        np.savez(path, **arrays | change)
        with pytest.raises(bf.FormatError, match=rf"fitted\.npz.*{reason}"):
            Preprocessor.load(path)


@pytest.mark.frameworks
@pytest.mark.parametrize("mode", MODES)
def test_tensors_give_what_arrays_give(mode):
    torch = pytest.importorskip("torch")
    images = torch.from_numpy(IMAGES)
    fitted = Preprocessor.fit(images, mode)
    z, expected = fitted.preprocess(images, 7), fitted.preprocess(IMAGES, 7)
    torch.testing.assert_close(z, torch.from_numpy(expected))
    for method in (fitted.unpreprocess, fitted.log_det):
        torch.testing.assert_close(method(z), torch.from_numpy(method(expected)))
        assert method(z.to("meta")).device.type == "meta"
    assert fitted.unpreprocess(z, quantize=True).dtype == torch.uint8
    state = torch.get_rng_state()
    first, second = (fitted.preprocess(images, torch.Generator().manual_seed(1)) for _ in "ab")
    assert first.equal(second) and first.equal(fitted.preprocess(images)) == (mode == "center")
    assert torch.get_rng_state().equal(state)


@pytest.mark.frameworks
def test_gradients_flow():
    torch = pytest.importorskip("torch")
    fitted = Preprocessor.fit(SOURCE, "logit")
    x = torch.tensor(X[:2], requires_grad=True)
    z = fitted.preprocess(x, 0)
    (slopes,) = torch.autograd.grad(z.sum(), x)
    torch.testing.assert_close((slopes * 256 / 255).log().sum(1), fitted.log_det(z))
    z = z.detach().requires_grad_()
    assert torch.autograd.gradcheck(fitted.unpreprocess, z, fast_mode=True)
    assert torch.autograd.gradcheck(fitted.log_det, z, fast_mode=True)
