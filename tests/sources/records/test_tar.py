import gzip
import io
import tarfile

import numpy as np
import pytest
from support.images import encode, noise
from support.records import outcomes, plain, put, tar_bytes

import batchfeed as bf
from batchfeed.sources import Tar

JPEG, PNG = encode(noise(8, 8)), encode(noise(8, 8, 1)[..., 0], "PNG")


def npy(array, **options):
    stream = io.BytesIO()
    np.save(stream, array, **options)
    return stream.getvalue()


def opened(folder, members, **options):
    return Tar(put(folder / f"{len(list(folder.iterdir()))}.tar", tar_bytes(members)), **options)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_webdataset(tmp_path, format, compress):
    stems = ["./a", "v1.0/" + "deep/" * 25 + "b", "größe"]
    members = {"__meta__": b"", "README": b"text"}
    for i, stem in enumerate(stems):
        members |= {
            f"{stem}.cls": b" %d\r\n" % i,
            f"._{i}.jpg": b"litter",
            f"{stem}.{'png' if i else 'JPG'}": PNG if i else JPEG,
            f"{stem}.seg.png": PNG,
            f"{stem}.boxes.npy": npy(np.ones((i, 4), np.float32)),
            f"{stem}.json": b'{"n": %d}' % i,
            f"{stem}.txt": "é".encode(),
            f"{stem}.pth": b"\0",
        }
    path = put(tmp_path / "a.tar", compress(tar_bytes(members, format)))
    source = bf.open(path)
    assert len(source) == 3
    for i, stem in enumerate(stem.removeprefix("./") for stem in stems):
        assert plain(source[i]) == {
            "image": bf.Encoded(PNG if i else JPEG),
            "label": i,
            "mask": bf.Encoded(PNG, "index"),
            "boxes": [[1] * 4] * i,
            "json": {"n": i},
            "txt": "é",
            "pth": b"\0",
            "name": stem,
            "key": f"{path}#{stem}",
        }
        assert source.key(i) == f"{path}#{stem}"
    batch = bf.Loader(source, bf.ops.Resize((16, 16)), batch_size=3).peek()
    assert (batch["mask"].shape, batch["boxes"].shape) == ((3, 16, 16), (3, 0, 4))


def test_two_pictures_in_a_sample(tmp_path):
    members = {f"{i}.{e}": data for i in "ab" for e, data in (("jpg", JPEG), ("png", PNG))}
    assert list(opened(tmp_path, members)[0]) == ["image", "image.png", "name", "key"]
    sample = opened(tmp_path, members, columns={"image": "jpg", "mask": "png"})[0]
    assert (sample["image"], sample["mask"]) == (bf.Encoded(JPEG), bf.Encoded(PNG, "index"))


def test_samples_that_are_not_like_the_others(tmp_path, caplog):
    link = tarfile.TarInfo("e.jpg")
    link.type, link.linkname = tarfile.LNKTYPE, "a.jpg"
    members = {
        "a.jpg": JPEG,
        "a.cls": b"1",
        "a.txt": b"rare",
        "b.jpg": JPEG,
        "c.jpg": JPEG,
        "c.cls": b"cat",
        "d.cls": b"9" * 30,
        "d.jpg": JPEG,
        "e.cls": b"1",
        "e.jpg": link,
    }
    good, *bad = outcomes(opened(tmp_path, members))
    assert "txt" not in good
    assert "most samples lack ['txt']" in caplog.text
    causes = ["no member for 'label'", ".cls cannot be read", ".cls cannot be read", "is a link"]
    assert all(cause in str(error) for cause, error in zip(causes, bad, strict=True))
    assert opened(tmp_path, members, columns=["txt"])[0] == {"txt": "rare"}


def test_arrays_are_never_unpickled_or_larger_than_their_member(tmp_path):
    huge = npy(np.zeros(1000)).replace(b"(1000,), }        ", b"(100000000000,), }")
    members = {"a.npy": npy(np.array([{}]), allow_pickle=True), "b.npy": huge, "c.npy": huge[:20]}
    assert all(".npy cannot be read" in str(error) for error in outcomes(opened(tmp_path, members)))


def test_members_that_are_not_neighbours(tmp_path):
    with pytest.raises(bf.FormatError, match="--sort=name"):
        opened(tmp_path, {"a.jpg": JPEG, "b.jpg": JPEG, "a.cls": b"1", "b.cls": b"2"})


def test_concatenated_archives(tmp_path):
    data = tar_bytes({"a.jpg": JPEG}) + tar_bytes({"b.jpg": JPEG})
    assert [sample["name"] for sample in Tar(put(tmp_path / "a.tar", data))] == ["a", "b"]


