"""Users' own data sets: shared files, and draws from global generators."""

# ruff: noqa: NPY002

import io
import os
import random
import tarfile
import threading
import time

import numpy as np
import pytest
from PIL import Image

import batchfeed as bf
from batchfeed.sources import Concat, Subset

COUNT = 48


class Seeking:
    """Sample i is a picture full of i, in one file that all samples share."""

    def __init__(self, path, file=None):
        self.path, self.file = path, file

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        self.file = self.file or open(self.path, "rb", buffering=0)  # noqa: SIM115
        self.file.seek(index * 48)
        time.sleep(0.0002)  # lets another thread in
        return np.frombuffer(self.file.read(48), np.uint8).reshape(4, 4, 3), index


@pytest.fixture
def path(tmp_path):
    (tmp_path / "pixels").write_bytes(np.arange(COUNT, dtype=np.uint8).repeat(48).tobytes())
    return tmp_path / "pixels"


@pytest.fixture
def file(path):
    with open(path, "rb", buffering=0) as file:
        yield file


def is_right(batch):
    return bool((batch["label"] == batch["image"].T).all())


def test_data_sets_that_share_a_file_give_the_right_samples(path, file):
    class Another(Seeking):
        pass

    sources = [Seeking(path, file), Concat([Subset(Another(path, file), range(24))] * 2)]
    with (
        bf.Loader(sources[0], batch_size=8, shuffle=True, workers=4) as one,
        bf.Loader(sources[1], batch_size=8, shuffle=True, workers=4) as other,
    ):
        assert all(is_right(a) and is_right(b) for a, b in zip(one, other, strict=True))
        assert "thread_safe = True" in one.explain()
        assert "thread_safe = True" in other.explain()


def test_the_program_may_index_the_data_set_while_a_loader_prefetches(path, file):
    dataset = Seeking(path, file)
    with bf.Loader(dataset, batch_size=8, workers=2, epochs=2) as loader:
        for batch in loader:
            assert is_right(batch) and (dataset[40][0] == 40).all()


def test_processes_each_open_the_file_for_themselves(path):
    class Local:
        file = None

        def __len__(self):
            return COUNT

        def __getitem__(self, index):
            self.file = self.file or open(path, "rb")  # noqa: SIM115
            self.file.seek(index * 48)
            image = np.frombuffer(self.file.read(48), np.uint8).reshape(4, 4, 3)
            return {"image": image, "label": index, "draws": [random.random(), np.random.rand()]}

    used = Local()
    expected = draws(used, workers=2)
    used.file.close()
    with bf.Loader(Local(), batch_size=4, epochs=2, workers=bf.Processes(2)) as loader:
        batches = list(loader)
    assert all(map(is_right, batches))
    assert np.array_equal(np.concatenate([batch["draws"] for batch in batches]), expected)


def test_a_lazy_image_is_read_from_a_shared_archive_in_its_turn(tmp_path):
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        for index in range(COUNT):
            Image.new("RGB", (4, 4), (index,) * 3).save(tmp_path / "one.bmp")
            archive.add(tmp_path / "one.bmp", f"{index}.bmp")

    class Slow(io.FileIO):
        def read(self, size=-1):
            time.sleep(0.0002)
            return super().read(size)

    class Unbuffered(io.BufferedIOBase):
        def __init__(self, member):
            self.read, self.seek, self.tell = member.raw.read, member.raw.seek, member.raw.tell
            self.member = member

    class Archived:
        def __len__(self):
            return COUNT

        def __getitem__(self, index):
            return Image.open(Unbuffered(archive.extractfile(f"{index}.bmp"))), index

    with (
        Slow(tmp_path / "set.tar") as file,
        tarfile.open(fileobj=file) as archive,
        bf.Loader(Archived(), batch_size=8, workers=4) as loader,
    ):
        assert all(map(is_right, loader))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux")
def test_a_forked_process_has_its_own_place_in_the_file(path, file):
    with bf.Loader(Seeking(path, file), batch_size=4, shuffle=True, workers=2) as loader:
        loader.peek()
        if (child := os.fork()) == 0:
            status = 1
            try:
                status = int(not all(is_right(batch) for _ in range(3) for batch in loader))
            finally:
                os._exit(status)
        in_parent = [is_right(batch) for _ in range(3) for batch in loader]
        assert os.waitpid(child, 0)[1] == 0 and all(in_parent)


