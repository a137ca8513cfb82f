"""Each variable of docs/limits.md moves its limit: what just fits is read, and no more."""

import bz2
import gzip
import io
import pickle

import numpy as np
import pytest
from support import records, small
from support.annotations import write
from support.images import encode, noise

import batchfeed as bf
from batchfeed.sources.matlab import load_variables
from batchfeed.sources.small.base import read_unpacked


@pytest.fixture
def needs(monkeypatch):
    """Checks that `read` needs a limit of exactly `amount`, and gives what it then returns."""

    def check(name, amount, read):
        variable = f"BATCHFEED_MAX_{name}"
        monkeypatch.setenv(variable, str(amount - 1))
        with pytest.raises(bf.Error, match=rf"over the limit of {amount - 1} \w+ \({variable}\)"):
            read()
        monkeypatch.setenv(variable, str(amount))
        return read()

    return check


def test_a_value_that_is_no_number(tmp_path, monkeypatch):
    small.write_mnist(tmp_path, *small.digits(2))
    monkeypatch.setenv("BATCHFEED_MAX_UNPACKED", "lots")
    with pytest.raises(ValueError, match="UNPACKED must be a number of bytes, not 'lots'"):
        bf.sources.MNIST(tmp_path)


PAYLOADS = [b"a", bytes(2000), b"c"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_tfrecord_record(tmp_path, needs, pack):
    path = write(tmp_path / "a", pack(records.framed(PAYLOADS)))
    assert (
        needs("RECORD", 2016, lambda: bf.sources.TFRecord(path, "raw")[1]["record"]) == PAYLOADS[1]
    )


def test_a_recordio_record(tmp_path, needs):
    path = write(tmp_path / "a.rec", b"".join(map(records.recordio_frame, PAYLOADS)))
    sample = needs("RECORD", 2008, lambda: bf.sources.RecordIO(path, task="raw")[1])
    assert sample["record"] == PAYLOADS[1]


def test_a_tar_sample(tmp_path, needs):
    path = write(tmp_path / "a.tar", records.tar_bytes({"0.bin": bytes(1024), "0.cls": b"7"}))
    assert needs("RECORD", 5 * 512, lambda: bf.sources.Tar(path)[0])["label"] == 7


def test_a_large_record_is_one_bad_sample_wherever_its_source_goes(tmp_path, monkeypatch):
    path = write(tmp_path / "a", records.framed(PAYLOADS))
    with monkeypatch.context() as patch:
        patch.setenv("BATCHFEED_MAX_RECORD", "100")
        sent = pickle.dumps(bf.sources.TFRecord(path, "raw"))
    loader = bf.Loader(pickle.loads(sent), batch_size=3, on_error="replace")
    (batch,) = loader
    assert batch["valid"].tolist() == [True, False, True]
    (error,) = loader.errors
    assert (error.key, error.index) == (f"{path}#1", 1)
    assert "at byte 17 of a: the record has 2016 bytes" in str(error)


def test_the_schema_is_found_once_the_limit_lets_a_record_through(tmp_path, needs):
    image = encode(noise(8, 8))
    path = tmp_path / "a.tfrecord"
    records.write_examples(path, [{"image/encoded": [image], "image/class/label": [3]}])
    sample = needs("RECORD", path.stat().st_size, lambda: bf.sources.TFRecord(path)[0])
    assert (sample["image"].data, sample["label"]) == (image, 3)


def matlab(variables, **options):
    pytest.importorskip("scipy.io").savemat(stream := io.BytesIO(), variables, **options)
    return stream.getvalue()


@pytest.mark.parametrize("compressed", [False, True])
def test_matlab_bytes(needs, compressed):
    variables = {"a": np.ones((50, 10)), "b": np.ones(1000, np.uint8)}
    data = matlab(variables, do_compression=compressed)
    assert needs("UNPACKED", 8 * 1500, lambda: load_variables(data, "a"))["a"].sum() == 500


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress])
def test_gzip_and_bzip2_bytes(tmp_path, needs, pack):
    images, labels = small.digits(2)
    small.write_mnist(tmp_path, images, labels)[0].write_bytes(pack(small.idx(images)))
    assert len(needs("UNPACKED", 16 + 2 * 28 * 28, lambda: bf.sources.MNIST(tmp_path))) == 2


def test_content_that_is_measured_first_comes_whole(tmp_path):
    piece = bytes(range(251)) * 20_000
    assert read_unpacked(str(write(tmp_path / "a", gzip.compress(piece) * 15))) == piece * 15


def test_hdf5_bytes(tmp_path, needs):
    with pytest.importorskip("h5py").File(tmp_path / "usps.h5", "w") as file:
        file.create_dataset("train/data", data=np.ones((10, 256), "f4"), compression="gzip")
        file["train/target"] = np.arange(10, dtype="i4")
    assert len(needs("UNPACKED", 10 * 257 * 4, lambda: bf.sources.USPS(tmp_path))) == 10


def test_a_saved_buffer_counts_only_if_it_was_compressed_afterwards(tmp_path, monkeypatch):
    buffer = bf.replay.Buffer(20)
    for _ in range(20):
        buffer.add(np.zeros((30, 30), np.uint8), 0, 0.0, False)
    buffer.save(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as arrays:
        np.savez_compressed(tmp_path / "b.npz", **arrays)
    assert len(bf.replay.Buffer.load(tmp_path / "b.npz")) == len(buffer)
    monkeypatch.setenv("BATCHFEED_MAX_UNPACKED", "10000")
    assert len(bf.replay.Buffer.load(tmp_path / "a.npz")) == len(buffer)
    with pytest.raises(bf.FormatError, match=r"b\.npz.*BATCHFEED_MAX_UNPACKED"):
        bf.replay.Buffer.load(tmp_path / "b.npz")