def test_class_folders(tmp_path):
    names = ["dog/dog.1.jpg", "cat/cat.1.jpg", "cat/deep/cat.2.JPEG", "eel/e.png", "dog/dog.2.jpg"]
    litter = ["cat/.hidden.jpg", ".git/a.jpg", "__MACOSX/cat/a.jpg", "cat/notes.txt"]
    members = dict.fromkeys((f"./set/train/{name}" for name in names + litter), JPEG)
    source = opened(tmp_path, members)
    assert source.classes == ["cat", "dog", "eel"]
    assert source.labels.tolist() == [sample["label"] for sample in source] == [1, 0, 0, 2, 1]
    assert [sample["name"] for sample in source] == [f"set/train/{name}" for name in names]

    chosen = opened(tmp_path, members, classes=["eel", "ant", "dog"])
    assert [(s["name"][10:13], s["label"]) for s in chosen] == [("dog", 2), ("eel", 0), ("dog", 2)]
    with pytest.raises(bf.FormatError, match=r"1 images .* no class folder.*classes="):
        opened(tmp_path, members | {"set/train/loose.jpg": JPEG})
    assert len(opened(tmp_path, members | {"set/train/a.jpg": JPEG}, classes=source.classes)) == 5

    members["set/val/cat/a.jpg"] = JPEG
    with pytest.raises(bf.FormatError, match=r"holds the splits train, val.*root='set/"):
        opened(tmp_path, members)
    validation = opened(tmp_path, members, root="set/val", layout="folders", classes=["dog", "cat"])
    assert validation.labels.tolist() == [1]


def test_images_with_dots_in_their_names_are_samples_of_their_own(tmp_path):
    source = opened(tmp_path, {f"cat.{i}.jpg": JPEG for i in range(3)})
    assert [sample["name"] for sample in source] == ["cat.0.jpg", "cat.1.jpg", "cat.2.jpg"]
    assert not hasattr(source, "labels")


def tree(*names):
    return dict.fromkeys((f"{name}/a.jpg" for name in names), JPEG)


@pytest.mark.parametrize("other", ["val", "Eval", "TEST"])
def test_splits_inside_a_tar_share_their_classes(tmp_path, other):
    members = tree("s/Train/ant", "s/Train/bee", "s/Train/cat", f"s/{other}/cat", f"s/{other}/ape")
    path = put(tmp_path / "set.tar", tar_bytes(members))
    with pytest.raises(bf.FormatError, match=f"splits Train, {other}"):
        bf.open(path)
    train, held = bf.open(path, split="train"), Tar(path, root=f"s/{other}")
    assert train.classes == held.classes == ["ant", "bee", "cat", "ape"]
    assert (train.labels.tolist(), held.labels.tolist()) == ([0, 1, 2], [2, 3])
    assert bf.open(tmp_path, split=other).labels.tolist() == [2, 3]


def test_a_tar_for_each_split_shares_the_classes(tmp_path):
    put(tmp_path / "train.tar", tar_bytes(tree("train/ant", "train/bee", "train/cat")))
    put(tmp_path / "val.tar", tar_bytes(tree("val/cat")))
    for source in (Tar(tmp_path / "val.tar"), bf.open(tmp_path, split="validation")):
        assert (source.classes, source[0]["label"]) == (["ant", "bee", "cat"], 2)


def test_the_splits_of_a_webdataset_are_not_mixed(tmp_path):
    members = {}
    for label, stem in enumerate(("train/a", "train/b", "test/a")):
        members |= {f"{stem}.jpg": JPEG, f"{stem}.cls": b"%d" % label}
    path = put(tmp_path / "a.tar", tar_bytes(members))
    with pytest.raises(bf.FormatError, match="splits train, test"):
        Tar(path)
    assert bf.open(path, split="test").labels.tolist() == [2]
    assert len(Tar(path, layout="webdataset")) == 3


def test_texts_about_the_set_are_no_samples(tmp_path):
    members = {
        "README.md": b"",
        "NOTICE.txt": b"",
        "a.jpg": JPEG,
        "a.cls": b"1",
        "sizes.json": b"{}",
    }
    source = opened(tmp_path, members | {"info.jpg": JPEG, "info.cls": b"2", "LICENSE.txt": b""})
    assert [sample["label"] for sample in source] == [1, 2]


@pytest.mark.parametrize(
    ("members", "named"),
    [
        (tree("voc/JPEGImages") | {"voc/Annotations/a.xml": b"<a/>"}, "Annotations/a.xml"),
        (tree("set/images", "set/masks"), "set/masks"),
        (tree("x", "y") | {"labels.csv": b"a.jpg,1"}, "labels.csv"),
        (tree("x", "y", "z") | {"z/a.txt": b"0 0.5 0.5 1 1"}, "z/a.txt"),
    ],
)
def test_annotations_that_no_layout_reads_are_not_passed_over(tmp_path, members, named):
    with pytest.raises(bf.FormatError, match=f"{named}.*unpack the archive"):
        opened(tmp_path, members)
    assert len(opened(tmp_path, members, layout="folders")) == sum("jpg" in n for n in members)


def test_labels_that_few_samples_have_are_not_dropped_unasked(tmp_path):
    members = {f"{n}.{e}": data for n in "abc" for e, data in (("jpg", JPEG), ("txt", b""))}
    with pytest.raises(bf.FormatError, match=r"lack \['label'\].*columns="):
        opened(tmp_path, members | {"c.cls": b"1"})
