import io
import re

import numpy as np
import pytest
from PIL import Image
from support.images import (
    check_windows,
    distance,
    encode,
    noise,
    pillow,
    psnr,
    random_jpeg,
    scenery,
    window_of,
)

import batchfeed as bf
from batchfeed import ops


def check_file(data, rng, count):
    whole = np.asarray(bf.Encoded(data))
    assert distance(whole, pillow(data)) <= (Image.open(io.BytesIO(data)).mode == "CMYK")
    check_windows(data, whole, rng, count)


def test_decodes_equal_pillows_and_windows_equal_the_whole():
    rng = np.random.default_rng(0)
    for seed in range(250):
        check_file(random_jpeg(rng, seed), rng, 8)


def test_real_files_and_their_windows(data):
    rng = np.random.default_rng(0)
    paths = [*(data / "odd_images/jpeg").iterdir(), *data.glob("imagenet/*/*")]
    assert len(paths) == 215
    for path in sorted(paths):
        check_file(path.read_bytes(), rng, 2 if "imagenet" in path.parts else 20)


@pytest.mark.parametrize("factor", [2, 4, 8])
def test_a_reduced_decode_is_pillows_draft_and_its_windows_equal_the_whole(factor):
    rng = np.random.default_rng(factor)
    for seed in range(12):
        height, width = rng.integers(8, 40, 2).tolist()
        pixels = scenery(height * 2 * factor, width * 2 * factor, seed)
        data = encode(pixels, subsampling=seed % 3, progressive=seed >= 9)
        draft = Image.open(io.BytesIO(data))
        draft.draft("RGB", (2 * width, 2 * height))
        assert draft.size == (2 * width, 2 * height)
        shrink = ops.Resize((height, width))
        whole = bf.apply([shrink], bf.Encoded(data))
        assert distance(whole, draft.resize((width, height), Image.Resampling.BILINEAR)) <= 1
        check_windows(data, whole, rng, 10, [shrink])


@pytest.mark.parametrize("factor", [2, 4, 8])
def test_reduced_windows_equal_the_whole_for_rare_subsamplings(data, factor):
    rng = np.random.default_rng(factor)
    for path in sorted((data / "odd_images/jpeg").iterdir()):
        image = bf.Encoded(path.read_bytes())
        size = [side // (2 * factor) for side in Image.open(path).size[::-1]]
        whole = bf.apply([ops.Resize(size)], image)
        check_windows(image.data, whole, rng, 12, [ops.Resize(size)])


def test_reduction_needs_twice_the_output_and_can_be_switched_off():
    data = encode(scenery(400, 400), quality=95)

    def reduced(*chain, **options):
        result = bf.apply(chain, bf.Encoded(data), **options)
        return not np.array_equal(result, bf.apply(chain, pillow(data)))

    assert reduced(ops.Resize(100))
    assert not reduced(ops.Resize(101))
    assert not reduced(ops.Resize((101, 20)))
    assert not reduced(ops.Resize(100), reduced_decode=False)
    assert not reduced(ops.Resize(50, antialias=False))


def test_a_reduced_crop_keeps_its_fractional_place():
    data = encode(scenery(803, 1205), quality=95)
    for corner in range(1, 8):
        chain = [
            window_of(corner, 8 - corner, 701, 903),
            ops.RandomHorizontalFlip(corner % 2),
            ops.Resize(80),
        ]
        assert psnr(bf.apply(chain, bf.Encoded(data)), bf.apply(chain, pillow(data))) > 40


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_a_cut_anywhere_is_found_even_by_a_crop_of_the_first_pixel(options):
    data = encode(scenery(40, 56), **options)
    crop = [window_of(0, 0, 1, 1)]
    for length in range(2, len(data) - 3):
        with pytest.raises(bf.SampleError, match="truncated"):
            bf.apply(crop, bf.Encoded(data[:length]))


def test_harmless_irregularities_are_accepted():
    data = encode(scenery(40, 56))
    stray = data.replace(b"\xff\xdb", b"\0\0\xff\xff\xdb", 1)
    for variant in (data[:-2], data + b"\0" * 9, data + data, data[:-2] + b"\0\0\xff\xd9", stray):
        assert np.array_equal(bf.Encoded(variant), pillow(data))


def test_missing_data_is_not_filled_with_grey():
    data = encode(scenery(64, 64), restart_marker_blocks=1)
    ended_early = encode(scenery(64, 64))[:900] + b"\xff\xd9"
    lost_interval = data[: data.index(b"\xff\xd2")] + data[data.index(b"\xff\xd3") :]
    for damaged in (ended_early, lost_interval):
        with pytest.raises(bf.FormatError, match="damaged"):
            np.asarray(bf.Encoded(damaged))


def test_flipped_bytes_give_an_image_or_an_error():
    rng = np.random.default_rng(1)
    outcomes = set()
    for seed in range(60):
        data = random_jpeg(rng, seed, largest=50)
        for _ in range(15):
            broken = np.frombuffer(data, np.uint8).copy()
            broken[rng.integers(2, len(data), 2)] = rng.integers(0, 256, 2)
            try:
                image = bf.Encoded(broken, max_pixels=1 << 20)
                outcomes.add(bf.apply([ops.RandomResizedCrop(6)], image, seed).shape)
            except bf.SampleError as error:
                outcomes.add(type(error.__cause__))
    assert outcomes == {(6, 6, 3), bf.FormatError}


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_progressive_files_with_any_number_of_their_scans(mode):
    rng = np.random.default_rng(0)
    data = encode(Image.fromarray(scenery(50, 70)).convert(mode), progressive=True, quality=90)
    ends = [match.start() for match in re.finditer(b"\xff[\xc4\xd9]", data)]
    for end in (end for end in ends if end > data.index(b"\xff\xda")):
        check_file(data[:end] + b"\xff\xd9", rng, 4)
        with pytest.raises(bf.FormatError, match="damaged"):
            np.asarray(bf.Encoded(data[: end - 3] + b"\xff\xd9"))


def test_a_frame_of_motion_jpeg_and_a_file_in_rgb():
    data = encode(noise(40, 56), quality=100)
    without_tables = data[: data.index(b"\xff\xc4")] + data[data.index(b"\xff\xda") :]
    for variant in without_tables, encode(scenery(40, 56), keep_rgb=True):
        check_file(variant, np.random.default_rng(0), 8)
