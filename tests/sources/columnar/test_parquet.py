"""Parquet and Arrow files, as pyarrow writes them."""

import os
import pickle
import tempfile

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import commands
from support.columnar import NAMES, jpegs, table, write
from support.images import encode, noise, pillow
from support.web import website

import batchfeed as bf
import batchfeed._native as _native
from batchfeed.core.executor import Executor
from batchfeed.sources import Parquet
from batchfeed.sources.columnar import groups

KEYS = ("image", "label", "index")
SMALL = jpegs(12)
LARGE = jpegs(24, 96, 128)  # 14 KB each, so that pages span several of Snappy's blocks


def files_of(source, order=None):
    order = np.arange(len(source)) if order is None else order
    return source.read(order, frozenset({"image"}), Executor())["image"].blobs.tolist()


@pytest.fixture
def bytes_read(monkeypatch):
    counts, rows = [], groups.DataFiles.rows

    def counted(*arguments):
        blobs = rows(*arguments)
        counts.append(blobs.lengths().sum())
        return blobs

    monkeypatch.setattr(groups.DataFiles, "rows", counted)
    return counts


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "data_page_version": "2.0", "write_page_checksum": True},
        {"write_batch_size": 3, "data_page_size": 1, "dictionary_pagesize_limit": 50_000},
        {"write_batch_size": 5, "data_page_size": 1, "data_page_version": "2.0"},
        {"use_dictionary": False, "column_encoding": {"image.bytes": "DELTA_LENGTH_BYTE_ARRAY"}},
    ],
)
def test_every_way_of_storing_gives_the_files(tmp_path, compression, options):
    files = [*LARGE, *LARGE[3:6], None, LARGE[0], LARGE[0]]
    path = tmp_path / "a.parquet"
    source = Parquet(
        write(path, table(files), compression=compression, row_group_size=17, **options)
    )
    order = np.random.default_rng(0).permutation([n for n, file in enumerate(files) if file])
    assert files_of(source, order) == [files[row] for row in order]
    assert source.labels.tolist() == [row % 3 for row in range(30)]
    assert source.classes == NAMES and source.key(20) == f"{path}#20"
    with pytest.raises(bf.SampleError, match=r"a.parquet#27 .*'image' is empty"):
        source[27]


def test_a_part_of_a_snappy_buffer_unpacks_alone():
    rng = np.random.default_rng(0)
    words = [rng.bytes(size) * repeats for size, repeats in rng.integers(1, 90, (40, 2))]
    content = b"".join(words[n] + rng.bytes(n * 20) for n in rng.integers(0, 40, 200))
    packed, lane = pa.compress(content, "snappy", asbytes=True)[3:], Executor().lane
    points = _native.snappy_points(lane, _native.Blobs([packed]))[0].reshape(-1, 2)
    assert len(points) > len(content) >> 16
    spans = _native.Blobs(list(map(bytes, np.split(np.frombuffer(packed, "u1"), points[1:-1, 0]))))
    parts, faults = _native.unsnap(lane, spans, np.diff(points[:, 1]))
    assert not faults and b"".join(parts.tolist()) == content
    bad = _native.Blobs([packed[:-1], b"\x05\x09", b"\x00a\x05\x01"])
    assert len(_native.unsnap(lane, bad, np.array([len(content), 5, 3]))[1]) == 3


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_a_shuffled_epoch_does_not_read_a_group_for_each_sample(
    tmp_path, monkeypatch, bytes_read, compression
):
    monkeypatch.setattr(groups, "MEMORY", 4 << 20)
    rng = np.random.default_rng(0)
    files = [SMALL[0] + rng.bytes(60_000) for _ in range(120)]
    path = write(tmp_path / "a.parquet", table(files), compression=compression, row_group_size=30)
    source = Parquet(path)
    for most in (1.2, 0.1) if compression == "zstd" else (3.2, 2.2):
        bytes_read.clear()
        for order in np.split(rng.permutation(120), 30):
            assert files_of(source, order) == [files[row] for row in order]
        assert sum(bytes_read) < most * path.stat().st_size
    assert os.listdir(tmp_path) == ["a.parquet"]


