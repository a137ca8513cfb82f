"""Against a real S3 server. The expected samples are those of the same files on the local disk."""

import errno
import itertools
import json
import pickle
import shutil
import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import annotations, records, small, stores
from support.images import encode, noise
from support.stores import Proxy, options, refusal, with_length
from support.streams import frozen, python

import batchfeed as bf
import batchfeed._native as _native
from batchfeed.cli import main
from batchfeed.core.executor import Executor
from batchfeed.storage import listing
from batchfeed.storage.stores import opening

pytestmark = pytest.mark.frameworks
OPS = [bf.ops.RandomResizedCrop(16)]


@pytest.fixture(scope="module")
def s3():
    pytest.importorskip("s3fs")
    if stores.weed() is None:
        pytest.skip("SeaweedFS is not installed; `make test-all` does that")
    with stores.seaweed() as server:
        yield server


@pytest.fixture
def proxy(s3, monkeypatch):
    monkeypatch.setenv("BATCHFEED_RETRY_SECONDS", "20")
    with Proxy(s3.port) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def root(s3, photos, tmp_path_factory):
    """Data sets of each family, which are also under s3://data/sets."""
    root, images = tmp_path_factory.mktemp("sets"), bf.open(photos)
    for path in photos.rglob("*.jpg"):
        records.put(root / "photos" / path.relative_to(photos), path.read_bytes())
    records.put(root / "photos/ant/.hidden.jpg", b"no image")
    records.put(root / "photos/bee/deep/ü #1+50%?.jpg", encode(noise(9, 9)))
    pictures = [{"image": encode(noise(200, 200, seed=n)), "label": n} for n in range(24)]
    for format, compression in itertools.product(("tfrecord", "tar"), (None, "gzip")):
        folder = root / f"{format}-{compression}"
        source = pictures if compression else images
        bf.writers.write_shards(source, folder, format, shards=3, compression=compression)
    bf.writers.write_shards(pictures, root / "large", shards=1)
    frames = [records.image_record(n, encode(noise(8, 8, seed=n))) for n in range(5)]
    records.put(root / "rec/data.rec", b"".join(map(records.recordio_frame, frames)))
    xml = {f"{n:02}": annotations.voc_xml(("cat", 1, 2, 20 + n, 30)) for n in range(30)}
    annotations.voc_tree(root / "voc", xml, train="\n".join(xml))
    small.write_mnist(root / "mnist", *small.digits(7))
    for n in range(3):
        annotations.picture(root / f"yolo/images/train/{n}.jpg")
        annotations.write(root / f"yolo/labels/train/{n}.txt", f"{n} 0.5 0.5 0.2 0.4\n")
        annotations.picture(root / f"pairs/images/{n}.jpg")
        records.put(root / f"pairs/masks/{n}.png", encode(np.full((48, 64), n, np.uint8), "PNG"))
    for n in range(6):
        records.put(root / f"frames/run/a/{n}.jpg", encode(noise(16, 16, seed=n)))
    shutil.make_archive(root / "photos", "zip", root, "photos")
    rows = {"image": [sample["image"].data for sample in images], "label": images.labels}
    (root / "parquet").mkdir()
    pq.write_table(pa.table(rows), root / "parquet/train.parquet", row_group_size=6)
    s3.upload(root, "s3://data/sets")
    s3.fs.call_s3("put_object", Bucket="data", Key="sets/photos/ant/")  # as consoles do
    return root


