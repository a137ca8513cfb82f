"""`bf.generative.Preprocessor`: images to a generative model's flat vectors, and back."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from batchfeed.core import checks
from batchfeed.core.columns import rows_of
from batchfeed.core.draws import Draws
from batchfeed.core.kinds import IMAGE
from batchfeed.core.progress import progress
from batchfeed.core.scene import Scene
from batchfeed.core.tensors import is_torch, library_of, to_numpy
from batchfeed.core.types import Array, Floats
from batchfeed.generative.moments import Moments
from batchfeed.loader import Loader
from batchfeed.ops.base import Op
from batchfeed.sources.arrays import Arrays
from batchfeed.storage import saved
from batchfeed.storage.listing import Path

MODES = ("center", "binarize", "logit")
_FORMAT = ("batchfeed preprocessor", 1)
_FIT_VALUES, _FIT_ROWS = 1 << 20, 256  # the most in one batch, while fitting
_ROUNDING = 1e-5  # how far resizing may have left floats outside 0..1


@dataclass(frozen=True, eq=False)
class Preprocessor(Op):
    """Turns images into the flat vectors that a VAE or a flow models, and back. `fit` makes one.

    Images are uint8, or floats in 0..1; x below is on the scale 0..1. The methods take NumPy
    arrays or torch tensors, and keep a tensor's device and gradients. In a loader's ops, it
    replaces each image with its vector, with noise that depends only on the seed and the sample's
    place in the stream.

    Attributes:
        mode: "center" gives x - mean. "binarize" gives 1 with the chance x, and else 0. "logit"
            gives logit(lam + (1 - 2 lam) y) - mean, where y = (255 x + u) / 256 with u uniform.
        shape: The shape of one image.
        mean: The training set's (D,) mean: of the logits for "logit", and else of x.
        logvar: The log of the mean squared distance of those values from `mean`.
        lam: How far "logit" keeps from 0 and 1.
    """

    mode: str
    shape: tuple[int, ...]
    mean: Floats = field(repr=False)
    logvar: float
    _: KW_ONLY
    lam: float = 0.05

    changes = frozenset({IMAGE})
    follows_normalize = True
    in_numpy = True

    def __post_init__(self) -> None:
        checks.choice("mode", self.mode, MODES)
        shape = tuple(checks.integer("shape", n, 1) for n in checks.several("shape", self.shape))
        mean = np.array(to_numpy(self.mean), np.float64).reshape(-1)
        if mean.size != math.prod(shape) or not np.isfinite(mean).all():
            raise ValueError(f"mean must have {math.prod(shape)} finite values, for {shape}")
        if not 0 < checks.number("lam", self.lam) < 0.5:
            raise ValueError(f"lam must be above 0 and under 0.5, not {self.lam}")
        self._set(shape=shape, mean=mean, logvar=float(self.logvar), lam=float(self.lam))

    @classmethod
    def fit(
        cls, source: Any, mode: str, seed: int = 0, *, ops: Any = (), lam: float = 0.05
    ) -> Preprocessor:
        """Make a preprocessor from a training set's mean and variance, read a batch at a time.

        Args:
            source: Any source, or an array or tensor of images.
            mode: "center", "binarize" or "logit".
            seed: Decides the noise of "logit", and the draws of `ops`.
            ops: What comes before the preprocessor, such as a `Resize`.
            lam: How far "logit" keeps from 0 and 1.
        """
        if hasattr(source, "dtype"):
            source = Arrays(image=to_numpy(source))
        options: dict[str, Any] = {"seed": seed, "shard": (0, 1), "keys": ("image",)}
        with Loader(source, ops, workers=0, **options) as loader:
            shape = np.shape(loader.peek()[0][0])
        size = math.prod(shape)
        measured = "center" if checks.choice("mode", mode, MODES) == "binarize" else mode
        uncentred = cls(measured, shape, np.zeros(size), 0.0, lam=lam)
        rows = min(_FIT_VALUES // size + 1, _FIT_ROWS)
        loader = Loader(source, [ops, uncentred], batch_size=rows, **options)
        moments = Moments()
        with loader, progress(len(source), "images") as advance:
            for (values,) in loader:
                moments.add(values)
                advance(len(values))
        variance = moments.variance.mean()
        return cls(
            mode, shape, moments.mean, math.log(variance) if variance else -math.inf, lam=lam
        )

    def preprocess(self, x: Any, rng: Any = None) -> Any:
        """Turn images (B, *shape), or flat ones, into vectors (B, D): float32, unless float64.

        `rng` is a NumPy generator, a seed or, for tensors, a `torch.Generator`. Without one, the
        noise is new on each call.
        """
        x = _on_unit_scale(self._flat(x))
        if not _is_within(x, 0).all():
            if not _is_within(x, _ROUNDING).all():
                raise _out_of_range(x)
            x = x.clip(0, 1)
        return self._transformed(x, None if self.mode == "center" else _uniform(x, rng))

    def unpreprocess(self, x: Any, *, quantize: bool = False) -> Any:
        """Turn vectors (..., D) back into images (..., *shape), on the scale 0..1.

        "logit" gives y, which still has its noise, and "binarize" only restores the shape. A
        model's samples may lie outside 0..1. With `quantize` they are clipped, and the result is
        uint8.
        """
        values = self._uncentred(x)
        xp = library_of(values)
        if self.mode == "logit":
            values = (0.5 + 0.5 * xp.tanh(values / 2) - self.lam) / (1 - 2 * self.lam)
        if quantize:
            levels = xp.floor(256 * values if self.mode == "logit" else 255 * values + 0.5)
            values = _cast(levels.clip(0, 255), xp.uint8)
        return values.reshape(*values.shape[:-1], *self.shape)

    def log_det(self, z: Any) -> Any:
        """log |det dz/dy| for each preprocessed vector; zero unless the mode is "logit".

        Add it to a model's log-density of z to get the log-density of y in the unit cube.
        """
        values = self._uncentred(z)
        xp = library_of(values)
        if self.mode != "logit":
            return xp.zeros_like(values[..., 0])
        # This is -log s - log(1 - s) for s = sigmoid(values), in a form that cannot overflow.
        slopes = abs(values) + 2 * xp.log1p(xp.exp(-abs(values)))
        return (slopes + math.log(1 - 2 * self.lam)).sum(-1)

    def bits_per_dim(self, log_prob: Any, z: Any) -> Any:
        """Convert a model's `log_prob` of the vectors `z`, in nats, to bits per dimension."""
        if self.mode == "center":
            raise ValueError(
                "bits per dimension need mode 'logit' or 'binarize': 'center' adds no noise, so a "
                "density of its values can grow without bound"
            )
        log_det = self.log_det(z)
        if tuple(np.shape(log_prob)) not in ((), tuple(log_det.shape)):
            raise ValueError(
                f"log_prob must be {tuple(log_det.shape)}, not {tuple(np.shape(log_prob))}"
            )
        bits = -(log_prob + log_det) / (self.mean.size * math.log(2))
        return bits + 8 if self.mode == "logit" else bits

    def save(self, path: Path) -> None:
        """Write an `.npz` file, under exactly this name."""
        saved.save(path, *_FORMAT, vars(self))

    @classmethod
    def load(cls, path: Path) -> Preprocessor:
        """The preprocessor that `save` wrote."""
        with saved.loading(path, *_FORMAT) as arrays:
            mode, shape, logvar, lam = (
                arrays[n].tolist() for n in ("mode", "shape", "logvar", "lam")
            )
            return cls(mode, shape, arrays["mean"], logvar, lam=lam)

    def plan(self, scene: Scene, draws: Draws) -> None:
        if not (names := scene.fields(IMAGE)):
            raise ValueError(f"the samples have no image, only {[*scene.tracks, *scene.columns]}")
        for name in names:
            x = self._vectors(scene, name)
            noise = None if self.mode == "center" else draws.of(name).noise(self.mean.size)
            scene.columns[name] = self._transformed(x, noise)

    def _vectors(self, scene: Scene, name: str) -> Array:
        """A field's images as rows of floats in 0..1."""
        column = scene.columns[name]
        if isinstance(column, np.ndarray):
            x: Array = _on_unit_scale(self._flat(column))
            if column.dtype == np.uint8:
                return x
        else:
            rows = [np.asarray(row) for row in rows_of(column)]
            scene.refuse(
                np.array([not self._fits(row.shape) for row in rows]),
                lambda row: self._wrong_shape(rows[row].shape),
            )
            x = np.stack([_on_unit_scale(row.reshape(-1)) for row in rows])
        scene.refuse(~_is_within(x, _ROUNDING).all(axis=1), lambda row: _out_of_range(x[row]))
        return x.clip(0, 1)

    def _fits(self, shape: tuple[int, ...]) -> bool:
        """Whether an image of this shape flattens in the same order as the training set's."""
        long = [n for n in shape if n != 1]
        return long in ([n for n in self.shape if n != 1], [self.mean.size])

    def _wrong_shape(self, shape: tuple[int, ...]) -> ValueError:
        return ValueError(f"the preprocessor was fitted to images of {self.shape}, not {shape}")

    def _flat(self, x: Any) -> Any:
        x = x if is_torch(x) else np.asarray(x)
        shape = tuple(x.shape)
        if shape and self._fits(shape[1:]):
            return x.reshape(len(x), self.mean.size)
        if self._fits(shape):
            return x.reshape(self.mean.size)  # one image
        raise self._wrong_shape(shape[1:])

    def _transformed(self, x: Any, noise: Any) -> Any:
        if self.mode == "binarize":
            return _cast(noise < x, x.dtype)
        if self.mode == "logit":
            # Each side of the odds is computed from its own end, where rounding does least harm.
            step = (1 - 2 * self.lam) / 256
            below = self.lam + step * (255 * x + noise)
            above = self.lam + step * (256 - 255 * x - noise)
            x = library_of(x).log(below / above)
        return x - _like(x, self.mean)

    def _uncentred(self, z: Any) -> Any:
        z = _as_floats(z if is_torch(z) else np.asarray(z))
        if tuple(z.shape[-1:]) != self.mean.shape:
            raise ValueError(f"expected vectors (..., {self.mean.size}), not {tuple(z.shape)}")
        return z if self.mode == "binarize" else z + _like(z, self.mean)