def test_groups_that_are_read_through_are_not_copied_to_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(groups, "MEMORY", 1 << 20)
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    files = [SMALL[0] + bytes([n]) * 60_000 for n in range(30)]
    source = Parquet(write(tmp_path / "a.pq", table(files), compression="zstd", row_group_size=5))
    for order in np.split(np.arange(60) % 30, 12):
        assert files_of(source, order) == [files[row] for row in order]


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("compression", [None, "lz4"])
def test_arrow_streams_and_files(tmp_path, writer, compression):
    rows = table(SMALL, kind=pa.array(list("abc" * 4)).dictionary_encode())
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with writer(path := tmp_path / "a.arrow", rows.schema, options=options) as file:
        file.write_table(rows, 5)
    source = bf.open(path)
    assert files_of(source) == SMALL and source.classes == NAMES
    assert (source[7]["label"], source[7]["kind"]) == (1, "b")
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(bf.FormatError, match=r"a.arrow: it is cut short or damaged at byte \d+"):
        bf.open(path)


def test_an_arrow_file_whose_schema_lacks_its_length(tmp_path):
    """As Polars writes them. pyarrow reads those by their footer."""
    rows = table(SMALL, kind=pa.array(list("abc" * 4)).dictionary_encode())
    with pa.ipc.new_file(path := tmp_path / "a.arrow", rows.schema) as file:
        file.write_table(rows, 5)
    end = 16 + int.from_bytes((data := path.read_bytes())[12:16], "little")
    path.write_bytes(data := data[:8] + data[16:end] + bytes(8) + data[end:])
    assert pa.ipc.open_file(data).read_all() == rows
    source = bf.open(path)
    assert files_of(source) == SMALL and (source[7]["label"], source[7]["kind"]) == (1, "b")
    path.write_bytes(data[:9000])
    with pytest.raises(bf.FormatError, match=r"a.arrow: it is cut short or damaged at byte \d+"):
        bf.open(path)


def test_errors_name_the_file_whatever_the_column_key_holds(tmp_path):
    path = write(tmp_path / "a.parquet", {"key": ["k"], "image": [b"junk"]})
    with pytest.raises(bf.SampleError, match=r"a\.parquet#0"):
        list(bf.Loader(bf.open(path)))


def test_a_large_arrow_batch_of_views(tmp_path):
    rows = pa.table({"image": pa.array(LARGE, pa.binary_view())})
    with pa.ipc.new_stream(path := tmp_path / "a.arrow", rows.schema) as file:
        file.write_table(rows)
    assert files_of(bf.open(path)) == LARGE


def test_downloads_that_failed_are_not_samples(tmp_path):
    """img2dataset keeps a row for each."""
    kept = [0, 2, 8, 9, 11]
    rows = {name: list("abcdefghijkl") for name in ("url", "key", "error_message")}
    rows["status"] = ["success" if n in kept else "failed_to_download" for n in range(12)]
    rows["jpg"] = [file if n in kept else None for n, file in enumerate(SMALL)]
    write(tmp_path / "00000.parquet", rows, row_group_size=4)
    with website(tmp_path) as site:
        source = bf.open(site.url)
        assert files_of(source) == [SMALL[n] for n in kept]
        loader = bf.Loader(source, batch_size=2, sampler=bf.samplers.Blocks(1), keys=("key",))
        assert sorted(key for (keys,) in loader for key in keys) == list("acijl")


def test_batches_equal_those_of_a_folder_and_resume(tmp_path, photos):
    folder = bf.open(photos)
    files = files_of(folder)
    source = Parquet(write(tmp_path / "a.parquet", table(files, folder.labels), row_group_size=4))

    def loader(source):
        ops = [bf.ops.RandomResizedCrop(16), bf.ops.RandomHorizontalFlip()]
        return bf.Loader(source, ops, batch_size=7, shuffle=True, keys=("image", "label"))

    expected, first = list(loader(folder)), loader(source)
    found = [next(iter(first))]
    second = loader(pickle.loads(pickle.dumps(source)))
    second.load_state_dict(first.state_dict())
    np.testing.assert_equal([*found, *second], expected)
    assert source.sizes.tolist() == folder.sizes.tolist()


