import json
import shutil

import numpy as np
import pytest
from support.images import encode, noise
from support.records import RECORDED, outcomes, plain, recorded, write_examples

import batchfeed as bf
from batchfeed.sources import TFDS
from batchfeed.sources.records.tfds_info import interleaved

DATA_DIR = RECORDED / "tfds"
FOLDER = DATA_DIR / "imagenet2012/5.1.0"
WANTED = recorded("tfds.json")


def copied(to):
    return shutil.copytree(FOLDER, to)


@pytest.mark.parametrize("split", ["train", "validation"])
def test_splits(split):
    source = TFDS("imagenet2012:5.*.*", split, DATA_DIR)
    for sample, record in zip(source, WANTED[split], strict=True):
        assert sample["key"] == f"{FOLDER}/{record['tfds_id'].replace('__', '#')}"
        assert (sample["label"], sample["file_name"]) == (record["label"], record["file_name"])
        assert list(np.shape(sample["image"])) == record["shape"]
    assert source.labels.tolist() == [record["label"] for record in WANTED[split]]
    assert source.sizes.tolist() == [record["shape"][:2] for record in WANTED[split]]
    assert (len(source.classes), source.classes[0]) == (1000, "n00000001")


@pytest.mark.parametrize(("split", "wanted"), WANTED["slices"].items(), ids=list(WANTED["slices"]))
def test_slices(split, wanted):
    if isinstance(wanted, dict):
        with pytest.raises(ValueError):
            TFDS(FOLDER, split)
        return
    source = TFDS(FOLDER, split)
    records = [WANTED[name][int(place)] for name, place in (item.split("/") for item in wanted)]
    keys = [f"{FOLDER}/{record['tfds_id'].replace('__', '#')}" for record in records]
    assert [source.key(index) for index in source.load_order()] == keys
    assert source.labels[source.load_order()].tolist() == [record["label"] for record in records]


def test_the_order_of_more_shards_than_are_open_at_once():
    many = WANTED["many_shards"]
    lengths, skipped = many["shard_lengths"], min(many["train[3%:]"])
    assert interleaved(lengths).tolist() == many["train"]
    assert (interleaved([lengths[0] - skipped, *lengths[1:]]) + skipped).tolist() == many[
        "train[3%:]"
    ]


def test_names_versions_and_configs(tmp_path, monkeypatch):
    for name in ("5.9.0", "5.10.0", "5.11.0.incomplete7", "6.0.0"):
        copied(tmp_path / "set" / name)
    copied(tmp_path / "other/big/1.0.0")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    found = {"set": "set/6.0.0", "set:5.*.*": "set/5.10.0", "set:5.9.0": "set/5.9.0"}
    for name, folder in (found | dict.fromkeys(("other", "other/big"), "other/big/1.0.0")).items():
        assert TFDS(name, "validation[:1]").folder == str(tmp_path / folder)
    with pytest.raises(FileNotFoundError, match=r"4\.\*\.\*.*5\.10\.0"):
        TFDS("set:4.*.*", "train")
    copied(tmp_path / "other/small/1.0.0")
    with pytest.raises(ValueError, match="configs big, small"):
        TFDS("other", "train")
    assert len(bf.open(tmp_path / "set")) == 70
    assert len(bf.open(tmp_path / "set/5.9.0", split="validation")) == 42