def _cast(values: Any, dtype: Any) -> Any:
    return values.to(dtype) if is_torch(values) else values.astype(dtype, copy=False)


def _like(x: Any, values: Array) -> Any:
    return x.new_tensor(values) if is_torch(x) else values.astype(x.dtype, copy=False)


def _as_floats(x: Any) -> Any:
    xp = library_of(x)
    return x if x.dtype == xp.float64 else _cast(x, xp.float32)


def _on_unit_scale(x: Any) -> Any:
    name = str(x.dtype).removeprefix("torch.")
    if name == "uint8":
        return _as_floats(x) / 255
    if name != "bool" and "float" not in name:
        raise ValueError(f"images must be uint8, or floats in 0..1, not {name}")
    return _as_floats(x)


def _is_within(x: Any, margin: float) -> Any:
    return (x >= -margin) & (x <= 1 + margin)


def _out_of_range(x: Any) -> ValueError:
    values = to_numpy(x)
    return ValueError(
        f"float images must lie in 0..1, but these run from {values.min():g} to {values.max():g}"
    )


def _uniform(x: Any, rng: Any) -> Any:
    """Noise in [0, 1) for each value of `x`. No global generator is touched."""
    if is_torch(x):
        torch = library_of(x)
        if rng is None:
            rng = torch.Generator(x.device)
            rng.seed()
        if isinstance(rng, torch.Generator):
            return torch.rand(x.shape, generator=rng, device=rng.device, dtype=x.dtype).to(x.device)
    return _like(x, np.random.default_rng(rng).random(tuple(x.shape), np.float32))