def test_worker_processes_give_the_same_batches(tmp_path):
    rows = table(SMALL, text=list("abcdefghijkl"))
    source = Parquet(write(tmp_path / "a.parquet", rows, row_group_size=5, compression="zstd"))
    expected = list(bf.Loader(source, batch_size=4, shuffle=True))
    with bf.Loader(source, batch_size=4, shuffle=True, workers=bf.Processes(1)) as loader:
        np.testing.assert_equal(list(loader), expected)


def test_other_columns_keep_their_values(tmp_path):
    columns = {
        "text": ["a cat", None, "ёж"],
        "captions": [["a", "b"], [], ["c"]],
        "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "count": [1, None, 3],
        "score": [0.5, None, 1.0],
        "extra": [{"a": 1}, {"a": 2}, None],
    }
    path = write(tmp_path / "a.parquet", table(SMALL[:3], **columns))
    source = Parquet(path)
    for name in ("text", "captions", "count", "extra"):
        assert [sample[name] for sample in source] == columns[name]
    (batch,) = bf.Loader(source, [bf.ops.Resize((8, 8))], batch_size=3)
    assert batch["vector"].dtype == np.float32 and batch["vector"].tolist()[2] == [5, 6]
    assert batch["text"] == columns["text"] and np.isnan(batch["score"][1])
    assert list(Parquet(path, ["image", "text"])[0]) == ["image", "text", "key"]
    assert Parquet(path, {"caption": "text"})[0]["caption"] == "a cat"
    with pytest.raises(ValueError, match="no column 'txt', only image, label, text"):
        Parquet(path, ["txt"])


def test_columns_of_other_names_become_image_and_label(tmp_path):
    noted = {
        n: {"names": ["a", "b"], "_type": "ClassLabel"} for n in ("fine_label", "coarse_label")
    }
    rows = table(SMALL[:2], features=noted, coarse_label=[0, 0])
    metadata = rows.schema.metadata
    rows = rows.rename_columns(["img", "fine_label", "coarse_label"])
    source = Parquet(write(tmp_path / "a.parquet", rows.replace_schema_metadata(metadata)))
    assert list(source[1]) == ["image", "label", "coarse_label", "key"]
    assert source.classes == ["a", "b"] and source[1]["label"] == 1
    assert (np.asarray(source[1]["image"]) == pillow(SMALL[1])).all()


def test_labels(tmp_path):
    source = Parquet(write(tmp_path / "a.parquet", table(SMALL[:4], [2, -1, None, 3])))
    assert [source[n]["label"] for n in range(3)] == [2, -1, -1]
    with pytest.raises(bf.SampleError, match=r"#3 .*its label is 3, of 3 classes"):
        source[3]
    renumbered = Parquet(tmp_path / "a.parquet", classes=sorted(NAMES))
    assert bf.Loader(renumbered, batch_size=3).peek()["label"].tolist() == [1, -1, -1]
    noted = {"label": {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "List"}}
    tagged = Parquet(write(tmp_path / "b.parquet", table(SMALL[:2], [[0, 2], []], noted)))
    assert tagged.labels.tolist() == [[1, 0, 1], [0, 0, 0]]


def test_text_labels_have_one_number_in_all_splits(tmp_path):
    write(tmp_path / "train.parquet", {"jpg": SMALL[:3], "label": ["dog", "cat", "emu"]})
    write(tmp_path / "val.parquet", {"jpg": SMALL[:2], "label": ["emu", "ape"]})
    for source in (bf.open(tmp_path, split="val"), Parquet(tmp_path / "val.parquet")):
        assert source.classes == ["cat", "dog", "emu", "ape"] and source.labels.tolist() == [2, 3]


