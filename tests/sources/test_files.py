import os
import pickle
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from support.images import encode, noise, pillow

import batchfeed as bf
from batchfeed.sources import ImageFolder, Images

PNG = encode(noise(3, 4), "PNG")


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(PNG)
    return root


def names(source, root):
    return [os.path.relpath(sample["key"], root) for sample in source]


def test_samples(photos):
    source = ImageFolder(photos)
    assert (len(source), source.classes) == (21, ["ant", "bee", "cat"])
    assert source.labels.tolist() == [0] * 7 + [1] * 7 + [2] * 7
    sample = source[-1]
    assert (sample["key"], sample["label"]) == (str(photos / "cat/020.jpg"), 2)
    assert sample["image"] == bf.Encoded((photos / "cat/020.jpg").read_bytes())
    assert np.array_equal(sample["image"], pillow(sample["key"]))
    assert pickle.loads(pickle.dumps(source))[20] == sample
    with pytest.raises(IndexError):
        source[21]


def test_real_photos(data):
    source = bf.open(data / "imagenet")
    assert type(source) is ImageFolder and source.labels.tolist() == list(range(200))
    assert source.sizes.tolist() == [
        list(Image.open(sample["key"]).size[::-1]) for sample in source
    ]


def test_order_and_what_is_left_out(tmp_path):
    kept = ["B/z.PNG", "a/10.jpg", "a/9.jpeg", "a/z.bmp", "a/deep/1.webp", "é [1]/ü #.png"]
    hidden = [
        ".ipynb_checkpoints/x.png",
        "a/._9.jpeg",
        "a/.git/x.png",
        ".DS_Store",
        "__MACOSX/a/9.jpeg",
    ]
    source = ImageFolder(tree(tmp_path, *hidden, *kept[::-1], "a/notes.txt", "empty/Thumbs.db"))
    assert names(source, tmp_path) == kept
    assert source.classes == ["B", "a", "empty", "é [1]"]
    assert bf.Loader(source, batch_size=6).peek()["label"].tolist() == [0, 1, 1, 1, 1, 3]
    assert names(Images(tmp_path / "é [1]"), tmp_path) == kept[-1:]


def test_names_that_are_not_text(tmp_path):
    name = os.fsdecode(b"a/\xff\xfe\n.png")
    try:
        tree(tmp_path, name)
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    assert bf.Loader(ImageFolder(tmp_path)).peek()["key"] == [str(tmp_path / name)]


def test_links_are_followed_but_not_in_circles(tmp_path):
    tree(tmp_path, "real/x.png", "set/a/y.png")
    (tmp_path / "set/b").symlink_to(tmp_path / "real")
    (tmp_path / "set/a/again").symlink_to(tmp_path / "set/a")
    assert names(ImageFolder(tmp_path / "set"), tmp_path) == ["set/a/y.png", "set/b/x.png"]


def test_classes_set_the_labels(photos):
    source = ImageFolder(photos, classes=["dog", "cat", "ant"])
    assert source.labels.tolist() == [2] * 7 + [1] * 7
    with pytest.raises(ValueError, match="'ant' more than once"):
        ImageFolder(photos, classes=["ant", "ant"])


def test_a_named_class_finds_its_folder_in_another_case_or_spelling(tmp_path):
    tree(tmp_path, "A/1.png", "Cat/1.png", "a/1.png", "cafe\u0301/1.png")
    source = ImageFolder(tmp_path, classes=["caf\xe9", "a", "cat"])
    assert source.labels.tolist() == [2, 1, 0]


def test_images_outside_class_folders_are_reported(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"bf\.sources\.Images"):
        ImageFolder(tree(tmp_path, "loose.png"))
    with pytest.warns(bf.LoaderWarning, match="1 files lie directly in"):
        ImageFolder(tree(tmp_path, "a/x.png"))
    with pytest.raises(bf.FormatError, match=r"in no class folder.*glob"):
        bf.open(tree(tmp_path, "1.png", "2.png", "3.png", *(f"a/{n}.png" for n in range(9))))
    with pytest.warns(bf.LoaderWarning, match="4 files lie directly in"):
        assert len(ImageFolder(tmp_path, classes=["a"])) == 10


def test_a_split_has_the_labels_of_the_training_split(tmp_path):
    tree(tmp_path, "Train/b/1.png", "Train/c/1.png", "Train/d/1.png", "test/unknown/1.png")
    tree(tmp_path, "eval/a/1.png", "eval/d/1.png")
    for source in (ImageFolder(tmp_path / "eval"), bf.open(tmp_path, split="val")):
        assert (source.classes, source.labels.tolist()) == (["b", "c", "d", "a"], [3, 2])
    assert ImageFolder(tmp_path / "Train").labels.tolist() == [0, 1, 2]
    with pytest.raises(bf.FormatError, match="splits Train, eval, test, not classes"):
        ImageFolder(tmp_path)


def test_a_train_among_vehicles_is_a_class(tmp_path):
    assert bf.open(tree(tmp_path, "bus/1.png", "train/1.png")).classes == ["bus", "train"]


def test_pictures_that_cannot_be_decoded_are_not_passed_over(tmp_path):
    assert len(ImageFolder(tree(tmp_path, "a/1.jpg", "a/1.CR2", "a/1.HEIC"))) == 1
    with pytest.raises(bf.FormatError, match=r"2\.CR2: batchfeed cannot decode"):
        ImageFolder(tree(tmp_path, "a/2.CR2"))


