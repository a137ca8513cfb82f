"""Framing, known layouts and hand-written schemas."""

import gzip
import hashlib
import zlib

import numpy as np
import pytest
from support.images import distance, encode, noise, pillow, scenery
from support.records import (
    RECORDED,
    example,
    framed,
    outcomes,
    plain,
    put,
    recorded,
    write_examples,
)
from support.streams import frozen

import batchfeed as bf
from batchfeed.sources import Feature, TFRecord

PAYLOADS = [bytes.fromhex(record["payload"]) for record in recorded("framing.json")["records"]]
CORNERS = [f"image/object/bbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]


def sha(data):
    return hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize(
    ("name", "times"),
    [
        *((name, 1) for name in ("plain", "gzip", "zlib")),
        *((name, 2) for name in ("gzip_two_members", "zlib_two_streams")),
        *((f"empty_{name}", 0) for name in ("plain", "gzip", "zlib")),
    ],
)
def test_tensorflows_files(name, times):
    source = TFRecord(RECORDED / f"framing/{name}.tfrecord", "raw")
    assert list(source) == [{"record": payload} for payload in PAYLOADS * times]
    assert source.damage == []


def test_a_plain_file_may_start_like_a_compressed_one(tmp_path):
    for length in (0x9C78, 0x088B1F):
        assert TFRecord(put(tmp_path / "a", framed([bytes(length)])), "raw")[0] == {
            "record": bytes(length)
        }


def test_mixed_compression_and_keys(tmp_path):
    for name, compress in {"a": gzip.compress, "b": bytes, "c": zlib.compress}.items():
        put(tmp_path / name, compress(framed([name.encode()] * 2)))
    put(tmp_path / "ab", b"")
    batch = bf.Loader(TFRecord(tmp_path / "*", "raw"), batch_size=9, keys=("record", "key")).peek()
    assert batch == (
        [b"a", b"a", b"b", b"b", b"c", b"c"],
        [f"{tmp_path / name}#{number}" for name in "abc" for number in (0, 1)],
    )


def boxes_of(record):
    scale = [record["image/width"][0], record["image/height"][0]] * 2
    return np.array([record[corner] for corner in CORNERS]).T.reshape(-1, 4) * scale


def test_imagenet():
    records = [record for shard in recorded("imagenet.json").values() for record in shard]
    source = TFRecord(f"{RECORDED}/imagenet/train@4,{RECORDED}/imagenet/validation-*")
    decoded, compared = np.load(RECORDED / "imagenet.npz"), 0
    for sample, record in zip(source, records, strict=True):
        assert [sha(sample["image"].data)] == record["image/encoded"]
        assert [sample["label"]] == record["image/class/label"]
        assert [sample["text"], sample["filename"]] == record["image/class/text"] + record[
            "image/filename"
        ]
        assert sample["labels"].tolist() == record["image/object/bbox/label"]
        assert sample["boxes"].dtype == np.float32
        assert distance(sample["boxes"], boxes_of(record)) < 1e-4
        if (name := sample["filename"] + ".accurate") in decoded:
            compared += np.array_equal(sample["image"], decoded[name])
    assert compared == len(decoded) > 0
    assert source.labels.tolist() == [record["image/class/label"][0] for record in records]
    assert source.sizes.tolist() == [r["image/height"] + r["image/width"] for r in records]
    assert source.features["image/class/label"] == "int64"
    assert not hasattr(source, "classes")

    shifted = TFRecord(source.files, label_offset=-1)
    assert shifted.labels.tolist() == (source.labels - 1).tolist()
    assert shifted[1]["labels"].tolist() == [999]


def test_object_detection():
    source = bf.open(RECORDED / "detection.tfrecord")
    records = recorded("detection.json")["records"]
    batch = bf.Loader(source, bf.ops.Resize((100, 200)), batch_size=len(records)).peek()
    for row, record in enumerate(records):
        boxes, count = boxes_of(record), len(record[CORNERS[0]])
        assert distance(source[row]["boxes"], boxes) < 1e-4
        fractions = np.array([record[corner] for corner in CORNERS]).T.reshape(-1, 4)
        assert distance(batch["boxes"][row, :count], fractions * [200, 100, 200, 100]) < 1e-3
        assert batch["labels"][row, :count].tolist() == record["image/object/class/label"]
        assert batch["crowd"][row, :count].tolist() == record["image/object/is_crowd"]
        assert batch["difficult"][row, :count].tolist() == record["image/object/difficult"]
        assert list(batch["object.text"][row]) == record["image/object/class/text"]
    alone = bf.Loader(source, keys=("boxes",), workers=0).peek()[0]
    assert distance(alone[0], boxes_of(records[0])) < 1e-4


def test_masks_and_sizes_that_the_record_misstates(tmp_path):
    classes, instances = noise(8, 12, 1)[..., 0] % 21, noise(8, 12, 2, 1).transpose(2, 0, 1) % 2
    record = {
        "image/encoded": encode(scenery(8, 12), "BMP"),
        "image/height": 99,
        "image/width": 99,
        "image/segmentation/class/encoded": encode(classes, "PNG"),
        "image/object/mask": [encode(mask, "PNG") for mask in instances],
        "image/object/difficult": [],
        **dict(zip(CORNERS, ([0.0, 0.5], [0.0, 0.25], [1.0, 1.0], [0.5, 1.0]), strict=True)),
    }
    source = TFRecord(write_examples(tmp_path / "a", [record]))
    batch = bf.Loader(source, bf.ops.RandomHorizontalFlip(1)).peek()
    assert set(batch) == {"image", "mask", "boxes", "masks", "key", "transform", "original_size"}
    assert batch["boxes"].tolist() == [[[0, 0, 12, 4], [0, 2, 6, 8]]]
    assert np.array_equal(batch["mask"][0], classes[:, ::-1])
    assert np.array_equal(batch["masks"][0], instances[:, :, ::-1])


def test_mnist():
    wanted = np.load(RECORDED / "mnist.npz")
    source = bf.open(RECORDED / "mnist.tfrecord")
    batch = bf.Loader(source, bf.recipes.digits(0.5, 1), batch_size=99).peek()
    assert distance(batch["image"], wanted["scaled"].reshape(-1, 1, 28, 28)) < 1e-6
    assert batch["label"].tolist() == wanted["labels"].tolist()
    assert source.sizes.tolist() == [[28, 28]] * len(source)


@pytest.mark.parametrize("shape", [(28, 28, 1), (32, 32, 3)])
def test_bare_pixels_without_a_size_are_taken_as_square(tmp_path, shape):
    pixels = noise(*shape)
    source = TFRecord(write_examples(tmp_path / "a", [{"image": pixels.tobytes(), "label": 3}]))
    assert np.array_equal(source[0]["image"], pixels)


@pytest.mark.parametrize(
    "pixels",
    [
        scenery(32, 32).transpose(2, 0, 1),
        scenery(28, 28)[..., 0] / np.float32(255),
        scenery(32, 32) / np.float32(255),
        scenery(90, 160),
    ],
    ids=["planes", "floats", "colour floats", "wide"],
)
def test_other_bytes_that_would_fill_a_square_need_a_schema(tmp_path, pixels):
    with pytest.raises(bf.FormatError, match="schema="):
        TFRecord(write_examples(tmp_path / "a", [{"image": pixels.tobytes(), "label": 3}]))


@pytest.mark.parametrize("number", [int, float])
def test_corners_in_pixels_are_not_scaled(tmp_path, number):
    corners = dict(zip(CORNERS, map(number, (1, 2, 9, 7)), strict=True))
    path = write_examples(tmp_path / "a", [{"image/encoded": encode(noise(8, 12)), **corners}])
    assert TFRecord(path)[0]["boxes"].tolist() == [[1, 2, 9, 7]]


def test_image_raw_of_any_size_or_holding_a_file(tmp_path):
    images = [noise(3, 5), noise(4, 2)]
    sides = [dict(zip(("height", "width", "depth"), i.shape, strict=True)) for i in images]
    for number, store in enumerate([np.ndarray.tobytes, lambda pixels: encode(pixels, "PNG")]):
        records = [{"image_raw": store(i), **own} for i, own in zip(images, sides, strict=True)]
        source = TFRecord(write_examples(tmp_path / str(number), records))
        batch = bf.Loader(source, batch_size=2, collate={"image": bf.collate.Append()}).peek()
        assert frozen(batch["image"]) == frozen(images)


def test_an_unknown_layout_lists_its_features(tmp_path):
    path = write_examples(tmp_path / "a", [{"mass": 1.5, "image_raw": bytes(7), "kind": 2}])
    with pytest.raises(
        bf.FormatError, match=r"image_raw \(bytes\), kind \(int64\), mass \(float\)"
    ):
        TFRecord(path)
    assert plain(TFRecord(path, columns=["kind"])[0]) == {"kind": [2]}
    with pytest.raises(bf.FormatError, match="no readable Example"):
        TFRecord(put(tmp_path / "b", framed([b"\xff"])))


def test_columns():
    source = TFRecord(RECORDED / "imagenet/train@4", columns=["label", "image/format"])
    assert source[0] == {"label": 1, "image/format": [b"JPEG"]}
    source = TFRecord(RECORDED / "mnist.tfrecord", "example", ["width"])
    assert plain(source[0]) == {"width": [28]}
    with pytest.raises(ValueError, match=r"\['lable'\].*label \(int64\)"):
        TFRecord(RECORDED / "mnist.tfrecord", columns=["lable"])


def test_sequence_examples():
    wanted = recorded("sequence.json")
    path = RECORDED / "sequence.tfrecord"
    schema = {"id": Feature("id", str), "label": "label", "audio": Feature("audio", shape=(-1, 3))}
    mapped, stored = TFRecord(path, schema | {"video": "frames"}), TFRecord(path, "example")
    for sample, verbatim, record in zip(mapped, stored, wanted["records"], strict=True):
        assert [plain(sample[name]) for name in schema] == [record[name] for name in schema]
        assert plain(verbatim["tokens"]) == record["tokens"]
        assert [sha(frame) for (frame,) in verbatim["frames"]] == record["frames_sha256"]
        assert frozen(list(sample["video"])) == frozen([pillow(f) for (f,) in verbatim["frames"]])
    loader = bf.Loader(TFRecord(path, schema), batch_size=9, collate={"audio": bf.collate.Pad()})
    assert loader.peek()["audio"].tolist() == wanted["batched"]["audio"]
    assert stored.features["frames"] == "sequence of bytes"


def test_a_schema_by_hand(tmp_path):
    images = [noise(6, 4, 1, seed, np.float16) for seed in range(3)]
    records = [
        {"raw": image.tobytes(), "bbox": [1.0, 2.0, 3.0, 5.0] * i, "slc": 40 + i, "tag": b"a\0"}
        for i, image in enumerate(images)
    ]
    records[1] |= {"weight": 0.25, "class": 4}
    schema = {
        "image": Feature("raw", dtype="float16", shape=(6, 4, 1)),
        "boxes": Feature("bbox", format="xyxy"),
        "slice": "slc",
        "tag": "tag",
        "label": Feature("class", default=-1),
        "weight": Feature("weight", default=1.0),
        "note": Feature("never", default="none"),
        "pair": Feature("unseen", "int32", (2,), default=[7, 8]),
    }
    source = TFRecord(write_examples(tmp_path / "a", records), schema, label_offset=-1)
    batch = bf.Loader(source, batch_size=3).peek()
    assert frozen(batch.pop("image")) == frozen(np.stack(images))
    box, padding = [1, 2, 3, 5], [-1] * 4
    assert plain(batch) == {
        "boxes": [[padding, padding], [box, padding], [box, box]],
        "slice": [40, 41, 42],
        "tag": [b"a\0"] * 3,
        "label": [-1, 3, -1],
        "weight": [1, 0.25, 1],
        "note": ["none"] * 3,
        "pair": [[7, 8]] * 3,
        "key": [f"{tmp_path}/a#{i}" for i in range(3)],
    }


@pytest.mark.parametrize("dtype", ["bool", "int8", "<u2", ">i4", "uint64", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(2, 3), (-1, 3), (2, -1), ("rows", 3), "shape"])
def test_raw_tensors(tmp_path, dtype, shape):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    path = write_examples(tmp_path / "a", [{"x": array.tobytes(), "rows": 2, "shape": [2, 3]}])
    found = TFRecord(path, {"x": Feature("x", dtype, shape)})[0]["x"]
    assert frozen(found) == frozen(array.astype(array.dtype.newbyteorder("=")))


@pytest.mark.parametrize(
    ("format", "stored"),
    [("yxyx", [2, 1, 8, 5]), ("xywh", [1, 2, 4, 6]), ("cxcywh", [3, 5, 4, 6])],
)
def test_box_formats(tmp_path, format, stored):
    path = write_examples(tmp_path / "a", [{"b": stored}])
    assert TFRecord(path, {"boxes": Feature("b", format=format)})[0]["boxes"].tolist() == [
        [1, 2, 5, 8]
    ]


@pytest.mark.parametrize(
    ("field", "feature", "good", "bad", "message"),
    [
        ("x", Feature("x", "uint16", (2,)), bytes(4), bytes(6), r"3 values.*shape \(2,\)"),
        ("x", Feature("x", "uint16", (2,)), bytes(4), bytes(5), "5 bytes"),
        ("x", Feature("x", "uint8"), 255, 256, "256 does not fit uint8"),
        ("x", Feature("x"), 1, 1.0, "does not hold int64"),
        ("x", Feature("x"), 1, [], "lacks the feature 'x'"),
        ("x", Feature("x", shape=()), b"a", [b"a", b"b"], "2 values, not 1"),
        ("x", Feature("x", shape=("x", "x", "x")), 1, 2**62, "do not make the shape"),
        ("boxes", Feature("x"), [0.0] * 4, [0.0] * 5, "5 values"),
        ("boxes", Feature("x"), [0.0] * 4, [float("nan")] * 4, "the box"),
    ],
)
def test_records_that_do_not_fit_their_schema(tmp_path, field, feature, good, bad, message):
    path = write_examples(tmp_path / "a", [{"x": good}, {"x": good}, {"x": bad}])
    offset = 2 * (16 + len(example({"x": good})))
    with pytest.raises(bf.SampleError, match=f"a#2.*at byte {offset} of a: .*{message}"):
        bf.Loader(TFRecord(path, {field: feature}), batch_size=3).peek()


def test_boxes_and_labels_must_pair_up(tmp_path):
    record = {"image/encoded": encode(noise(4, 4)), **dict.fromkeys(CORNERS, 0.5)}
    records = [record | {"image/object/class/label": [1, 2]}, record | {CORNERS[2]: []}]
    first, second = outcomes(TFRecord(write_examples(tmp_path / "a", records)))
    assert "1 boxes, but 2 of 'labels'" in str(first)
    assert "1 boxes, but 0 of 'image/object/bbox/xmax'" in str(second)


def test_a_feature_that_sampling_missed_is_not_dropped_in_silence(tmp_path):
    plain_record = framed([example({"a": 1})])
    path = put(
        tmp_path / "a", plain_record * 70 + framed([example({"b": 1})]) + plain_record * 9999
    )
    with pytest.raises(bf.SampleError, match=r"a#70.*feature 'b'"):
        list(bf.Loader(TFRecord(path, "example"), batch_size=100))
    batch = bf.Loader(TFRecord(path, {"b": Feature("b", default=0)}), batch_size=100).peek()
    assert np.flatnonzero(batch["b"]).tolist() == [70]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"schema": "features"}, ValueError),
        ({"schema": {"x": 3}}, TypeError),
        ({"schema": {"x": "absent"}}, ValueError),
        ({"schema": {"x": Feature("label", str)}}, ValueError),
        ({"schema": {"x": Feature("label", format="xyxy")}}, ValueError),
        ({"schema": {"image": Feature("image_raw", "uint8")}}, ValueError),
        ({"columns": "label"}, TypeError),
        ({"label_offset": 0.5}, TypeError),
        ({"mode": "bgr"}, ValueError),
    ],
)
def test_wrong_arguments(options, error):
    with pytest.raises(error):
        TFRecord(RECORDED / "mnist.tfrecord", **options)


def test_two_fields_of_one_feature_do_not_share_memory(tmp_path):
    path = write_examples(tmp_path / "a", [{"raw": b"abcd", "n": 3}] * 2)
    raw = Feature("raw", "uint8", (4,))
    schema = {"x": raw, "y": raw, "i": "n", "j": "n"}
    batch = bf.Loader(TFRecord(path, schema), batch_size=2).peek()
    batch["x"] += 1
    batch["i"] += 1
    assert (batch["y"].tobytes(), batch["j"].tolist()) == (b"abcdabcd", [3, 3])