def test_a_data_set_that_says_so_is_called_in_parallel():
    meeting = threading.Barrier(2, timeout=30)

    class Safe:
        thread_safe = True

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return {"arrival": meeting.wait()}

    with bf.Loader(Safe(), batch_size=2, workers=2, prefetch=0) as loader:
        assert sorted(loader.peek()["arrival"]) == [0, 1]
        assert "thread_safe" not in loader.explain()


class Drawing:
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return {"draws": [random.random(), np.random.rand(), np.random.normal()]}


def draws(source, **options):
    options = {"batch_size": 4, "epochs": 2, "last_batch": "rollover", "workers": 0} | options
    with bf.Loader(source, **options) as loader:
        return np.concatenate([batch["draws"] for batch in loader])


@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: Concat([s, Subset(s, [0] * 6)])])
def test_draws_depend_on_the_seed_and_the_place_in_the_stream_alone(wrap):
    source = wrap(Drawing())
    expected = draws(source, shuffle=True)
    assert len(np.unique(expected)) == expected.size
    assert np.array_equal(draws(source, shuffle=True, workers=3, batch_size=3), expected)
    assert np.array_equal(draws(source, shuffle=True, shard=(1, 2), batch_size=2), expected[1::2])
    assert not np.isin(draws(source, shuffle=True, seed=1), expected).any()


def test_the_programs_own_draws_go_on_undisturbed():
    expected, python, numpy = draws(Drawing()), random.Random(5), np.random.RandomState(5)
    random.seed(5)
    np.random.seed(5)
    with bf.Loader(Drawing(), batch_size=1, epochs=2, workers=2) as loader:
        for batch, row in zip(loader, expected, strict=True):
            assert np.array_equal(batch["draws"][0], row)
            assert (random.random(), np.random.rand()) == (python.random(), numpy.rand())


def test_a_collate_function_draws_from_the_seed():
    def collate(samples):
        return {"draws": [random.random()]}

    expected = draws(Drawing(), collate=collate)
    assert len(set(expected)) == 3
    assert np.array_equal(draws(Drawing(), collate=collate, workers=2), expected)


@pytest.mark.frameworks
def test_torchvisions_data_sets_run_in_parallel_and_reproducibly(tmp_path):
    import torch
    from torchvision import datasets, transforms

    (tmp_path / "cat").mkdir()
    noise = np.random.default_rng(0).integers(0, 256, (24, 24, 3), dtype=np.uint8)
    for index in range(8):
        Image.fromarray(noise).save(tmp_path / "cat" / f"{index}.png")
    steps = [transforms.RandomResizedCrop(8), transforms.ColorJitter(0.5), transforms.ToTensor()]
    dataset = datasets.ImageFolder(tmp_path, transforms.Compose(steps))
    dataset = torch.utils.data.Subset(dataset, range(8))
    state = torch.get_rng_state()
    one, other = (bf.Loader(dataset, batch_size=8, workers=n) for n in (0, 3))
    assert np.array_equal(images := one.peek()["image"], other.peek()["image"])
    assert len(np.unique(images, axis=0)) == 8
    assert torch.equal(torch.get_rng_state(), state)
    assert "thread_safe" not in other.explain()
    steps.append(transforms.Lambda(lambda image: image))  # nothing is known of this
    assert "thread_safe" in other.explain()


@pytest.mark.frameworks
def test_a_data_sets_draws_and_the_models_dropout_leave_each_other_alone():
    import torch

    class Noisy(Drawing):
        def __getitem__(self, index):
            return {"draws": torch.rand(3)}

    expected, own = draws(Noisy()), torch.Generator().manual_seed(3)
    torch.manual_seed(3)
    with bf.Loader(Noisy(), batch_size=1, epochs=2, workers=2) as loader:
        for batch, row in zip(loader, expected, strict=True):
            assert np.array_equal(batch["draws"][0], row)
            assert torch.equal(torch.rand(9999), torch.rand(9999, generator=own))
    assert len(np.unique(expected)) == expected.size


def test_an_address_in_place_of_a_source_is_quoted_without_its_secrets():
    with pytest.raises(TypeError, match=r"bf\.open\('http://127\.0\.0\.1/set'\)"):
        bf.Loader("http://me:word@127.0.0.1/set?sig=abc")


def test_a_data_set_in_a_loader_keeps_the_look_of_its_method():
    class Numbers:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            """One number."""
            return {"number": index}

    numbers = Numbers()
    bf.Loader(numbers).peek()
    assert (numbers.__getitem__.__name__, Numbers.__getitem__.__doc__) == (
        "__getitem__",
        "One number.",
    )
