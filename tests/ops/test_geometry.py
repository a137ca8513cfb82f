import numpy as np
import pytest
from support.images import distance, encode, noise, pillow, scenery

import batchfeed as bf
from batchfeed import ops

PIXELS = noise(11, 14)


def coordinates(height, width):
    """An image whose pixels hold their own row and column."""
    return np.dstack(np.indices((height, width))).astype(np.int16)


def many(op_list, image, count=2000, **options):
    source = bf.sources.Subset(bf.sources.Arrays(image=image[None]), [0] * count)
    return bf.Loader(source, op_list, batch_size=count, workers=0, **options).peek()


def test_flips():
    assert np.array_equal(bf.apply([ops.RandomHorizontalFlip(1)], PIXELS), PIXELS[:, ::-1])
    assert np.array_equal(bf.apply([ops.RandomVerticalFlip(1)], PIXELS), PIXELS[::-1])
    assert np.array_equal(bf.apply([ops.RandomVerticalFlip(0)], PIXELS), PIXELS)


def test_the_two_flips_are_independent_and_have_their_probability():
    flips = [ops.RandomHorizontalFlip(0.2), ops.RandomVerticalFlip(0.5)]
    down, across = many(flips, coordinates(2, 2))["image"][:, 0, 0].T
    assert across.mean() == pytest.approx(0.2, abs=0.03)
    assert down.mean() == pytest.approx(0.5, abs=0.04)
    assert (across & down).mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(("size", "top", "left"), [((5, 8), 3, 3), ((6, 9), 2, 2), ((8, 11), 2, 2)])
def test_centre_crop_rounds_halves_to_even(size, top, left):
    expected = PIXELS[top : top + size[0], left : left + size[1]]
    assert np.array_equal(bf.apply([ops.CenterCrop(size)], PIXELS), expected)


def test_centre_crop_pads_a_small_image():
    expected = np.pad(PIXELS[:, 2:12], ((1, 2), (0, 0), (0, 0)), constant_values=9)
    assert np.array_equal(bf.apply([ops.CenterCrop((14, 10), fill=9)], PIXELS), expected)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize(
    ("padding", "margins"),
    [(2, ((2, 2), (2, 2))), ((1, 3), ((3, 3), (1, 1))), ((1, 40, 33, 0), ((40, 0), (1, 33)))],
)
def test_pad_matches_numpy(mode, padding, margins):
    expected = np.pad(PIXELS, (*margins, (0, 0)), mode)
    assert np.array_equal(bf.apply([ops.Pad(padding, padding_mode=mode)], PIXELS), expected)


def test_each_pad_keeps_its_own_colour():
    result = bf.apply([ops.Pad(1, fill=(1, 2, 3)), ops.Pad(1, fill=200)], PIXELS)
    assert result[0, 0].tolist() == [200, 200, 200]
    assert result[1, 1].tolist() == [1, 2, 3]
    assert np.array_equal(result[2:-2, 2:-2], PIXELS)


def test_what_a_crop_removed_does_not_return_as_padding():
    result = bf.apply([ops.CenterCrop((5, 8)), ops.Pad(2)], PIXELS)
    assert np.array_equal(result, np.pad(PIXELS[3:8, 3:11], ((2, 2), (2, 2), (0, 0))))


def test_random_crop_reaches_every_place_evenly():
    crops = many([ops.RandomCrop((2, 3))], coordinates(4, 6))["image"]
    assert (crops - crops[:, :1, :1] == coordinates(2, 3)).all()
    corners, counts = np.unique(crops[:, 0, 0], axis=0, return_counts=True)
    assert corners.tolist() == [[y, x] for y in range(3) for x in range(4)]
    assert np.abs(counts - 2000 / 12).max() < 50


def test_random_crop_with_padding_shifts_both_ways():
    crops = many([ops.RandomCrop(8, padding=2, fill=-1)], coordinates(8, 8))["image"]
    assert np.unique(crops[:, 4, 4] - 4).tolist() == [-2, -1, 0, 1, 2]
    assert crops.min() == -1


def test_random_crop_of_a_small_image():
    crops = many([ops.RandomCrop(6, pad_if_needed=True, fill=-1)], coordinates(4, 6))["image"]
    assert ((crops[..., 0] >= 0).sum(axis=(1, 2)) == 24).all()
    assert np.unique(crops[:, 2, 0, 0]).tolist() == [0, 1, 2]
    with pytest.raises(
        bf.SampleError, match=r"RandomCrop failed on sample 0.*\(4, 6\).*pad_if_needed"
    ):
        many([ops.RandomCrop(6)], coordinates(4, 6), on_error="replace")


def windows(op, height, width):
    """The left, top, width and height of many crops, from their transforms."""
    image = np.zeros((height, width, 1), np.uint8)
    (transform,) = many([op], image, 4000, keys=("transform",))
    sides = np.array(op.size[::-1]) / transform[:, [0, 1], [0, 1]]
    return np.rint(np.hstack([-transform[:, :2, 2] * sides / op.size[::-1], sides])).T


