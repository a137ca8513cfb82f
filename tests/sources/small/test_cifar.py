"""CIFAR-10 and CIFAR-100."""

import pickle
import shutil

import numpy as np
import pytest
from support.images import noise
from support.small import digits, write_mnist

import batchfeed as bf
from batchfeed.sources import CIFAR10, CIFAR100

IMAGES = np.stack([noise(32, 32, seed=seed) for seed in range(12)])
PLANES = IMAGES.transpose(0, 3, 1, 2).reshape(12, -1)
LABELS = [n * 7 % 10 for n in range(12)]
BATCHES = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]


def write_ten(root, protocol):
    folder = root / f"cifar-10-batches-{'bin' if protocol is None else 'py'}"
    folder.mkdir(parents=True)
    for number, name in enumerate(BATCHES):
        planes, labels = PLANES[2 * number :][:2], LABELS[2 * number :][:2]
        if protocol is None:
            (folder / f"{name}.bin").write_bytes(np.column_stack([np.uint8(labels), planes]))
        else:  # Python 2 wrote the published files, so their texts are bytes
            batch = {b"data": planes, b"labels": labels, b"filenames": [b"a.png", b"b.png"]}
            (folder / name).write_bytes(pickle.dumps(batch, protocol))
    return folder


@pytest.mark.parametrize("protocol", [None, 0, 2, 5])
def test_cifar10_in_every_form(tmp_path, protocol):
    folder = write_ten(tmp_path / "data", protocol)
    name = tmp_path / f"packed/cifar-10-{'binary' if protocol is None else 'python'}"
    archive = shutil.make_archive(name, "gztar", folder.parent)
    renamed = shutil.copytree(folder, tmp_path / "renamed")
    for path in (folder, folder.parent, archive, name.parent, renamed):
        train, test = bf.open(path), CIFAR10(path, "test")
        assert np.array_equal(np.concatenate([train.images, test.images]), IMAGES)
        assert [*train.labels, *test.labels] == LABELS and test.classes[9] == "truck"


def test_cifar100_has_fine_and_coarse_labels(tmp_path):
    fine, coarse = [f"f{n}" for n in range(100)], [f"c{n}" for n in range(20)]
    for name in ("a/cifar-100-python", "b/cifar-100-binary"):
        (tmp_path / name).mkdir(parents=True)
    batch = {"data": PLANES[:2], "fine_labels": [99, 3], "coarse_labels": [19, 0]}
    meta = {"fine_label_names": fine, "coarse_label_names": coarse}
    for name, content in {
        "a/cifar-100-python/test": pickle.dumps(batch, 2),
        "a/cifar-100-python/meta": pickle.dumps(meta, 2),
        "b/cifar-100-binary/test.bin": np.column_stack([np.uint8([[19, 99], [0, 3]]), PLANES[:2]]),
        "b/cifar-100-binary/fine_label_names.txt": "\n".join(fine).encode(),
        "b/cifar-100-binary/coarse_label_names.txt": "\r\n".join([*coarse, "", ""]).encode(),
    }.items():
        (tmp_path / name).write_bytes(content)
    for root in (tmp_path / "a", tmp_path / "b"):
        source, grouped = bf.open(root, split="test"), CIFAR100(root, "test", label="coarse")
        assert (source.labels.tolist(), source.classes) == ([99, 3], fine)
        assert (grouped.labels.tolist(), grouped.classes) == ([19, 0], coarse)
        assert np.array_equal(source[1]["image"], IMAGES[1])


def test_bad_files_are_named_and_run_nothing(tmp_path):
    folder = write_ten(tmp_path / "a", 2)
    whole = (folder / "test_batch").read_bytes()
    for content, cause in [
        (pickle.dumps({"data": print}), r"would run builtins\.print"),
        (pickle.dumps({(1, 2): 3, 4: 5}), "not a pickle of a dict"),
        (pickle.dumps({"data": PLANES, "labels": [1]}), "3072 bytes for each"),
        (whole[:4000], "not a whole pickle"),
    ]:
        (folder / "test_batch").write_bytes(content)
        with pytest.raises(bf.FormatError, match=f"test_batch.*{cause}"):
            CIFAR10(folder, "test")
    (folder / "data_batch_3").unlink()
    with pytest.raises(bf.FormatError, match="data_batch_3: it is missing"):
        bf.open(folder)
    path = write_ten(tmp_path / "b", None) / "test_batch.bin"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(bf.FormatError, match=r"test_batch.bin, byte 3073: it is cut short"):
        CIFAR10(tmp_path / "b", "test")


def test_a_root_that_also_holds_another_set_is_not_taken_for_one_of_them(tmp_path):
    write_ten(tmp_path, None)
    write_mnist(tmp_path / "MNIST/raw", *digits(2))
    with pytest.raises(bf.FormatError, match=r"several data sets.*MNIST.*CIFAR10"):
        bf.open(tmp_path)