@pytest.mark.parametrize("name", ["annotation", "label"])
def test_masks_follow_their_images(tmp_path, name):
    mask = np.zeros((24, 32), np.uint8)
    mask[:, :5] = 255
    cells = {"pixel_values": SMALL[:2], name: [encode(mask, "PNG")] * 2}
    path = write(tmp_path / "a.parquet", {n: [{"bytes": f} for f in c] for n, c in cells.items()})
    (batch,) = bf.Loader(Parquet(path), [bf.ops.RandomHorizontalFlip(1)], batch_size=2)
    assert (batch["mask"] == mask[:, ::-1] // 255).all() and "label" not in batch


def test_a_picture_of_unknown_kind_must_be_declared(tmp_path):
    drawing = noise(24, 32)[..., 0] % 5
    cells = {"image": SMALL[:2], "drawing": [encode(drawing, "PNG")] * 2}
    path = write(tmp_path / "a.parquet", {n: [{"bytes": f} for f in c] for n, c in cells.items()})
    flip = [bf.ops.RandomHorizontalFlip(1)]
    with pytest.raises(Exception, match="kinds="):
        list(bf.Loader(Parquet(path), flip, batch_size=2))
    (batch,) = bf.Loader(Parquet(path), flip, batch_size=2, kinds={"drawing": "mask"})
    assert (batch["drawing"] == drawing[:, ::-1]).all()


def test_photos_are_upright_unless_the_stated_size_says_otherwise(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    files = [encode(noise(24, 32), exif=exif)] * 2
    assert Parquet(write(tmp_path / "a.parquet", table(files))).sizes.tolist() == [[32, 24]] * 2
    rows = {"image": files, "bbox": [[[1, 2, 3, 4]]] * 2, "height": [24, 32], "width": [32, 24]}
    source = Parquet(write(tmp_path / "b.parquet", rows), box_format="xyxy")
    assert source.sizes.tolist() == [[24, 32], [32, 24]]


def test_images_that_are_stored_as_paths(tmp_path):
    (tmp_path / "0.jpg").write_bytes(SMALL[0])
    cells = [(None, "0.jpg"), (SMALL[1], "1.jpg"), (None, "http://127.0.0.1:9/a.jpg")]
    rows = {"image": [{"bytes": data, "path": path} for data, path in cells]}
    source = Parquet(write(tmp_path / "a.parquet", rows))
    assert files_of(source, np.array([1, 0])) == SMALL[1::-1]
    with pytest.raises(bf.SampleError, match="only a link"):
        source[2]


CORNERS = np.array(
    [[1, 2, 9, 20], [20, 3, 31, 8], [22, 14, 30, 23], [0, 0, 30, 22], [18, 12, 32, 24]], float
)
SIDES = CORNERS[:, 2:] - CORNERS[:, :2]
STORED = {
    "xyxy": CORNERS,
    "xywh": np.hstack([CORNERS[:, :2], SIDES]),
    "cxcywh": np.hstack([CORNERS[:, :2] + SIDES / 2, SIDES]),
    "yxyx": CORNERS[:, [1, 0, 3, 2]],
}


@pytest.mark.parametrize("name", list(STORED))
@pytest.mark.parametrize("as_fractions", [False, True])
def test_the_format_of_boxes_is_found_or_asked_for(tmp_path, name, as_fractions):
    scale = [24, 32] * 2 if name == "yxyx" else [32, 24] * 2
    objects = {
        "bbox": (STORED[name] / (scale if as_fractions else 1)).tolist(),
        "category": [2] * 5,
    }
    noted = {"objects": {"feature": {"category": {"names": NAMES}}, "_type": "Sequence"}}
    rows = table(SMALL[:4], features=noted, objects=[objects] * 3 + [None]).drop(["label"])
    path, options = write(tmp_path / "a.parquet", rows), {}
    if as_fractions and name in ("xyxy", "yxyx"):
        with pytest.raises(bf.FormatError, match=r"could be xyxy or yxyx; pass box_format="):
            Parquet(path)
        options = {"box_format": name}
    source = Parquet(path, **options)
    np.testing.assert_allclose(source[0]["boxes"], CORNERS, atol=1e-4)
    assert source[0]["labels"].tolist() == [2] * 5 and source.classes == NAMES
    (batch,) = bf.Loader(source, [bf.ops.RandomHorizontalFlip(1)], batch_size=4)
    assert "objects" not in batch and (np.asarray(batch["boxes"][3]) < 0).all()
    np.testing.assert_allclose(batch["boxes"][0][0], [23, 2, 31, 20], atol=1e-4)


def test_boxes_that_fit_several_formats(tmp_path):
    one = {"bbox": [4, 4, 6, 8], "label": "dog", "iscrowd": 1}
    path = write(tmp_path / "a.parquet", {"image": SMALL[:2], "objects": [[one]] * 2})
    with pytest.raises(bf.FormatError, match="could be xyxy or xywh or cxcywh"):
        Parquet(path)
    write(path, {"image": SMALL[:2], "objects": [[one | {"area": 48}]] * 2})
    source = Parquet(path)
    assert source[0]["boxes"].tolist() == [[4, 4, 10, 12]] and source.classes == ["dog"]
    assert source[0]["crowd"].tolist() == [True]
    write(path, {"image": SMALL[:1], "bboxes": [CORNERS.tolist()], "labels": [[1]]})
    with pytest.raises(bf.SampleError, match="5 boxes, but 1 of 'labels'"):
        Parquet(path, box_format="xyxy")[0]


def test_corners_by_name_and_one_label_for_all_boxes(tmp_path):
    corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), CORNERS.T.tolist(), strict=True))
    listed = [dict(zip(corners, box, strict=True), name="dog") for box in CORNERS.tolist()]
    for column in ({"objects": [corners]}, {"objects": [listed]}):
        sample = Parquet(write(tmp_path / "a.parquet", {"image": SMALL[:1], **column}))[0]
        assert sample["boxes"].tolist() == CORNERS.tolist() and sample["labels"].tolist() == [0] * 5
    path = write(tmp_path / "a.parquet", table(SMALL[:1], [2], bbox=[CORNERS.tolist()]))
    (batch,) = bf.Loader(Parquet(path), batch_size=1)
    assert batch["label"].tolist() == [2] and list(batch["labels"][0]) == [2] * 5


