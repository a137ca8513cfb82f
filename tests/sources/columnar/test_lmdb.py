"""Databases written by the lmdb package, with Datums written by protobuf."""

import pickle

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from support.columnar import jpegs, write_lmdb
from support.images import noise
from support.web import website

import batchfeed as bf

FILES = [*jpegs(3), *jpegs(3, 96, 128)]  # some lie in their leaf, and some on pages of their own


def datum(**values):
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto")
    fields = file.message_type.add(name="Datum").field
    types = {
        "channels": 5,
        "height": 5,
        "width": 5,
        "data": 12,
        "label": 5,
        "floats": 2,
        "encoded": 8,
    }
    for number, (name, kind) in enumerate(types.items(), 1):
        fields.add(name=name, number=number, type=kind, label=3 if name == "floats" else 1)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Datum"))
    return message(**values).SerializeToString()


def test_encoded_datums_and_their_splits(tmp_path):
    entries = {
        f"{n:08}_a.jpg": datum(data=f, label=n - 1, encoded=True) for n, f in enumerate(FILES)
    }
    write_lmdb(tmp_path / "ilsvrc12_train_lmdb", entries)
    write_lmdb(tmp_path / "ilsvrc12_val_lmdb", dict(list(entries.items())[:2]))
    source = bf.open(tmp_path)
    assert [sample["image"].data for sample in source] == FILES
    assert source.labels.tolist() == [-1, 0, 1, 2, 3, 4]
    assert source.key(2).endswith("train_lmdb/data.mdb#00000002_a.jpg")
    assert len(bf.open(tmp_path, split="val")) == 2


def test_raw_datums_come_as_rgb(tmp_path):
    pixels, shape = noise(5, 7), {"channels": 3, "height": 5, "width": 7}
    value = datum(data=pixels[..., ::-1].transpose(2, 0, 1).tobytes(), label=300, **shape)
    sample = bf.open(write_lmdb(tmp_path / "a", {"00000000_a.jpg": value}))[0]
    assert (sample["image"] == pixels).all() and sample["label"] == 300
    floats = datum(floats=np.arange(105) / 4, **shape)
    path = write_lmdb(tmp_path / "b.lmdb", {"a": value, "b": floats, "c": value[:-9]}, subdir=False)
    with pytest.raises(bf.FormatError, match="pass channels='bgr'"):
        bf.open(path)
    source = bf.open(path, channels="rgb")
    assert (source[0]["image"] == pixels[..., ::-1]).all()
    assert source[1]["image"][0, 1].tolist() == [0.25, 9, 17.75]
    with pytest.raises(bf.SampleError, match=r"b.lmdb#c .*no Datum"):
        source[2]


def test_lsun_has_a_class_for_each_database(tmp_path):
    for name in ("tower_train", "bedroom_train", "bridge_train", "tower_val", "bedroom_val"):
        write_lmdb(tmp_path / f"{name}_lmdb", {f"{n:040x}": f for n, f in enumerate(FILES[:2])})
    source = bf.open(tmp_path, split="val")
    assert source.classes == ["bedroom", "bridge", "tower"] and source.labels.tolist() == [
        0,
        0,
        2,
        2,
    ]
    assert list(bf.open(tmp_path / "tower_val_lmdb")[1]) == ["image", "key"]


def test_a_deep_tree_of_words_on_any_store(tmp_path):
    entries = {"num-samples": b"1500"}
    for n in range(1500):
        entries |= {f"image-{n + 1:09}": FILES[n % 4], f"label-{n + 1:09}": f"wörd{n}".encode()}
    with website(write_lmdb(tmp_path / "a", entries)) as site:
        for source in (bf.open(tmp_path / "a"), bf.sources.LMDB(f"{site.url}/data.mdb")):
            assert len(source) == 1500
            for n in (0, 1, 703, 1499):
                assert (source[n]["image"].data, source[n]["text"]) == (FILES[n % 4], f"wörd{n}")
    few = {"num-samples": b"2", "image-000000001": FILES[0], "label-000000001": b"a"}
    with pytest.raises(bf.FormatError, match="num-samples is 2, but it has 1 images"):
        bf.open(write_lmdb(tmp_path / "b", few))


def test_pickles_and_damage_are_refused(tmp_path):
    with pytest.raises(bf.FormatError, match="its values are pickles"):
        bf.open(write_lmdb(tmp_path / "a", {"0": pickle.dumps((FILES[0], 1))}))
    path = write_lmdb(tmp_path / "b", dict(zip("abcdef", FILES, strict=True))) / "data.mdb"
    data, source = path.read_bytes(), bf.open(path)
    for content in (data[:50], data[:20_000], data[:8192] + bytes(len(data) - 8192)):
        path.write_bytes(content)
        with pytest.raises(bf.FormatError, match=r"data.mdb, byte \d+: .*(cut short|damaged)"):
            bf.open(path.parent)
    with pytest.raises(bf.SampleError, match="changed"):
        source[0]


def test_notes_on_the_set_are_not_samples(tmp_path):
    notes = {"__keys__": pickle.dumps([]), "__len__": pickle.dumps(2), "length": b"2"}
    source = bf.open(write_lmdb(tmp_path / "a", notes | {"a": FILES[0], "lengthy": FILES[1]}))
    assert [sample["image"].data for sample in source] == FILES[:2]
    uncounted = {"image-000000001": FILES[0], "label-000000001": b"a"}
    assert [sample["text"] for sample in bf.open(write_lmdb(tmp_path / "b", uncounted))] == ["a"]
