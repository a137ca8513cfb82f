"""Running other libraries' transforms natively, to compare them with themselves."""

import os

import numpy as np
import pytest

import batchfeed as bf
from batchfeed.core import seeding
from batchfeed.ops.conversion import Call, Conversion

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def conversion_of(transform, *args, **kwargs):
    call = Call.of(transform, args, kwargs)
    return call, Conversion.of(transform, call.form)


def reasons(conversion):
    return [str(step) for step in conversion.steps if step.reason]


def natively(transform, *args, native=True, **kwargs):
    """What `transform(*args, **kwargs)` should equal."""
    call, conversion = conversion_of(transform, *args, **kwargs)
    assert (not reasons(conversion)) == native, reasons(conversion)
    source = Samples([call.sample])
    with bf.Loader(source, conversion.ops, batch_size=1, collate=list, workers=0) as loader:
        return call.result(conversion, next(iter(loader))[0])


class Samples(list):
    keypoint_pairs = ()


def assert_alike(ours, theirs, levels=1.0, pixels=1e-3):
    """Equal types, nesting and dtypes. Images may differ by a mean of `levels` in 255."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = [ours[key] for key in theirs], list(theirs.values())
    if isinstance(theirs, (list, tuple)):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair, levels, pixels)
        return
    for name in ("format", "canvas_size") if hasattr(theirs, "canvas_size") else ():
        assert getattr(ours, name, None) == getattr(theirs, name, None)
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if theirs.dtype.kind == "U":
        assert (ours == theirs).all()
    elif theirs.size < 100:  # coordinates and labels
        assert ours == pytest.approx(theirs, abs=pixels)
    elif len(np.unique(theirs)) < 6:  # masks, whose warped edges may differ
        assert np.mean(ours != theirs) <= 0.004 * levels
    else:
        level = 1 if theirs.dtype == np.uint8 else np.ptp(theirs) / 255
        assert np.abs(ours - theirs.astype(float)).mean() / level <= levels


def features(image):
    """Numbers that show an image's shape, colours, sharpness and place."""
    pixels = np.atleast_3d(image.permute(1, 2, 0) if hasattr(image, "permute") else image)
    pixels = pixels.astype(float)
    height, width = pixels.shape[:2]
    grey = pixels.mean(axis=2)
    down, across = (np.arange(n) * 3 // n == np.arange(3)[:, None] for n in grey.shape)
    cells = (down @ grey @ across.T / np.outer(down.sum(axis=1), across.sum(axis=1))).ravel()
    edges = [np.abs(np.diff(grey, axis=axis)).mean() for axis in (0, 1)]
    colours = [*pixels.mean(axis=(0, 1)), grey.std(), pixels.std(axis=2).mean()]
    return [height, width, *cells, *edges, *colours]


def assert_distributed_alike(transform, *args, measure=features, count=300, **kwargs):
    """Kolmogorov and Smirnov's test of each number that `measure` gives, at about 1 in 10,000."""
    call, conversion = conversion_of(transform, *args, **kwargs)
    assert not reasons(conversion)
    source = Samples([call.sample] * count)
    with bf.Loader(source, conversion.ops, batch_size=count, collate=list, workers=0) as loader:
        made = next(iter(loader))
    ours = np.array([measure(Call.of(transform, args, kwargs).result(conversion, s)) for s in made])
    with seeding.seeded(0):
        theirs = np.array([measure(transform(*args, **kwargs)) for _ in range(count)])
    assert np.ptp(theirs, axis=0).any()
    for number, (a, b) in enumerate(zip(np.sort(ours.T), np.sort(theirs.T), strict=True)):
        # Rounding shifts the values that many samples share.
        slack = 1e-3 + 0.01 * np.ptp(b) + 0.005 * np.abs(b).max()
        gaps = [np.arange(count) - np.searchsorted(y, x + slack) for x, y in ((a, b), (b, a))]
        assert np.max(gaps) / count < 2.3 * np.sqrt(2 / count), (number, a.mean(), b.mean())
