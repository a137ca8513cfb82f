"""The four abstract methods of a store are enough for the formats to work on it."""

import shutil
import zipfile

import pytest
from support.streams import frozen

import batchfeed as bf
from batchfeed.storage import stores
from batchfeed.storage.base import Contents, Store


class ZipStore(Store):
    def __init__(self, archive):
        self.root = zipfile.Path(archive)

    def kind(self, path):
        found = self.root / path[1:]
        return None if not found.exists() else "folder" if found.is_dir() else "file"

    def contents(self, folder):
        entries = list((self.root / folder[1:]).iterdir())
        names = [[one.name for one in entries if one.is_dir() == want] for want in (True, False)]
        return Contents(*names, set())

    def version(self, path):
        info = self.root.root.getinfo(path[1:])
        return info.file_size, info.CRC

    def open(self, path):
        return self.root.root.open(path[1:])


def stream(source):
    keys = ("image", "label")
    return frozen(list(bf.Loader(source, bf.ops.CenterCrop(8), batch_size=3, keys=keys)))


@pytest.mark.parametrize("name", ["www/pets", "www/plain", "www/packed"])
def test_a_store_inside_an_archive(pets, tmp_path, monkeypatch, name):
    source = bf.open(pets)
    expected = stream(source)
    bf.writers.write_shards(source, tmp_path / "www/plain", "tar", shards=2)
    bf.writers.write_shards(source, tmp_path / "www/packed", shards=2, compression="gzip")
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "www")
    monkeypatch.setattr(stores, "LOCAL", ZipStore(archive))
    assert stream(bf.open(f"/{name}")) == expected
