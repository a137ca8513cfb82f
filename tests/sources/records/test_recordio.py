import hashlib
import os

import numpy as np
import pytest
from support.images import distance, encode, noise
from support.records import RECORDED, image_record, outcomes, plain, put, recorded, recordio_frame

import batchfeed as bf
from batchfeed.sources import RecordIO

FOLDER = RECORDED / "recordio"
RECORDS = recorded("recordio/recordio.json")
ARRAYS = np.load(FOLDER / "recordio.npz")
IMAGE = encode(noise(10, 20), "PNG")


def written(path, labels):
    return put(path, b"".join(recordio_frame(image_record(label, IMAGE)) for label in labels))


@pytest.mark.parametrize("with_index", [True, False])
def test_records_that_hold_the_magic_number(tmp_path, with_index):
    path = FOLDER / "magic.rec"
    source = RecordIO(
        path if with_index else put(tmp_path / "a.rec", path.read_bytes()), task="raw"
    )
    assert [sample["record"].hex() for sample in source] == [r["hex"] for r in RECORDS["magic"]]


def test_classification():
    source = bf.open(FOLDER / "classification.rec")
    for i, (sample, record) in enumerate(zip(source, RECORDS["classification"], strict=True)):
        assert hashlib.sha256(sample["image"].data).hexdigest() == record["body_sha256"]
        assert np.array_equal(sample["image"], ARRAYS[f"classification_{i}.image"])
        assert np.ravel(sample["label"]).tolist() == np.ravel(record["label"]).tolist()
        assert (sample["label"].dtype, sample["id"]) == (np.int64, record["id"])


def test_detection():
    for i, sample in enumerate(bf.open(FOLDER / "detection.rec")):
        wanted = ARRAYS[f"detection_{i}.label"]
        assert distance(sample["boxes"], wanted[:, :4]) < 1e-5
        assert sample["labels"].tolist() == wanted[:, 4].tolist()
        assert sample["difficult"].tolist() == wanted[:, 5:].any(axis=1).tolist()
    assert i == 3


def test_no_objects_padding_pixels_and_broken_labels(tmp_path):
    box = [3, 0.1, 0.2, 0.5, 1]
    labels = [[2, 5], [2, 5, *box, *[-1] * 5], [3, 5, 9, *box], [2, 5, 1, 0]]
    source = RecordIO(path := written(tmp_path / "a.rec", labels))
    empty, padded, longer, broken = outcomes(source)
    assert (empty["boxes"].shape, empty["labels"].shape) == ((0, 4), (0,))
    assert plain([padded["boxes"], longer["boxes"]]) == [[[2, 2, 10, 10]]] * 2
    assert "its 4 labels" in str(broken)
    assert distance(RecordIO(path, normalized=False)[1]["boxes"], [box[1:]]) < 1e-7
    assert RecordIO(path, task="classification")[0]["label"].tolist() == [2, 5]


def test_fractional_labels_stay_floats(tmp_path):
    source = RecordIO(written(tmp_path / "a.rec", [0.5, 2.0]))
    assert (source.labels.tolist(), source.labels.dtype) == ([0.5, 2], np.float32)


def test_the_index_chooses_and_orders_the_records(tmp_path):
    path = written(tmp_path / "a.rec", range(4))
    size = path.stat().st_size // 4
    assert RecordIO(path).labels.tolist() == [0, 1, 2, 3]
    put(tmp_path / "a.idx", f"\ufeff7\t{3 * size}\r\n\r\n2 {size}\r\n9\t12".encode())
    three, one, stray = outcomes(RecordIO(path))
    assert (three["label"], one["label"]) == (3, 1)
    assert "at byte 12 of a.rec: a.idx lists a record, but none starts here" in str(stray)
    for text, message in {
        "0\t0\n1\tx": "line 2",
        "0\t1 240": "line 1",
        "0\t0\n1\t8": "do not belong",
        "": "no record",
    }.items():
        put(tmp_path / "a.idx", text.encode())
        with pytest.raises(bf.FormatError, match=message):
            RecordIO(path)


def test_an_index_reveals_a_file_cut_between_records(tmp_path):
    path = put(tmp_path / "a.rec", (FOLDER / "detection.rec").read_bytes()[:2648])
    put(tmp_path / "a.idx", (FOLDER / "detection.idx").read_bytes())
    kinds = [type(item) for item in outcomes(RecordIO(path))]
    assert kinds == [dict, dict, bf.SampleError, bf.SampleError]


def test_headers_that_claim_too_much(tmp_path):
    records = [image_record(1, IMAGE), b"short", b"\xff\xff\xff\xff" + bytes(30)]
    path = put(tmp_path / "a.rec", b"".join(map(recordio_frame, records)))
    _, short, greedy = outcomes(RecordIO(path))
    assert "no image header" in str(short)
    assert "claims 4294967295 labels" in str(greedy)


def test_an_index_of_an_earlier_version_is_refused(tmp_path):
    size = written(tmp_path / "a.rec", [0]).stat().st_size
    idx = put(tmp_path / "a.idx", f"0\t0\n1\t{size}\n".encode())
    os.utime(idx, (1, 1))
    assert RecordIO(written(tmp_path / "a.rec", [5, 6])).labels.tolist() == [5, 6]
    with pytest.raises(bf.FormatError, match=r"a\.idx: it is older .* 2 of its 3 records; delete"):
        RecordIO(written(tmp_path / "a.rec", [5, 6, 7]))
    idx.touch()
    assert RecordIO(tmp_path / "a.rec").labels.tolist() == [5, 6]


def test_boxes_in_pixels_are_not_scaled(tmp_path):
    source = RecordIO(written(tmp_path / "a.rec", [[2, 5, 0, 1, 2, 15, 9]]))
    assert source[0]["boxes"].tolist() == [[1, 2, 15, 9]]


@pytest.mark.parametrize("label", [int, lambda person: [person, 1]])
def test_insightfaces_ranges_are_no_samples(tmp_path, label):
    records = [image_record(label(person), IMAGE, n) for n, person in enumerate([0, 0, 1], 1)]
    records += [image_record(pair, b"", n) for n, pair in {0: [4, 6], 4: [1, 3], 5: [3, 4]}.items()]
    path = put(tmp_path / "train.rec", b"".join(map(recordio_frame, records)))
    source = bf.open(path)
    assert ([sample["id"] for sample in source], source.labels.tolist()) == ([1, 2, 3], [0, 0, 1])
    assert len(RecordIO(path, task="raw")) == 6
