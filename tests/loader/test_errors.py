"""Nothing is silent: bad files are named, and replacements are marked and counted."""

import errno
import io
import os
import pickle
import struct

import numpy as np
import pytest
from support.images import encode, noise, scenery, write_folder
from support.streams import frozen

import batchfeed as bf

RECIPE = bf.recipes.imagenet_train(8)
PIXELS = scenery(48, 64)
JPEG, PNG, BMP = (encode(PIXELS, format) for format in ("JPEG", "PNG", "BMP"))


def patched(data, offset, patch):
    return data[:offset] + patch + data[offset + len(patch) :]


def huge_npy():
    stream = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (90_000, 90_000)}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue()


FRAME = JPEG.index(b"\xff\xc0") + 5
BAD = {
    "empty": (b"", "empty"),
    "text": (b"<html>404</html>", "not a readable image: it starts with b'<html>"),
    "cut jpeg": (JPEG[: len(JPEG) * 9 // 10], "truncated"),
    "cut jpeg header": (JPEG[:100], "truncated"),
    "cut png": (PNG[: len(PNG) // 2], "truncated"),
    "cut bmp": (BMP[: len(BMP) // 2], "truncated"),
    "cut gif": (encode(PIXELS, "GIF")[:1500], "truncated"),
    "cut webp": (encode(PIXELS, "WEBP")[:300], "truncated"),
    "cut tiff": (encode(PIXELS, "TIFF")[:3000], "truncated"),
    "flipped png": (patched(PNG, 200, b"\0\1\2"), "damaged"),
    "huge jpeg": (
        patched(JPEG, FRAME, struct.pack(">HH", 65000, 60000)),
        "60000x65000 .* 134217728",
    ),
    "zero jpeg": (patched(JPEG, FRAME, bytes(4)), "claims 0x0"),
    "inflated jpeg": (patched(JPEG, FRAME, struct.pack(">HH", 9000, 9000)), "damaged|truncated"),
    "huge png": (patched(PNG, 16, struct.pack(">II", 10**6, 10**6)), "limit of 134217728"),
    "absurd png": (patched(PNG, 16, b"\xff" * 8), "claims 4294967295x4294967295"),
    "huge bmp": (patched(BMP, 18, struct.pack("<ii", 10**5, 10**5)), "limit"),
    "huge npy": (huge_npy(), "limit of 134217728"),
}


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path, 12)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_named_at_its_own_step(folder, case, workers):
    content, cause = BAD[case]
    path = folder / "bee/005.jpg"
    path.write_bytes(content)
    loader, seen = bf.Loader(bf.open(folder), RECIPE, batch_size=2, workers=workers), []
    with pytest.raises(bf.SampleError, match=f"bee/005.jpg.*({cause})") as caught:
        seen.extend(loader)
    assert (caught.value.key, caught.value.index) == (str(path), 5)
    assert isinstance(caught.value.__cause__, bf.FormatError)
    assert len(seen) == 2
    assert loader.state_dict()["offset"] == 4


def test_files_that_vanish_or_are_no_files(folder):
    source = bf.open(folder)
    (folder / "ant/000.jpg").unlink()
    with pytest.raises(bf.SampleError, match=r"000\.jpg.*No such file") as caught:
        bf.Loader(source).peek()
    assert isinstance(caught.value.__cause__, FileNotFoundError)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.key, copy.index, str(copy)) == (caught.value.key, 0, str(caught.value))
    os.mkfifo(folder / "ant/000.jpg")
    with pytest.raises(bf.SampleError, match="not a regular file"):
        source[0]


def test_the_pixel_limit_is_adjustable(folder):
    with pytest.raises(
        bf.SampleError, match=r"45x40 pixels, over the limit of 1799 \(max_pixels\)"
    ):
        bf.Loader(bf.open(folder, max_pixels=1799)).peek()
    assert bf.Loader(bf.open(folder, max_pixels=1800)).peek()["image"].shape == (1, 40, 45, 3)


def test_replace_keeps_the_batches_whole_and_marks_logs_and_counts(folder, caplog):
    options = {"batch_size": 4, "keys": ("image", "label", "index", "valid"), "epochs": 3}
    clean = list(bf.Loader(bf.open(folder), RECIPE, **options))
    for name, case in [("ant/001", "empty"), ("ant/002", "cut png"), ("cat/009", "cut jpeg")]:
        (folder / f"{name}.jpg").write_bytes(BAD[case][0])
    loader = bf.Loader(bf.open(folder), RECIPE, on_error="replace", **options)
    for (images, labels, index, valid), expected in zip(loader, clean, strict=True):
        assert valid.tolist() == [i not in (1, 2, 9) for i in expected[2]]
        assert np.array_equal(images[valid], expected[0][valid])
        assert np.array_equal(labels, index // 4)
        assert not np.isin(index, (1, 2, 9)).any()
    assert sorted(error.index for error in loader.errors) == [1, 2, 9]
    assert len(caplog.records) == 3 and "001.jpg" in caplog.text
    assert loader.stats()["replaced"] == 9


def test_substitutes_are_the_same_on_any_workers_and_ranks(folder):
    (folder / "bee/004.jpg").write_bytes(b"")

    def rows(**options):
        options |= {
            "shuffle": True,
            "epochs": 4,
            "on_error": "replace",
            "keys": ("image", "index", "valid"),
        }
        return [
            np.concatenate(field)
            for field in zip(*bf.Loader(bf.open(folder), RECIPE, **options), strict=True)
        ]

    whole = rows(batch_size=4, workers=0)
    assert frozen(whole) == frozen(rows(batch_size=4, workers=4))
    for rank in range(2):
        assert frozen([field[rank::2] for field in whole]) == frozen(
            rows(batch_size=2, shard=(rank, 2))
        )


@pytest.mark.parametrize("good", [0, 4])
def test_a_run_in_which_most_samples_fail_is_stopped(folder, good):
    for path in sorted(folder.glob("*/*"))[good:]:
        path.write_bytes(b"")
    with pytest.raises(bf.SampleError, match=r"most samples are unreadable.*\.jpg"):
        list(bf.Loader(bf.open(folder), RECIPE, batch_size=3, on_error="replace"))


class Flaky:
    def __init__(self, error):
        self.error = error

    def __len__(self):
        return 10

    def __getitem__(self, index):
        if index == 3:
            raise self.error
        return {"label": index}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_users_source_can_have_bad_samples_but_passing_faults_always_raise(workers):
    def run(error):
        return list(bf.Loader(Flaky(error), batch_size=5, on_error="replace", workers=workers))

    assert run(ValueError("corrupt"))[0]["valid"].tolist() == [True, True, True, False, True]
    assert not run(StopIteration())[0]["valid"][3]
    for error in (
        OSError(errno.EMFILE, "Too many open files"),
        TimeoutError("slow"),
        MemoryError(),
    ):
        with pytest.raises(bf.SampleError, match="sample 3"):
            run(error)
    with pytest.raises(SystemExit):
        run(SystemExit())


def test_an_unmarked_replacement_is_refused_only_in_the_sources_order():
    source = [{"image": noise(2, 2), "label": 0}] * 4 + [{"image": bf.Encoded(b"x"), "label": 1}]
    options = {"keys": ("image", "label"), "on_error": "replace"}
    with pytest.raises(ValueError, match="add 'valid' to keys"):
        list(bf.Loader(source, **options))
    assert len(list(bf.Loader(source, shuffle=True, **options))) == 5
