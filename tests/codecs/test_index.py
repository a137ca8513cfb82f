"""Entry points and the memory cache change no byte."""

import json

import numpy as np
import pytest
from support.images import encode, noise, random_jpeg, scenery, write_folder
from support.streams import frozen

import batchfeed as bf
from batchfeed import ops
from batchfeed.cli import main
from batchfeed.codecs import entry_points

CROPS = [ops.RandomResizedCrop(12, scale=(0.001, 1), ratio=(0.2, 5))]


def stream(source, chain=CROPS, epochs=6, **options):
    return frozen(
        bf.Loader(source, chain, batch_size=50, epochs=epochs, keys=("image",), **options)
    )


def check_all_ways(source, chain, epochs):
    plain = stream(source, chain, epochs)
    counts = bf.index(source)
    assert stream(source, chain, epochs) == plain
    for budget in ("2MB", "1GB"):
        assert stream(source, chain, epochs, cache=bf.Cache(budget)) == plain
    return counts


def test_random_files_and_windows(cache):
    rng = np.random.default_rng(5)
    counts = check_all_ways(
        bf.sources.Arrays(image=[random_jpeg(rng, seed, 200) for seed in range(250)]), CROPS, 4
    )
    assert counts["added"] > 150 and counts["unsuited"] > 20 and counts["unreadable"] == 0


def test_real_files(cache, data):
    source = bf.sources.Images([data / "imagenet", data / "odd_images"])
    counts = check_all_ways(source, [ops.RandomResizedCrop(56)], 2)
    assert counts["added"] + counts["known"] == 200 + 13  # only ordinary baseline files
    size = sum(path.stat().st_size for path in data.glob("imagenet/*/*"))
    assert sum(path.stat().st_size for path in cache.glob("jpeg-*/*")) < 0.05 * size


def test_indexing_resumes_and_follows_changes(cache, tmp_path, capsys):
    source = bf.open(write_folder(tmp_path, 9))
    assert "8 of 8 JPEGs sampled have no entry points" in bf.Loader(source).explain()
    assert bf.index(bf.sources.Subset(source, range(4)), workers=0)["added"] == 4
    assert main(["index", str(tmp_path), "--json"]) == 0
    counts = json.loads(capsys.readouterr().out)
    assert (counts["added"], counts["known"]) == (5, 4)
    assert "entry points are in use" in bf.Loader(source).explain()

    changed = encode(scenery(40, 45, seed=99), quality=90)
    (tmp_path / "ant/000.jpg").write_bytes(changed)
    assert stream(bf.sources.Subset(source, [0])) == stream(
        [bf.apply([], bf.Encoded(changed))], reduced_decode=False
    )
    (tmp_path / "ant/001.jpg").write_bytes(changed[:-200])
    (tmp_path / "ant/002.jpg").unlink()
    counts = bf.index(source)
    assert (counts["added"], counts["known"], counts["unreadable"]) == (1, 6, 2)


def test_a_damaged_index_is_ignored_and_mended(cache, photos):
    source, rng = bf.open(photos), np.random.default_rng(0)
    plain = stream(source)
    bf.index(source)
    (path,) = cache.glob("jpeg-*/*")
    good = np.fromfile(path, np.uint8)
    for attempt in range(48):
        damaged = good[: rng.integers(len(good))].copy() if attempt % 6 == 0 else good.copy()
        if len(damaged):
            damaged[rng.integers(len(damaged), size=3)] ^= np.uint8(1 << attempt % 8)
        path.unlink()
        damaged.tofile(path := path.with_name(str(attempt)))
        entry_points._opened.cache_clear()
        assert stream(source, epochs=1, workers=0) == plain[:1]
    bf.index(source)
    assert bf.index(source)["known"] == 21


def test_a_third_of_the_data_serves_a_third_of_the_reads():
    formats = ["JPEG", "PNG", "BMP"]
    source = bf.sources.Arrays(
        image=[encode(noise(50, 50, seed=i), formats[i % 3]) for i in range(90)]
    )
    cache = bf.Cache(memory=30 * (7500 + 256) + 100)
    loader = bf.Loader(source, batch_size=10, shuffle=True, cache=cache, workers=0, collate=list)
    list(loader)
    assert cache.stats() == {"bytes": cache.memory - 100, "hits": 0, "misses": 90}
    for epoch in (1, 2):
        list(loader)
        assert cache.stats()["hits"] == 30 * epoch


def test_the_cache_keeps_modes_apart_and_its_pixels_safe():
    png, cache = encode(noise(20, 20, 1)[..., 0], "PNG"), bf.Cache("1MB")
    source = [
        {"image": bf.Encoded(png), "mask": bf.Encoded(png, "binary"), "mask.all": bf.Encoded(png)}
    ]
    chain = [ops.ColorJitter(0.5), ops.RandomErasing(1)]
    assert frozen(bf.Loader(source, chain, epochs=4, cache=cache)) == frozen(
        bf.Loader(source, chain, epochs=4)
    )
    assert cache.stats()["hits"] >= 3


def test_damage_below_the_window_counts_as_little_with_a_cache():
    data = encode(scenery(200, 64))
    source = [bf.Encoded(data[: len(data) * 3 // 4] + b"\xff\xd9")]
    assert stream(source, [ops.CenterCrop(8)], cache=bf.Cache("1MB")) == stream(
        source, [ops.CenterCrop(8)]
    )


def test_sizes():
    assert [bf.Cache(size).memory for size in ("8GB", "1.5 kb", "2MiB", "7", 1e3)] == [
        8 * 10**9,
        1500,
        2**21,
        7,
        1000,
    ]
    for wrong in ({"memory": "lots"}, {"memory": -1}):
        with pytest.raises(ValueError):
            bf.Cache(**wrong)


def test_sizes_that_are_left_out(tmp_path):
    def sizes(**options):
        cache = bf.Cache(**options)
        return cache.memory, cache.disk

    assert sizes() == sizes(directory=tmp_path) == (8 * 10**9, 200 * 10**9)
    assert sizes(memory=5, directory=tmp_path) == (5, 200 * 10**9)
    assert (sizes(memory=5), sizes(disk=7)) == ((5, 0), (0, 7))


def test_an_index_that_is_overwritten_in_use_changes_no_batch(cache, photos):
    source = bf.open(photos)
    plain = stream(source)
    bf.index(source)
    assert stream(source) == plain
    (path,) = cache.glob("jpeg-*/*")
    path.write_bytes(b"")  # as `cp` does first
    assert len(entry_points.stored()) == 21 and stream(source) == plain
