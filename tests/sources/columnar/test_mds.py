"""MosaicML's shards."""

import json
import pickle

import numpy as np
import pytest
from support.columnar import jpegs, write_mds
from support.images import noise
from support.web import website

import batchfeed as bf

FILES = jpegs(10)
ROWS = [{"x": f, "y": np.int64(n % 3).tobytes(), "note": b"n%d" % n} for n, f in enumerate(FILES)]
KINDS = {"x": "jpeg", "y": "int", "note": "str"}


@pytest.mark.parametrize("compression", [None, "zstd:7", "gz", "bz2", "snappy"])
def test_samples_come_as_written(tmp_path, compression):
    write_mds(tmp_path / "train", KINDS, ROWS, compression=compression)
    write_mds(tmp_path / "val", KINDS, ROWS[:2])
    source = pickle.loads(pickle.dumps(bf.open(tmp_path, split="train")))
    assert [(s["image"].data, s["label"], s["note"]) for s in source] == [
        (file, n % 3, f"n{n}") for n, file in enumerate(FILES)
    ]
    (batch,) = bf.Loader(source, batch_size=10, shuffle=True, keys=("image", "label", "index"))
    assert (batch[1] == batch[2] % 3).all() and batch[0].shape == (10, 24, 32, 3)


def test_further_encodings(tmp_path):
    grey, vector = noise(4, 5)[..., 0], np.float32([[1, 2, 3]])
    raw = np.uint32([5, 4, 1]).tobytes() + b"L" + grey.tobytes()
    cells = {
        "image": ("pil", raw),
        "views": ("list[pil]", np.uint32([0, 1, len(raw)]).tobytes() + raw),
        "vector": ("ndarray", bytes([34, 2 << 2, 1, 3]) + vector.tobytes()),
        "fixed": ("ndarray:float32:1,3", vector.tobytes()),
        "objects": ("json", json.dumps({"bbox": [[1, 1, 2, 2]], "category": [7]}).encode()),
        "pickled": ("pkl", pickle.dumps(vector)),
    }
    kinds, row = ({name: cell[part] for name, cell in cells.items()} for part in (0, 1))
    folder = write_mds(tmp_path, kinds, [row, row | {"pickled": pickle.dumps(print)}])
    source = bf.sources.MDS(folder, box_format="xywh")
    sample = source[0]
    assert sample["image"].shape == (4, 5, 3) and (sample["image"] == grey[..., None]).all()
    assert np.array_equal(sample["views"], [sample["image"]])
    assert all(sample[name].tolist() == [[1, 2, 3]] for name in ("vector", "fixed", "pickled"))
    assert (sample["boxes"].tolist(), sample["labels"].tolist()) == ([[1, 1, 3, 3]], [7])
    with pytest.raises(bf.SampleError, match=r"would run builtins\.print"):
        source[1]


def test_a_remote_set_opens_from_its_index(tmp_path):
    with website(write_mds(tmp_path, KINDS, ROWS)) as site:
        source = bf.sources.MDS(f"{site.url}/index.json")
        assert not [path for verb, path in site.requests if verb == "GET" and "shard" in path]
        assert len(source) == 10 and source[9]["image"].data == FILES[9]
        site.requests.clear()
        loader = bf.Loader(source, batch_size=2, sampler=bf.samplers.Blocks(1), keys=("note",))
        assert sorted(note for (notes,) in loader for note in notes) == [f"n{n}" for n in range(10)]
        assert len(site.requests) == 3


def test_damage_is_named(tmp_path):
    shard = write_mds(tmp_path, KINDS, ROWS) / "shard.00001.mds"
    data, source = shard.read_bytes(), bf.open(tmp_path)
    shard.write_bytes(b"\x09" + data[1:])
    with pytest.raises(bf.SampleError, match=r"00001.mds#0 .*changed"):
        source[4]
    with pytest.raises(bf.SampleError, match=r"00001.mds#1 .*offsets at byte 0"):
        bf.open(tmp_path)[5]
    shard.write_bytes(data[:100])
    with pytest.raises(bf.FormatError, match=r"00001.mds: it ends at byte 100"):
        bf.open(tmp_path)
    shard.unlink()
    with pytest.raises(bf.FormatError, match=r"00001.mds: this shard is missing"):
        bf.open(tmp_path)
    shard = write_mds(tmp_path / "packed", KINDS, ROWS, 10, "zstd") / "shard.00000.mds.zstd"
    shard.write_bytes(shard.read_bytes()[:-9] + bytes(9))
    with pytest.raises(bf.SampleError, match="sha1"):
        bf.open(shard.parent)[0]


def test_raw_masks_are_read_like_masks_in_files(tmp_path):
    mask = np.repeat(np.uint8([0, 255]), 12 * 32).reshape(24, 32)
    cell = np.uint32([32, 24, 1]).tobytes() + b"L" + mask.tobytes()
    write_mds(tmp_path, {"x": "jpeg", "mask": "pil"}, [{"x": FILES[0], "mask": cell}])
    for binary, wanted in ((None, mask // 255), (False, mask)):
        assert (bf.Loader(bf.open(tmp_path, binary=binary)).peek()["mask"][0] == wanted).all()
