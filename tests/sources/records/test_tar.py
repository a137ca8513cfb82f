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
    with pytest.warns(bf.LoaderWarning, match="1 images .* no class folder"):
        assert len(opened(tmp_path, members | {"set/train/loose.jpg": JPEG})) == 5

    members["set/val/cat/a.jpg"] = JPEG
    with pytest.raises(bf.FormatError, match=r"holds the splits train, val.*root='set/"):
        opened(tmp_path, members)
    validation = opened(tmp_path, members, root="set/val", layout="folders", classes=["dog", "cat"])
    assert validation.labels.tolist() == [1]


def test_images_with_dots_in_their_names_are_samples_of_their_own(tmp_path):
    source = opened(tmp_path, {f"cat.{i}.jpg": JPEG for i in range(3)})
    assert [sample["name"] for sample in source] == ["cat.0.jpg", "cat.1.jpg", "cat.2.jpg"]
    assert not hasattr(source, "labels")