def test_a_shard_cut_between_records_keeps_the_others_in_place(tmp_path):
    folder = copied(tmp_path / "set")
    shard = folder / "imagenet2012-train.tfrecord-00000-of-00003"
    data = shard.read_bytes()
    shard.write_bytes(data[: 16 + int.from_bytes(data[:8], "little")])
    found = list(outcomes(TFDS(folder, "train[:25]")))
    assert all("has 1 records, but dataset_info.json says 23" in str(e) for e in found[1:23])
    assert found[23]["file_name"] == WANTED["train"][23]["file_name"]
    shard.write_bytes(data * 2)
    with pytest.raises(bf.FormatError, match="has 46 records"):
        TFDS(folder, "train")
    shard.unlink()
    with pytest.raises(FileNotFoundError, match="00000-of-00003"):
        TFDS(folder, "train")
    assert len(TFDS(folder, "train[50%:]")) == 35


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("dataset_info.json", "{", "column 2: bad JSON"),
        ("dataset_info.json", "[]", "does not describe"),
        ("dataset_info.json", '{"name": "a", "fileFormat": "array_record"}', "array_record"),
        ("features.json", "{}", "does not describe"),
        ("label.labels.txt", "one\n", "1 names for 1000 classes"),
    ],
)
def test_bad_metadata(tmp_path, name, text, message):
    (copied(tmp_path / "set") / name).write_text(text)
    with pytest.raises(bf.FormatError, match=message):
        len(TFDS(tmp_path / "set", "train").classes)


def node(kind, key, **content):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", key: content}


def test_nested_features(tmp_path):
    def group(**features):
        return node("FeaturesDict", "featuresDict", features=features)

    def picture(channels):
        return node("Image", "image", dtype="uint8", shape={"dimensions": ["-1", "-1", channels]})

    label = node("ClassLabel", "classLabel", numClasses="2")
    flag = node("Tensor", "tensor", dtype="bool", encoding="none", shape={})
    objects = group(bbox=node("BBoxFeature", "tensor"), label=label, is_difficult=flag, pose=label)
    features = group(
        image=picture("1"),
        segmentation_mask=picture("1"),
        objects=node("Sequence", "sequence", feature=objects, length="-1"),
        labels=node("Sequence", "sequence", feature=label),
        code=node("Tensor", "tensor", dtype="int16", encoding="bytes", shape={"dimensions": ["2"]}),
    )
    png = encode(noise(10, 20, 1)[..., 0], "PNG")
    record = {"image": png, "segmentation_mask": png, "labels": [0, 1], "code": b"\1\0\2\0"}
    stored = {"bbox": [0.25, 0.5, 0.75, 1.0], "label": 1, "is_difficult": 1, "pose": 0}
    record |= {f"objects/{name}": value for name, value in stored.items()}
    write_examples(tmp_path / "v-train.tfrecord-00000-of-00001", [record])
    (tmp_path / "features.json").write_text(json.dumps(features))
    info = {"name": "v", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    (tmp_path / "objects-label.labels.txt").write_bytes(b"cat\r\ndog\r\n")
    source = bf.open(tmp_path)
    assert source.classes == ["cat", "dog"]
    assert plain(source[0]) == {
        "image": bf.Encoded(png, "gray"),
        "mask": bf.Encoded(png, "index"),
        "boxes": [[10, 2.5, 20, 7.5]],
        "labels": [1],
        "difficult": [True],
        "object.pose": [0],
        "tfds/labels": [0, 1],
        "code": [1, 2],
        "key": source.key(0),
    }
    assert np.shape(bf.open(tmp_path, mode="rgb")[0]["image"]) == (10, 20, 3)


def test_a_key_with_a_slash_has_its_class_names(tmp_path):
    keys = {"image/class/label": node("ClassLabel", "classLabel", numClasses="3")}
    features = node("FeaturesDict", "featuresDict", features=keys)
    info = {"name": "v", "splits": [{"name": "validation", "shardLengths": ["1"]}]}
    (tmp_path / "features.json").write_text(json.dumps(features))
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    (tmp_path / "image.class.label.labels.txt").write_text("none\ncat\ndog\n")
    write_examples(tmp_path / "v-validation.tfrecord-00000-of-00001", [{"image/class/label": 2}])
    source = bf.open(tmp_path, split="val")
    assert (source.classes, source.labels.tolist()) == (["none", "cat", "dog"], [2])
    source = TFDS(tmp_path, "val[:1]", label_offset=-1)
    assert source.classes[source[0]["label"]] == "dog"
