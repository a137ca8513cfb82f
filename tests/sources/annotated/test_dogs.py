import numpy as np
import pytest
from support.annotations import names, picture, voc_xml, write

import batchfeed as bf
from batchfeed.sources import StanfordDogs

TOY, HOUND = "n02085620-Chihuahua", "n02089078-black-and-tan_coonhound"


def write_list(path, entries):
    files = np.empty((len(entries), 1), object)  # a cell array, as MATLAB writes it
    files[:, 0] = [f"{name}.jpg" for name, _ in entries]
    labels = np.array([[label] for _, label in entries], np.uint8)
    path.parent.mkdir(exist_ok=True)
    pytest.importorskip("scipy.io").savemat(path, {"file_list": files, "labels": labels})


@pytest.fixture
def published(tmp_path):
    for folder, name, count in ((TOY, "a_1", 1), (TOY, "a_2", 1), (HOUND, "b_1", 2)):
        picture(tmp_path / "Images" / folder / f"{name}.jpg")
        objects = [(folder[10:], 0, 1, 30, 40)] * count
        write(tmp_path / "Annotation" / folder / name, voc_xml(*objects, filename="%s"))
    return tmp_path


def test_the_published_layout(published):
    write_list(published / "train_list.mat", [(f"{HOUND}/b_1", 2), (f"{TOY}/a_2", 1)])
    write_list(published / "lists/test_list.mat", [(f"{TOY}/a_1", 1)])
    train, test = StanfordDogs(published, "train"), bf.open(published, split="test")
    assert train.classes == test.classes == ["Chihuahua", "black-and-tan_coonhound"]
    assert (names(train), names(test)) == (["b_1.jpg", "a_2.jpg"], ["a_1.jpg"])
    (batch,) = bf.Loader(train, batch_size=2)
    assert batch["label"].tolist() == train.labels.tolist() == [1, 0]
    assert batch["labels"].tolist() == [[1, 1], [0, -1]]
    assert batch["boxes"][1, 0].tolist() == [0, 1, 30, 40]
    assert names(bf.open(published)) == names(train)
    assert StanfordDogs(published, breeds=False).classes == ["dog"]


def test_archives_unpacked_into_folders_of_their_own(published, tmp_path_factory):
    root = tmp_path_factory.mktemp("dogs")
    for outer, inner in (("images", "Images"), ("annotations", "Annotation")):
        (root / outer).mkdir()
        (published / inner).rename(root / outer / inner)
    assert [sample["label"] for sample in bf.open(root)] == [0, 0, 1]


def test_faults_in_the_lists(published):
    with pytest.raises(FileNotFoundError, match=r"No train_list\.mat or train\.txt"):
        StanfordDogs(published, "train")
    write_list(published / "train_list.mat", [(f"{TOY}/a_1", 1), (f"{TOY}/a_3", 1)])
    with pytest.raises(FileNotFoundError, match=r"train_list\.mat, entry 2: .*a_3"):
        StanfordDogs(published, "train")
    write(published / "test_list.mat", "version https://git-lfs")
    with pytest.raises(bf.FormatError, match=r"test_list\.mat is not a whole MATLAB file"):
        StanfordDogs(published, "test")


def test_the_hand_made_layout(tmp_path):
    for name, breed in (("a", "pug"), ("b", "Afghan_hound"), ("c", "pug")):
        picture(tmp_path / f"Images/{name}.jpg")
        write(tmp_path / f"Annotations/{name}", voc_xml((breed, 7, 1, 19, 18)))
    write(tmp_path / "train.txt", "c\r\nb\r\n")
    write(tmp_path / "test.txt", "a\n")
    source = bf.open(tmp_path, split="train")
    assert (names(source), source.classes) == (["c.jpg", "b.jpg"], ["dog"])
    assert (source[1]["boxes"].tolist(), source[1]["labels"].tolist()) == ([[7, 1, 19, 18]], [0])
    source = StanfordDogs(tmp_path, "test", breeds=True)
    assert (source.classes, source.labels.tolist()) == (["Afghan_hound", "pug"], [1])