def test_a_relative_path_survives_a_change_of_directory(photos, monkeypatch):
    monkeypatch.chdir(photos)
    sources = [ImageFolder("."), Images("ant/*.jpg")]
    monkeypatch.chdir("/")
    assert sources[0][0]["image"] == sources[1][0]["image"]


def test_patterns(tmp_path):
    tree(tmp_path, "b.png", "a.jpg", "notes.txt", "sub/c.png", "sub/.d.png", "odd.data")
    assert names(Images(tmp_path), tmp_path) == ["a.jpg", "b.png", "sub/c.png"]
    assert names(Images(tmp_path / "*"), tmp_path) == ["a.jpg", "b.png"]
    assert names(Images(tmp_path / "**/*.png"), tmp_path) == ["b.png", "sub/c.png"]
    assert names(Images([tmp_path / "sub/c.png", tmp_path / "*.data"]), tmp_path) == [
        "sub/c.png",
        "odd.data",
    ]
    assert list(Images(tmp_path)[0]) == ["image", "key"]


def test_sizes_come_from_headers(tmp_path):
    jpeg = encode(noise(5, 6))
    (tmp_path / "a.jpg").write_bytes(jpeg[:-20])
    (tmp_path / "b.jpg").write_bytes(encode(noise(7, 8), comment=bytes(30_000)))
    (tmp_path / "c.bmp").write_bytes(encode(noise(9, 10), "BMP")[:-20])
    assert Images(tmp_path).sizes.tolist() == [[5, 6], [7, 8], [9, 10]]
    (tmp_path / "d.png").write_bytes(b"")
    with pytest.raises(bf.SampleError, match=r"d\.png.*empty"):
        _ = Images(tmp_path).sizes


def test_metadata_is_flat(tmp_path):
    tree(tmp_path, "n01440764/first.JPEG")
    for i in range(5000):
        os.link(tmp_path / "n01440764/first.JPEG", tmp_path / f"n01440764/n01440764_{i:05}.JPEG")
    tracemalloc.start()
    source = ImageFolder(tmp_path)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held / len(source) < 60


@pytest.mark.parametrize("opener", [bf.open, ImageFolder, Images])
def test_nothing_there(tmp_path, opener):
    for path in (tmp_path / "missing", tmp_path, tmp_path / "*.jpg"):
        with pytest.raises(FileNotFoundError) as caught:
            opener(path)
        assert str(path) in str(caught.value)


def test_open_looks(tmp_path, photos):
    assert type(bf.open(str(photos))) is ImageFolder
    for path in (photos / "ant", photos / "*/00*.jpg", photos / "ant/000.jpg"):
        assert type(bf.open(path)) is Images
    assert np.asarray(bf.open(photos, mode="gray")[0]["image"]).shape == (40, 45, 1)
    with pytest.raises(bf.FormatError, match=r"1 folder \(docs\) and 1 file \(a.pdf\)"):
        bf.open(tree(tmp_path / "odd", "a.pdf", "docs/b.doc"))
    with pytest.raises(bf.FormatError, match=r"splits train, val; choose one"):
        bf.open(tree(tmp_path / "whole", "train/a/x.png", "val/a/y.png"))


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="files cannot be made cold here")
def test_cold_files_read_as_warm_ones_do(photos):
    source = ImageFolder(photos)
    warm = list(source)
    for sample in warm[::2]:
        with open(sample["key"], "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    images = bf.Loader(source, batch_size=21, collate={"image": bf.collate.Append()}).peek()[
        "image"
    ]
    assert all(
        np.array_equal(image, sample["image"]) for image, sample in zip(images, warm, strict=True)
    )


def test_open_picks_a_split_of_images_and_masks(tmp_path):
    tree(
        tmp_path,
        *(
            f"{role}/{split}/{split}.png"
            for role in ("images", "masks")
            for split in ("train", "val")
        ),
    )
    assert names(bf.open(tmp_path, split="val", binary=True), tmp_path) == ["images/val/val.png"]
    with pytest.raises(FileNotFoundError, match=r"No split 'test' \(it has train, val"):
        bf.open(tmp_path, split="test")


def test_an_empty_path_is_not_the_working_folder(photos, monkeypatch):
    monkeypatch.chdir(photos)
    with pytest.raises(FileNotFoundError, match="empty"):
        bf.open("")
    assert len(bf.open(".")) == 21


@pytest.mark.parametrize("name", ["labels.json", "annotations/instances_train.json"])
def test_a_failed_export_does_not_pass_for_class_folders(tmp_path, name):
    tree(tmp_path, "images/a.png", name)
    (tmp_path / name).write_text('{"im')
    with pytest.raises(bf.FormatError, match=name.partition("/")[0]):
        bf.open(tmp_path)


@pytest.mark.parametrize(
    ("train", "other"),
    [("train", "val1"), ("train", "test_clean"), ("train", "holdout"), ("TrainData", "TestData")],
)
def test_splits_with_unusual_names_have_the_labels_of_the_training_split(tmp_path, train, other):
    tree(tmp_path, *(f"{train}/{name}/1.png" for name in "abc"), f"{other}/c/1.png")
    assert ImageFolder(tmp_path / other).labels.tolist() == [2]
