"""Images with their captions in text files."""

import pickle
import shutil

import pytest
from support.images import encode, noise

import batchfeed as bf

CAPTIONS = ["a dog on a café table", "1girl, solo, outdoors", "two cats"]


def make(folder, ending=".txt", texts=CAPTIONS, encoding="utf-8"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(texts):
        (folder / f"{number}.jpg").write_bytes(encode(noise(8, 8)))
        (folder / f"{number}{ending}").write_bytes(f"{text}\r\n".encode(encoding))


@pytest.mark.parametrize(
    ("ending", "encoding"), [(".txt", "utf-8"), (".caption", "utf-8-sig"), (".TXT", "utf-16")]
)
def test_captions_beside_images(tmp_path, ending, encoding):
    make(tmp_path / "set", ending, encoding=encoding)
    for path in (tmp_path / "set", shutil.make_archive(tmp_path / "a", "zip", tmp_path / "set")):
        source = pickle.loads(pickle.dumps(bf.open(path)))
        (batch,) = bf.Loader(source, batch_size=3)
        assert batch["caption"] == CAPTIONS and batch["image"].shape == (3, 8, 8, 3)
        assert "label" not in batch


def test_classes_and_splits(tmp_path):
    for folder in ("train/cat", "train/dog", "val/dog", "val/fox"):
        make(tmp_path / folder)
    source = bf.open(tmp_path, split="val")
    assert [(s["label"], s["caption"]) for s in source] == [
        (n, c) for n in (1, 2) for c in CAPTIONS
    ]


def test_what_img2dataset_writes(tmp_path):
    for shard in ("00000", "00001"):
        make(tmp_path / shard, ".json", ['{"url": "a", "status": "success"}'] * 3)
        make(tmp_path / shard)
        (tmp_path / f"{shard}_stats.json").write_text('{"count": 3}')
    source = bf.open(tmp_path)
    assert [sample["caption"] for sample in source] == CAPTIONS * 2 and "label" not in source[0]
    assert bf.open(tmp_path, classes=["00001", "00000"]).labels.tolist() == [1, 1, 1, 0, 0, 0]


def test_a_missing_caption_is_a_bad_sample(tmp_path):
    make(tmp_path)
    (tmp_path / "1.txt").unlink()
    with pytest.raises(bf.SampleError, match=r"1\.txt"):
        bf.open(tmp_path)[1]


def test_other_annotations_are_no_captions(tmp_path):
    make(tmp_path / "boxes", texts=["Pedestrian 0.00 0 -0.20 712.40 143.00 810.73 307.92"] * 3)
    make(tmp_path / "more")
    make(tmp_path / "more", ".json", ['{"points": [1, 2]}'] * 3)
    make(tmp_path / "markup", texts=["<object><name>dog</name></object>"] * 3)
    for folder in ("boxes", "more", "markup"):
        with pytest.raises(bf.FormatError, match=folder):
            bf.open(tmp_path / folder)


def test_captions_do_not_hide_splits(tmp_path):
    for folder in ("cat/train", "cat/test", "dog/train", "dog/test"):
        make(tmp_path / "inner" / folder)
    assert {"/train/" in sample["key"] for sample in bf.open(tmp_path / "inner")} == {True}
    make(tmp_path / "listed")
    (tmp_path / "listed/test.txt").write_text("0.jpg\n1.jpg\n")
    with pytest.raises(bf.FormatError, match=r"read: \S+/test\.txt\. To"):
        bf.open(tmp_path / "listed")
