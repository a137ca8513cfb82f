"""Every download here goes to a server on loopback: the publishers' addresses are taken out."""

import gzip
import hashlib
import io
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.small import digits, files_under, publisher, write_mnist

import batchfeed as bf
from batchfeed.sources import MNIST, USPS, FashionMNIST, Omniglot

PUBLISHED = {kind: kind.catalogue for kind in (MNIST, FashionMNIST, USPS, Omniglot)}


@pytest.fixture
def server(monkeypatch):
    def publish(kind, files):
        """Serve the files, and take their checksums for the published ones."""
        server.answers |= {name: [data] for name, data in files.items()}

        def local(file):
            known = file.md5 and file.name in files
            return replace(file, md5=hashlib.md5(files[file.name]).hexdigest()) if known else file

        forms = {
            name: replace(
                form,
                files={split: tuple(map(local, some)) for split, some in form.files.items()},
                sites=(server.url,) if form.sites else (),
            )
            for name, form in PUBLISHED[kind].forms.items()
        }
        monkeypatch.setattr(kind, "catalogue", replace(PUBLISHED[kind], forms=forms))

    with publisher() as server:
        for kind in PUBLISHED:
            publish(kind, {})
        server.publish = publish
        yield server


@pytest.mark.parametrize("kind", [MNIST, FashionMNIST])
def test_one_split_is_fetched_once_into_torchvisions_folder(server, tmp_path, kind):
    images, labels = digits(6)
    paths = write_mnist(tmp_path / "site", images, labels, "t10k")
    server.publish(kind, {path.name: path.read_bytes() for path in paths})
    for _ in range(2):
        source = kind(tmp_path / "new" / "root", "test", download=True)
        np.testing.assert_array_equal(source.images[..., 0], images)
    assert server.requests == [path.name for path in paths]
    assert files_under(tmp_path / "new") == [f"root/{kind.__name__}/raw/{p.name}" for p in paths]


def test_the_real_files_have_the_published_checksums(server, tmp_path, data):
    server.answers = {f"copy/{p.name}": [p.read_bytes()] for p in (data / "mnist").iterdir()}
    assert len(MNIST(tmp_path, "test", True, mirror=f"{server.url}/copy/")) == 10000
    with pytest.raises(bf.Error, match=r"t10k-images-idx3-ubyte\.gz.*MD5"):
        FashionMNIST(tmp_path, "test", True, mirror=f"{server.url}/copy")
    assert files_under(tmp_path / "FashionMNIST") == []


def test_half_a_download_is_not_a_data_set_and_is_completed_later(server, tmp_path):
    images, labels = write_mnist(tmp_path / "site", *digits(6))
    server.publish(MNIST, {path.name: path.read_bytes() for path in (images, labels)})
    server.answers[labels.name].insert(0, 404)
    with pytest.raises(bf.Error, match=labels.name):
        MNIST(tmp_path, download=True)
    with pytest.raises(FileNotFoundError, match="download=True"):
        MNIST(tmp_path)
    assert len(MNIST(tmp_path, download=True)) == 6
    assert server.requests == [images.name, labels.name, labels.name]


def test_a_file_without_a_checksum_must_parse_before_it_is_kept(server, tmp_path):
    pair = [np.full((2, 1, 28, 28), 0.25, np.float32), np.array([3, 4])]
    good = gzip.compress(pickle.dumps([pair, pair], 2))
    for bad in (b"<html>Sign in</html>", good[:-20]):
        server.answers["usps_28x28.pkl"] = [bad]
        with pytest.raises(bf.Error, match=r"cannot download .*usps_28x28\.pkl.*the answer"):
            USPS(tmp_path, download=True, form="pickle")
        assert files_under(tmp_path) == []
    server.answers["usps_28x28.pkl"] = [good]
    assert USPS(tmp_path, download=True, form="pickle").labels.tolist() == [3, 4]


def test_usps_comes_as_libsvm_unless_its_other_split_is_text(server, tmp_path):
    text = gzip.compress(b"5" + b" -1" * 256)
    server.publish(USPS, {"usps.bz2": b"3 1:-1\n", "zip.train.gz": text})
    assert USPS(tmp_path / "a", download=True).labels.tolist() == [2]
    (tmp_path / "zip.test.gz").write_bytes(text)
    assert USPS(tmp_path, download=True).labels.tolist() == [5]
    with pytest.raises(ValueError, match="hdf5 has no public address"):
        USPS(tmp_path, download=True, form="hdf5")
    with pytest.raises(ValueError, match="mirror"):
        USPS(tmp_path, mirror="data/usps")


def test_omniglot_is_read_from_its_archive(server, tmp_path):
    picture, archive = io.BytesIO(), io.BytesIO()
    Image.new("1", (105, 105), 1).save(picture, "png")
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("images_evaluation/Runic/character01/1.png", picture.getvalue())
    server.publish(Omniglot, {"images_evaluation.zip": archive.getvalue()})
    assert Omniglot(tmp_path, "test", download=True).classes == ["Runic/character01"]
    assert files_under(tmp_path) == ["omniglot-py/images_evaluation.zip"]


@pytest.mark.frameworks
def test_checksums_and_addresses_are_torchvisions():
    theirs = pytest.importorskip("torchvision.datasets")

    def ours(kind, form):
        form = PUBLISHED[kind].forms[form]
        files = [file for some in form.files.values() for file in some]
        return {(f"{site}/{file.name}", file.md5) for site in form.sites for file in files}

    for kind, peer in ((MNIST, theirs.MNIST), (FashionMNIST, theirs.FashionMNIST)):
        assert {(m + n, md5) for m in peer.mirrors for n, md5 in peer.resources} <= ours(
            kind, "idx"
        )
    assert FashionMNIST._classes == tuple(theirs.FashionMNIST.classes)
    assert {(url, md5) for url, _, md5 in theirs.USPS.split_list.values()} == ours(USPS, "libsvm")
    site, zips = theirs.Omniglot.download_url_prefix, theirs.Omniglot.zips_md5
    assert {(f"{site}/{name}.zip", md5) for name, md5 in zips.items()} == ours(Omniglot, "png")