def samples(source, root):
    """With pixels for images, and keys relative to `root`."""

    def plain(value):
        if isinstance(value, str):
            return value.replace(str(root), "")
        return np.asarray(value) if hasattr(value, "__array__") else value

    some = range(0, len(source), max(len(source) // 24, 1))
    return len(source), frozen([{n: plain(v) for n, v in source[i].items()} for i in some])


def stream(source, **more):
    more = {"shuffle": True, "batch_size": 8, "workers": 2, "keys": ("image", "label")} | more
    with bf.Loader(source, OPS, **more) as loader:
        return frozen(list(loader))


def remote(name, port, **more):
    return bf.open(f"s3://data/sets/{name}", storage_options=options(port) | more)


def first_tries(spoil, times=1):
    """Spoil the first answers to each request for data."""
    counts = Counter()

    def rule(seen, head, body):
        counts[place := (seen.target.partition("?")[0], seen.start)] += seen.is_data
        return spoil(head, body) if seen.is_data and counts[place] <= times else None

    return rule


def flipped(head, body):
    return head + body[:100] + bytes([body[100] ^ 1]) + body[101:]


NAMES = """photos photos/*/00?.jpg photos/**/*.jpg photos/ant/000.jpg tfrecord-None tfrecord-gzip
    tar-None tar-gzip tfrecord-None/data@3.tfrecord tar-None/data-0000{2..1}-of-00003.tar rec voc
    yolo pairs mnist"""


@pytest.mark.parametrize("name", NAMES.split())
def test_open_gives_what_it_gives_for_the_local_files(s3, root, name):
    here, there = bf.open(f"{root}/{name}"), remote(name, s3.port)
    assert type(there) is type(here)
    assert samples(there, "s3://data/sets") == samples(here, root)
    assert frozen(getattr(there, "sizes", None)) == frozen(getattr(here, "sizes", None))


REAL = {
    "tfds/mnist": lambda root, **o: bf.sources.TFDS("mnist", "test", f"{root}/..", **o),
    "coco": lambda root, **o: bf.open(root, **o),
    "coco8": lambda root, **o: bf.sources.YOLO(root, "val", **o),
    "tgs_salt": lambda root, **o: bf.open(root, order="columns", **o),
    "recordio/detection": lambda root, **o: bf.open(root, **o),
    "webdataset": lambda root, **o: bf.sources.Tar(f"{root}/sample.tgz", **o),
    "usps": lambda root, **o: bf.sources.USPS(root, "test", **o),
    "video": lambda root, **o: bf.sources.Videos(root + "/*.[am][vp][i4]", 4, 3, **o),
}


@pytest.mark.parametrize("name", REAL)
def test_real_files(s3, data, name):
    url = s3.upload(data / name, f"s3://data/real/{name}")
    there = REAL[name](url, storage_options=options(s3.port))
    assert samples(there, url) == samples(REAL[name](str(data / name)), data / name)


@pytest.mark.parametrize("name", ["photos", "tfrecord-None", "tar-gzip"])
def test_a_second_epoch_and_a_second_rank_make_no_data_request(root, proxy, name, tmp_path):
    expected, source = stream(bf.open(root / name)), remote(name, proxy.port)
    assert stream(source, cache=bf.Cache(disk="50MB", directory=tmp_path)) == expected
    source = pickle.loads(pickle.dumps(source))
    proxy.seen.clear()
    assert stream(source, cache=bf.Cache(disk="50MB", directory=tmp_path)) == expected
    assert proxy.seen == []


def test_clips_are_cached_too(root, proxy, tmp_path):
    def clips(root, **more):
        source = bf.sources.Frames(f"{root}/frames", 4, **more)
        cache = bf.Cache(disk="1MB", directory=tmp_path)
        return frozen(list(bf.Loader(source, keys=("video",), cache=cache, workers=2)))

    for requests in (4, 0):
        proxy.seen.clear()
        assert clips("s3://data/sets", storage_options=options(proxy.port)) == clips(root)
        assert len({seen.target.partition("?")[0] for seen in proxy.data_requests}) == requests


@pytest.mark.parametrize("name", ["photos", "photos/ant/000.jpg", "tar-None"])
def test_recognising_a_data_set_takes_few_requests(root, proxy, name):
    remote(name, proxy.port)
    assert len(proxy.seen) < 20


def test_many_reads_are_in_flight_with_one_worker(root, proxy):
    source, proxy.delay = remote("photos", proxy.port), 1.0
    assert stream(source, workers=1, batch_size=22) == stream(
        bf.open(root / "photos"), batch_size=22
    )
    assert proxy.most_waiting >= 16


def test_small_annotation_files_are_read_side_by_side(root, proxy, cache):
    proxy.delay = 0.05
    assert len(remote("voc", proxy.port)) == 30
    assert proxy.most_waiting >= 6


FAULTS = {
    "reset": lambda head, body: b"",
    "cut": lambda head, body: head + body[:-1],
    "busy": lambda head, body: refusal(503, "SlowDown"),
    "broken": lambda head, body: refusal(500, "InternalError"),
    "damaged": flipped,
}


@pytest.mark.parametrize(
    ("name", "fault", "more"),
    [
        *(("photos", fault, {"config_kwargs": {}}) for fault in FAULTS),  # read through botocore
        *(("tfrecord-None", fault, {}) for fault in ("cut", "broken", "damaged")),
        ("photos", "damaged", {}),
    ],
)
def test_a_passing_fault_changes_no_byte_nor_the_cache(root, proxy, name, fault, more, tmp_path):
    expected, source = stream(bf.open(root / name), batch_size=32), remote(name, proxy.port, **more)
    run = {"batch_size": 32, "cache": bf.Cache(disk="9MB", directory=tmp_path)}
    # The last byte alone is served whole, as a server that never sends one is dead.
    proxy.spoil = first_tries(lambda head, body: FAULTS[fault](head, body) if body[1:] else None)
    assert stream(source, on_error="replace", **run) == expected
    proxy.seen.clear()
    assert stream(source, **run) == expected
    assert proxy.seen == []


def test_a_shard_that_is_cut_again_and_again_goes_on_from_the_last_offset(root, proxy, cache):
    def cut(seen, head, body):
        """Later answers are short without admitting it: their Content-Length fits."""
        return with_length(head, body) if seen.start else head + body

    proxy.spoil = lambda seen, head, body: (
        cut(seen, head, body[:150_000]) if body[150_000:] else None
    )
    source = remote("large", proxy.port)
    size = next((root / "large").glob("*.tfrecord")).stat().st_size
    resumed = [seen.start for seen in proxy.data_requests if seen.start]
    starts = list(range(resumed[0], size, 150_000))
    assert resumed[0] <= 150_000 and len(starts) > 2
    assert resumed[: len(starts)] == starts
    assert stream(source) == stream(bf.open(root / "large"))


@pytest.mark.parametrize("name", ["photos", "tar-gzip"])
def test_a_store_that_stays_down_is_not_hidden_by_replacing(root, proxy, monkeypatch, name):
    source = remote(name, proxy.port)
    monkeypatch.setenv("BATCHFEED_RETRY_SECONDS", "1")
    proxy.spoil = lambda *_: refusal(503, "SlowDown")
    with pytest.raises(bf.SampleError, match=r"s3://data/sets/.*Gave up after \d+ tries.*503") as e:
        stream(source, on_error="replace")
    assert isinstance(e.value.__cause__, ConnectionError)


def test_cancelling_ends_a_read_that_is_waiting(root, proxy):
    source, executor = remote("photos", proxy.port), Executor()
    proxy.delay, timer = 3600, threading.Timer(0.1, executor.lane.cancel)
    timer.start()
    with pytest.raises(_native.Cancelled):
        source.read(np.arange(3), None, executor)


def test_permanent_faults_are_not_tried_again(s3, root, proxy):
    with pytest.raises(FileNotFoundError, match="s3://data/sets/nothing"):
        remote("nothing", proxy.port)
    with pytest.raises(FileNotFoundError, match="s3://nowhere/x"):
        bf.sources.ImageFolder("s3://nowhere/x", storage_options=options(proxy.port))
    proxy.seen.clear()
    with pytest.raises(PermissionError, match=r"SignatureDoesNotMatch.*s3://data/sets/photos"):
        wrong = options(proxy.port) | {"secret": "mistyped"}
        bf.sources.ImageFolder("s3://data/sets/photos", storage_options=wrong)
    assert len(proxy.seen) == 1


def test_objects_that_change_or_vanish_under_a_source(s3, photos, tmp_path):
    url, keys = s3.upload(photos, "s3://data/changing"), options(s3.port)
    run = {"cache": bf.Cache(disk="9MB", directory=tmp_path)}
    source = bf.open(url, storage_options=keys)
    before = stream(source, **run)
    s3.fs.pipe_file(source.key(0), encode(noise(20, 20)))
    with pytest.raises(bf.SampleError, match="changed since the source was opened") as caught:
        stream(source, on_error="replace")
    assert caught.value.__cause__.errno == errno.ESTALE
    source = bf.open(url, storage_options=keys)
    assert stream(source, **run) == stream(source) != before
    s3.fs.rm_file(source.key(1))
    with pytest.raises(bf.SampleError, match=source.key(1)) as caught:
        source[1]
    assert isinstance(caught.value.__cause__, FileNotFoundError)


def test_each_source_keeps_its_own_credentials_also_in_another_process(s3, photos, tmp_path):
    red, blue = (
        bf.open(s3.upload(photos, f"s3://{team}/p"), storage_options=options(s3.port, team))
        for team in ("red", "blue")
    )
    with pytest.raises(PermissionError):
        bf.open("s3://red/p", storage_options=options(s3.port, "blue"))
    assert "secret" not in repr(red) + red.key(0)
    (tmp_path / "sources").write_bytes(pickle.dumps([red, blue]))
    code = """
        import pickle, sys
        print(*(len(source[0]["image"].data) for source in pickle.load(open(sys.argv[1], "rb"))))
    """
    size = (photos / "ant/000.jpg").stat().st_size
    assert python(code, tmp_path / "sources").split() == [str(size)] * 2


def test_credentials_that_expire_are_renewed_though_one_renewal_fails(
    s3, root, proxy, tmp_path, monkeypatch
):
    """The helper gives the key "red" first, then fails, then gives "admin"."""
    answers = [
        json.dumps({"Version": 1, "AccessKeyId": who, "SecretAccessKey": f"{who}-secret"})
        for who in ("red", "admin")
    ]
    (tmp_path / "helper").write_text(
        f"cd {tmp_path}; echo >> calls; case $(($(wc -l < calls))) in\n"
        f"1) echo '{answers[0]}';; 2) exit 1;; *) echo '{answers[1]}';; esac\n"
    )
    (tmp_path / "config").write_text(f"[profile job]\ncredential_process = sh {tmp_path}/helper\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    keys = {"profile": "job", "endpoint_url": options(proxy.port)["endpoint_url"]}
    source = bf.open(s3.upload(root / "photos", "s3://red/expiring"), storage_options=keys)
    expired = refusal(400, "ExpiredToken")
    proxy.spoil = lambda seen, *_: expired if "Credential=red" in seen.target + seen.head else None
    assert stream(source) == stream(bf.open(root / "photos"))
    assert len((tmp_path / "calls").read_text()) >= 3


def test_processes_give_the_same_bytes(s3, root, tmp_path):
    run = {"workers": bf.Processes(1), "cache": bf.Cache(disk="9MB", directory=tmp_path)}
    assert stream(remote("tar-None", s3.port), **run) == stream(bf.open(root / "tar-None"))
    assert len(list(tmp_path.glob("*/??/*"))) == 21


def test_a_video_that_cannot_be_fetched_is_not_taken_for_a_damaged_one(
    s3, proxy, tmp_path, monkeypatch
):
    from support.videos import write_video

    frames = np.stack([noise(320, 320, seed=n) for n in range(24)])
    assert write_video(tmp_path / "a.avi", frames, "ffv1").stat().st_size > 2**21
    url = s3.upload(tmp_path, "s3://data/video")
    source = bf.sources.Videos(url, 2, storage_options=options(proxy.port))
    assert frozen(source[0]["video"]) == frozen(bf.sources.Videos(tmp_path, 2)[0]["video"])
    monkeypatch.setenv("BATCHFEED_RETRY_SECONDS", "1")
    proxy.spoil = lambda seen, *_: refusal(503, "SlowDown") if seen.start else None
    with pytest.raises(bf.SampleError) as caught:
        np.asarray(source[0]["video"])
    assert isinstance(caught.value.__cause__, ConnectionError)


def test_a_public_bucket_by_its_web_address_and_without_credentials(s3, root, proxy):
    s3.upload(root / "tar-None", "s3://public/set")
    shards, expected = "set/data-{00000..00002}-of-00003.tar", stream(bf.open(root / "tar-None"))
    address = options(proxy.port)["endpoint_url"]
    proxy.spoil = first_tries(FAULTS["reset"])
    assert stream(bf.open(f"{address}/public/{shards}")) == expected
    names = [f"s3://public/set/data-0000{n}-of-00003.tar" for n in range(3)]
    keyless = {"s3": anonymous(proxy.port)}
    assert stream(bf.sources.Tar(names, storage_options=keyless)) == expected


def test_fetch(s3, proxy, tmp_path):
    s3.fs.pipe_file("data/set.tar", records.tar_bytes({"set/a.txt": b"a" * 5000}))
    proxy.spoil, keys = first_tries(flipped), json.dumps(options(proxy.port))
    assert main(["fetch", "s3://data/set.tar", str(tmp_path), "--storage-options", keys]) == 0
    assert (tmp_path / "set/a.txt").read_bytes() == b"a" * 5000


def in_pages(request):
    """Nothing signs an anonymous request, so the server can be asked for short pages."""
    is_whole = b"max-keys" not in request
    return request.replace(b"list-type=2", b"list-type=2&max-keys=3") if is_whole else request


def anonymous(port):
    return {"anon": True, "endpoint_url": options(port)["endpoint_url"]}


def test_a_listing_tries_only_the_failed_page_again(s3, proxy):
    s3.fs.pipe({f"public/long/{n}.jpg": b"" for n in range(5)})
    failures, proxy.rewrite = [refusal(503, "SlowDown"), b""], in_pages
    proxy.spoil = lambda seen, *_: failures.pop() if failures and "token" in seen.target else None
    with opening(anonymous(proxy.port)):
        assert listing.scan("s3://public/long")[1] == [f"{n}.jpg" for n in range(5)]
    assert ["token" in seen.target for seen in proxy.seen] == [False, True, True, True]


@pytest.mark.parametrize("name", ["photos", "tar-None", "parquet", "photos.zip"])
def test_a_store_that_throttles_hangs_up_and_pages_from_the_first_request(
    s3, root, proxy, cache, name
):
    url = f"s3://public/rough/{name}"
    s3.fs.put(str(root / name), url, recursive=True)
    turns = itertools.count()

    def rough(seen, head, body):
        if proxy.waiting > 3:
            return refusal(503, "SlowDown")
        cuts = {0: b"", 3: head[:20], 6: head + body[: len(body) // 2]}
        return cuts.get(next(turns) % 9)

    proxy.delay, proxy.rewrite, proxy.spoil = 0.002, in_pages, rough
    here, there = bf.open(root / name), bf.open(url, storage_options=anonymous(proxy.port))
    for order in ({}, {"shuffle": False, "sampler": bf.samplers.Blocks(2)}):
        assert stream(there, on_error="replace", **order) == stream(here, **order)


@pytest.mark.parametrize("trust", ["option", "variable"])
def test_a_store_with_its_own_authority(s3, root, authority, monkeypatch, trust):
    with Proxy(s3.port, tls=authority.serving("127.0.0.1")) as proxy:
        secure = {"endpoint_url": f"https://127.0.0.1:{proxy.port}"}
        with pytest.raises(OSError, match=r"certificate verify failed.*s3://data/sets") as caught:
            remote("photos", proxy.port, **secure, profile=None)  # a client of its own
        assert not isinstance(caught.value, ConnectionError) and proxy.seen == []
        if trust == "option":
            secure["client_kwargs"] = {"verify": authority.pem}
        else:
            monkeypatch.setenv("AWS_CA_BUNDLE", authority.pem)
        assert stream(remote("photos", proxy.port, **secure)) == stream(bf.open(root / "photos"))


def test_keys_in_the_address(s3, root):
    endpoint = {"endpoint_url": options(s3.port)["endpoint_url"]}
    source = bf.open("s3://admin:admin-secret@data/sets/photos", storage_options=endpoint)
    assert samples(source, "s3://data/sets") == samples(bf.open(root / "photos"), root)