def test_the_classes_of_boxes_go_before_that_of_the_image(tmp_path):
    rows = {"image": SMALL[:1], "label": [7], "bbox": [[[1, 2, 3, 4]] * 2], "category": [[2, 0]]}
    sample = bf.open(write(tmp_path / "a.parquet", rows), box_format="xywh")[0]
    assert (sample["label"], sample["labels"].tolist()) == (7, [2, 0])


def test_a_large_arrow_batch_is_read_column_by_column(tmp_path, bytes_read):
    rows = table([*LARGE, None], text=[f"t{n}" for n in range(25)])
    with pa.ipc.new_stream(path := tmp_path / "a.arrow", rows.schema) as file:
        file.write_table(rows)
    sample = (source := Parquet(path))[20]
    assert (sample["image"].data, sample["label"], sample["text"]) == (LARGE[20], 2, "t20")
    assert sum(bytes_read) < path.stat().st_size / 3
    with pytest.raises(bf.SampleError, match="is empty"):
        source[24]


def test_blocks_fetch_each_remote_row_group_once(tmp_path):
    write(tmp_path / "a.parquet", table(LARGE), row_group_size=8)
    with website(tmp_path) as site:
        source = Parquet(f"{site.url}/a.parquet")
        site.requests.clear()
        batches = list(bf.Loader(source, batch_size=4, sampler=bf.samplers.Blocks(2), keys=KEYS))
        assert len(site.requests) == 3
    images, labels, indices = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(indices) == list(range(24)) and (labels == indices % 3).all()
    assert (images[5] == pillow(LARGE[indices[5]])).all()


