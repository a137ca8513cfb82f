"""Remote shards whose counts are known, and reading them with `bf.samplers.Blocks`."""

import json
import pickle

import numpy as np
import pytest
from support.images import encode, noise
from support.records import example, framed, image_record, put, recordio_frame, tar_bytes
from support.web import website

import batchfeed as bf

SHARDS, EACH = 12, 10
NAMES = [f"{n:05}" for n in range(SHARDS)]
JPEG, PNG = encode(noise(8, 8)), encode(noise(8, 8), "PNG")


@pytest.fixture
def site(tmp_path):
    with website(tmp_path) as site:
        site.set = f"{site.url}/set"
        yield site


def tar_of(shard, count=EACH):
    picture = ("png", PNG) if shard == 5 else ("jpg", JPEG)
    numbers = range(shard * EACH, shard * EACH + count)
    return tar_bytes(
        {f"{n}.{end}": data for n in numbers for end, data in (picture, ("cls", b"%d" % n))}
    )


def write(folder, witness):
    tars = [f"{name}.tar" for name in NAMES]
    if witness.startswith("note"):
        pairs = [(JPEG, n) for n in range(SHARDS * EACH)]
        bf.writers.write_shards(pairs, folder, witness.split()[1], shards=SHARDS)
        return
    for shard, name in enumerate(NAMES):
        labels = range(shard * EACH, (shard + 1) * EACH)
        records = framed([example({"image": [JPEG], "label": [n]}) for n in labels])
        if witness == "tfds":
            put(folder / f"set-train.tfrecord-{name}-of-{SHARDS:05}", records)
        elif witness == "idx":
            put(folder / f"{name}.tfrecord", records)
            size = len(records) // EACH
            put(
                folder / f"{name}.idx", b"".join(b"%d %d\n" % (n * size, size) for n in range(EACH))
            )
        else:
            put(folder / f"{name}.tar", tar_of(shard))
    splits = [{"name": "train", "shardLengths": [str(EACH)] * SHARDS}]
    documents = {
        "wids": {"index.json": {"shardlist": [{"url": t, "nsamples": EACH} for t in tars]}},
        "sizes": {"sizes.json": dict.fromkeys(tars, str(EACH))},
        "timm": {
            "_info.json": {"splits": {"a": {"filenames": tars, "shard_lengths": [EACH] * 12}}}
        },
        "img2dataset": {f"{n}_stats.json": {"count": 99, "successes": EACH} for n in NAMES},
        "tfds": {"dataset_info.json": {"name": "set", "version": "1.0.0", "splits": splits}},
    }
    for name, document in documents.get(witness, {}).items():
        put(folder / name, json.dumps(document).encode())


def labels(source, **options):
    options = {"sampler": bf.samplers.Blocks(2), "batch_size": 4, **options}
    batches = bf.Loader(source, keys=("image", "label"), **options)
    return [label for _, own in batches for label in own.tolist()]


@pytest.mark.parametrize(
    "witness", ["wids", "sizes", "timm", "img2dataset", "tfds", "idx", "note tar", "note tfrecord"]
)
def test_counts_spare_the_shards_and_each_is_fetched_once(site, tmp_path, witness):
    write(tmp_path / "set", witness)
    size = sum(path.stat().st_size for path in (tmp_path / "set").iterdir())
    sent = []
    site.sent = lambda target, body: sent.append(len(body)) or body
    source = bf.open(site.set)
    assert len(source) == SHARDS * EACH and sum(sent) < size / 2
    site.requests.clear()
    seen = labels(source)
    assert len(site.gets("")) <= SHARDS + 4  # the next epoch has begun
    assert seen == labels(bf.open(tmp_path / "set")) and sorted(seen) == list(range(len(source)))


def test_any_order_works_and_so_does_a_copy(site, tmp_path):
    write(tmp_path / "set", "wids")
    source = pickle.loads(pickle.dumps(bf.open(site.set)))
    assert labels(source, sampler=None, batch_size=60) == list(range(120))
    assert source.labels.tolist() == list(range(120))


def test_a_state_is_saved_without_fetching_more_shards(site, tmp_path):
    write(tmp_path / "set", "wids")
    state = bf.Loader(bf.open(site.set)).state_dict()
    assert set(site.gets(".tar")) == {"/set/00000.tar"}
    bf.Loader(bf.open(tmp_path / "set")).load_state_dict(state)
    put(tmp_path / "set/00000.tar", tar_of(1))
    with pytest.raises(bf.StateError, match="label"):
        bf.Loader(bf.open(site.set)).load_state_dict(state)


def test_a_wrong_count_or_a_cut_is_an_error_that_names_the_shard(site, tmp_path):
    write(tmp_path / "set", "wids")
    put(tmp_path / "set/00002.tar", tar_of(2, 11))
    put(tmp_path / "set/00003.tar", tar_of(3, 9))
    put(tmp_path / "set/00004.tar", tar_of(4)[:9000])
    source = bf.open(site.set)
    for index, cause in ((20, "has 11 records, but index.json says 10"), (39, "has 9"), (49, "")):
        with pytest.raises(bf.SampleError, match=rf"byte \d+ of 0000{index // 10}.tar: .*{cause}"):
            source[index]
    assert source[38]["label"] == 38
    assert len(labels(source, on_error="replace")) == 120


def test_a_shard_that_changes_stops_the_run(site, tmp_path):
    write(tmp_path / "set", "wids")
    labels(source := bf.open(site.set))
    put(tmp_path / "set/00007.tar", tar_of(6))
    with pytest.raises(bf.SampleError, match=r"00007.tar.*changed"):
        labels(pickle.loads(pickle.dumps(source)), on_error="replace")


@pytest.mark.parametrize("step", [1, 2])
def test_a_recordio_index_spares_the_scan_unless_it_leaves_records_out(site, tmp_path, step):
    frames = [recordio_frame(image_record(n, JPEG, n)) for n in range(3000)]
    offsets = np.cumsum([0, *map(len, frames)])
    put(tmp_path / "a.rec", b"".join(frames))
    put(tmp_path / "a.idx", b"".join(b"%d\t%d\n" % (n, offsets[n]) for n in range(0, 3000, step)))
    ranges = []
    site.intercept = lambda asked: ranges.append(
        (asked.command, asked.path, asked.headers["Range"])
    )
    source = bf.open(f"{site.url}/a.rec")
    assert (("GET", "/a.rec", None) in ranges) == (step == 2)
    assert sorted(labels(source, batch_size=500)) == list(range(0, 3000, step))