def test_random_resized_crop_draws_within_its_ranges():
    left, top, width, height = windows(ops.RandomResizedCrop(4, (0.1, 0.3), (0.5, 2)), 300, 400)
    area, log_ratio = width * height / 120000, np.log2(width / height)
    assert (left.min(), top.min(), (left + width).max(), (top + height).max()) == (0, 0, 400, 300)
    quartiles = [0, 0.25, 0.5, 0.75, 1]
    assert np.quantile(area, quartiles) == pytest.approx([0.1, 0.15, 0.2, 0.25, 0.3], abs=0.006)
    assert np.quantile(log_ratio, quartiles) == pytest.approx([-1, -0.5, 0, 0.5, 1], abs=0.06)


@pytest.mark.parametrize(
    ("shape", "window"), [((30, 900), (430, 0, 40, 30)), ((900, 30), (0, 430, 30, 40))]
)
def test_random_resized_crop_falls_back_to_the_centre(shape, window):
    assert (window == windows(ops.RandomResizedCrop(4, scale=(0.9, 1)), *shape).T).all()


def random_op(rng):
    size = rng.integers(1, 60, 2).tolist()
    interpolation = str(rng.choice(["bilinear", "bicubic", "nearest", "area"]))
    mode = str(rng.choice(["constant", "edge", "reflect", "symmetric"]))
    options = [
        ops.Resize(size, interpolation, antialias=bool(rng.integers(2))),
        ops.RandomResizedCrop(size, interpolation=interpolation),
        ops.CenterCrop(size),
        ops.RandomCrop(size, pad_if_needed=True, padding_mode=mode, fill=7),
        ops.Pad(rng.integers(0, 9, 4), int(rng.integers(3)), mode),
        ops.RandomHorizontalFlip(),
        ops.RandomVerticalFlip(),
        ops.Grayscale(3),
    ]
    return options[rng.integers(len(options))]


@pytest.mark.parametrize("form", ["array", "uint16", "jpeg"])
def test_fusing_changes_no_byte(form):
    """A function between two ops forces the pixels to be made there."""
    rng = np.random.default_rng(0)
    for seed in range(300):
        chain = [random_op(rng) for _ in range(rng.integers(1, 6))]
        image = noise(*rng.integers(1, 70, 2), seed=seed)
        if form == "uint16":
            image = image.astype(np.uint16) * 4
        if form == "jpeg":
            image = bf.Encoded(encode(image, subsampling=seed % 3))
        apart = [step for op in chain for step in (dict.copy, op)]
        fused, unfused = (bf.apply(c, image, seed, reduced_decode=False) for c in (chain, apart))
        # Floating-point sums run the other way after a flip.
        assert distance(fused, unfused) <= (2 if form == "uint16" else 0), chain


def test_crop_then_resize_ignores_what_lies_outside_the_crop():
    pixels = np.pad(
        np.full((40, 40, 3), 10, np.uint8), ((9, 9), (9, 9), (0, 0)), constant_values=255
    )
    assert (bf.apply([ops.CenterCrop(40), ops.Resize(7, "bicubic")], pixels) == 10).all()


def test_strided_and_byte_swapped_inputs():
    pixels = noise(40, 50, 4, dtype=np.uint16)
    for view in (pixels[::-1, ::2, :3], pixels.transpose(1, 0, 2), pixels.astype(">u2")):
        assert np.array_equal(bf.apply([ops.RandomHorizontalFlip(1)], view), view[:, ::-1])


def test_an_image_without_a_channel_axis_keeps_its_rank():
    grey = PIXELS[..., 0]
    assert np.array_equal(bf.apply([ops.RandomVerticalFlip(1)], grey), grey[::-1])
    assert bf.apply([ops.Normalize()], grey).shape == (1, 11, 14)


def test_a_crop_of_nothing_but_padding():
    data = encode(scenery(20, 20))
    chain = [ops.Resize(10), ops.Pad((90, 0, 0, 0), fill=5), ops.CenterCrop(10)]
    assert (bf.apply(chain, bf.Encoded(data)) == 5).all()
    assert np.array_equal(bf.apply([], bf.Encoded(data)), pillow(data))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ops.Resize(0), ValueError, "size must be at least 1"),
        (lambda: ops.Resize((1, 2, 3)), ValueError, "1 or 2 values"),
        (lambda: ops.Resize(2.5), TypeError, "must be an integer"),
        (lambda: ops.Resize(8, "lanczos"), ValueError, "'bilinear', 'bicubic', 'area'"),
        (lambda: ops.Resize((8, 8), max_size=9), ValueError, "short side"),
        (lambda: ops.Pad(-1), ValueError, "padding must be at least 0"),
        (lambda: ops.Pad(1, padding_mode="wrap"), ValueError, "padding_mode"),
        (lambda: ops.RandomHorizontalFlip(1.5), ValueError, "p must be at most 1"),
        (lambda: ops.RandomResizedCrop(8, scale=(0.9, 0.1)), ValueError, "low, high"),
    ],
)
def test_wrong_arguments_fail_at_once(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_ops_are_frozen_values():
    assert {ops.CenterCrop([4, 4]), ops.CenterCrop(4)} == {ops.CenterCrop((4, 4))}
    with pytest.raises(AttributeError):
        ops.CenterCrop(4).size = 5