def test_cut_and_unlike_files_are_named(tmp_path):
    path = write(tmp_path / "a.parquet", table(SMALL))
    other = {"label": {"names": NAMES[::-1], "_type": "ClassLabel"}}
    write(tmp_path / "b.parquet", table(SMALL, features=other))
    with pytest.raises(bf.FormatError, match=r"b.parquet: its column 'label' has .* other classes"):
        Parquet(tmp_path / "*.parquet")
    for content, cause in [
        (path.read_bytes()[:5000], "no Parquet footer before its end at byte 5000"),
        (b"", "at byte 0"),
        (b"PAR1" + b"\xff" * 20 + b"\x10\0\0\0PAR1", "its footer is damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ]:
        path.write_bytes(content)
        with pytest.raises(bf.FormatError, match=f"a.parquet: .*{cause}"):
            bf.open(path)


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_a_damaged_page_costs_its_row_group(tmp_path, capsys, compression):
    options = {"compression": compression, "row_group_size": 8, "write_page_checksum": True}
    path = write(tmp_path / "a.parquet", table(LARGE), **options)
    data = bytearray(path.read_bytes())
    data[pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset + 3000] ^= 1
    path.write_bytes(data)
    source = Parquet(path)
    with pytest.raises(bf.SampleError, match=r"a.parquet#9 .*(byte \d+|row group 1) is damaged"):
        source[9]
    assert source.read_readable(np.arange(24), None, Executor()).indices.tolist() == [
        *range(8),
        *range(16, 24),
    ]
    assert "a.parquet#" in commands.text(capsys, "check", path, status=1)


def test_a_changed_file_is_never_mixed_with_its_old_self(tmp_path):
    files = [np.random.default_rng(seed).bytes(600_000) for seed in range(2)]
    path = write(tmp_path / "a.parquet", table(files))
    source = Parquet(path)
    assert files_of(source) == files
    write(path, table(files := [files[1][5:], files[0] + b"12345"]))
    with pytest.raises(bf.SampleError, match=r"a.parquet#0 .*changed"):
        source[0]
    assert files_of(Parquet(path)) == files


def test_remote_files_open_from_their_footers(tmp_path, bytes_read):
    for number in range(2):
        write(tmp_path / f"train-{number}.parquet", table(LARGE), row_group_size=6)
    with website(tmp_path) as site:
        url = site.url.replace("://", "://me:hunter2@") + "/train-{0..1}.parquet"
        source = bf.open(url)
        assert len(source) == 48 and source.classes == NAMES
        assert sum(bytes_read) <= 2 * 16384
        assert files_of(source, np.array([47, 3])) == [LARGE[23], LARGE[3]]
        assert "hunter2" not in repr(source) + source.key(0)


def test_a_repository_opens_through_fsspec(tmp_path):
    data = write(tmp_path / "a.parquet", table(SMALL)).read_bytes()
    memory = fsspec.filesystem("memory")
    memory.pipe({f"/owner/pets/data/{s}-00000-of-00001.parquet": data for s in ("train", "test")})
    try:
        assert files_of(bf.open("memory://owner/pets", split="test")) == SMALL
    finally:
        memory.rm("/owner", recursive=True)


def test_fractions_without_an_image_or_a_size_are_not_scaled_to_nothing(tmp_path):
    path = write(tmp_path / "a.parquet", {"bbox": [[[0.1, 0.2, 0.5, 0.5]]]})
    with pytest.raises(bf.SampleError, match="fractions, but it has no image or image size"):
        Parquet(path, box_format="xywh")[0]


def test_the_ground_truth_of_depth_is_no_mask(tmp_path):
    depth = noise(24, 32, 1, dtype=np.uint16)
    rows = {"image": SMALL[:1], "depth_gt": [encode(depth[..., 0], "PNG")]}
    source = Parquet(write(tmp_path / "a.parquet", rows))
    assert source.kinds == {"depth_gt": "target"}
    assert np.array_equal(source[0]["depth_gt"], depth)
