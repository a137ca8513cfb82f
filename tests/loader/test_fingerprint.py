"""A state knows its data: other data is refused, and data that was only moved is not."""

import random
import shutil
import threading

import numpy as np
import pytest
from support.images import encode, noise
from support.records import write_examples
from support.streams import labels, numbers
from support.web import website

import batchfeed as bf
from batchfeed.sources import Arrays, Concat, Subset


def resumed(saved, other, **options):
    first, second = (bf.Loader(source, batch_size=2, **options) for source in (saved, other))
    second.load_state_dict(first.state_dict() | {"offset": 2})
    return second


def refused(saved, other, field):
    with pytest.raises(bf.StateError, match=f"other data.*'{field}'"):
        resumed(saved, other)


@pytest.fixture
def copy(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "elsewhere", copy_function=shutil.copyfile)


def test_a_copy_resumes_and_no_path_is_saved(photos, copy):
    loader = resumed(bf.open(photos), bf.open(copy), keys=("index",))
    assert next(iter(loader))[0].tolist() == [2, 3]
    assert "elsewhere" not in str(loader.state_dict())


def test_other_pixels_under_the_same_name(photos, copy):
    sorted(copy.glob("bee/*"))[2].write_bytes(encode(noise(8, 8), "JPEG"))
    refused(bf.open(photos), bf.open(copy), "image")
    loader = bf.Loader(bf.open(copy))
    loader.load_state_dict(bf.Loader(bf.open(photos)).state_dict() | {"epoch": 3, "data": ""})
    assert loader.epoch == 3


def test_other_labels(photos):
    refused(bf.open(photos), bf.sources.ImageFolder(photos, ["bee", "ant", "cat"]), "label")
    changed = np.arange(4000)
    changed[1234] = 0
    refused(numbers(4000), Arrays(label=changed), "label")


def test_one_other_file_among_many(tmp_path):
    for number in range(301):
        (tmp_path / f"{number:03}.png").write_bytes(encode(noise(2, 2), "PNG"))
    files = sorted(tmp_path.iterdir())
    refused(
        bf.sources.Images(files[:1] + files[2:]), bf.sources.Images(files[:2] + files[3:]), "key"
    )


def test_other_parts_of_one_source(photos):
    source = bf.open(photos)
    halves = [bf.sources.split(source, [10, 11], seed)[0] for seed in (0, 1, 0)]
    refused(halves[0], halves[1], "image")
    resumed(halves[0], halves[2])
    refused(source, Subset(source, range(20, -1, -1)), "image")
    refused(Concat(halves[:2]), Concat(halves[1:]), "image")
    resumed(source, Subset(source, range(21)))


def test_records_may_be_renamed_and_few_are_read(tmp_path):
    for name, first in [("a", 0), ("b", 0), ("c", 1)]:
        write_examples(tmp_path / name, [{"n": n} for n in range(first, first + 200)])
    a, b, c = (bf.sources.TFRecord(tmp_path / name, "example") for name in "abc")
    resumed(a, b)
    refused(a, c, "n")
    assert "many" not in bf.Loader(a).state_dict()["data"]


def test_a_set_that_was_put_on_a_server_resumes_after_few_requests(copy, cache):
    (copy / "ant/50% café.png").write_bytes(encode(noise(2, 2), "PNG"))
    write_examples(copy.parent / "records", [{"n": n} for n in range(1000)])

    def sources(root):
        return bf.open(f"{root}/elsewhere"), bf.sources.TFRecord(f"{root}/records", "example")

    with website(copy.parent) as site:
        served = sources(site.url)
        site.requests.clear()
        states = [bf.Loader(source).state_dict() for source in served]
    assert states == [bf.Loader(source).state_dict() for source in sources(copy.parent)]
    assert "image=" in states[0]["data"] and "n=" in states[1]["data"]
    assert len(site.requests) <= 22 + 64 + 1


def test_other_videos(tmp_path):
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        (folder := tmp_path / name / "class" / "clip").mkdir(parents=True)
        (folder / "1.png").write_bytes(encode(np.full((4, 4, 3), seed, np.uint8), "PNG"))
        shutil.copytree(folder, folder.with_name("other"))
        shutil.copytree(folder, folder.with_name("third"))
    a, b, c = (bf.sources.Frames(tmp_path / name, 1) for name in "abc")
    resumed(a, b)
    refused(a, c, "video")


class Augmenting:
    """A user's data set, with random pixels, a counter, and a lock that it makes on first use."""

    def __init__(self, first=0):
        self.first, self.reads, self.lock = first, random.randrange(1 << 30), None

    def __len__(self):
        return 6

    def __getitem__(self, index):
        self.lock, self.reads = self.lock or threading.Lock(), self.reads + 1
        image = np.random.default_rng().integers(256, size=(2, 2, 3), dtype=np.uint8)
        return {"image": image, "label": self.first + index, "reads": self.reads, "at": id(self)}


@pytest.mark.parametrize("workers", [0, bf.Processes(1)], ids=["inline", "processes"])
def test_a_users_data_set_counts_as_far_as_it_is_stable(workers):
    with resumed(Augmenting(), Augmenting(), workers=workers) as loader:
        assert labels(loader) == [[2, 3], [4, 5]]
    with pytest.raises(bf.StateError, match="'label'"):
        resumed(Augmenting(), Augmenting(1), workers=workers)


def test_a_data_sets_transform_may_change():
    class Transformed:
        def __init__(self, transform):
            self.transform = transform

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return self.transform(noise(4, 4)), index

    resumed(Transformed(np.flipud), Transformed(np.fliplr))


def test_lists_of_samples():
    refused([{"x": n} for n in range(9)], [{"x": -n} for n in range(9)], "x")


def test_data_that_has_vanished_does_not_stop_a_checkpoint(copy):
    loader = bf.Loader(bf.open(copy))
    shutil.rmtree(copy)
    assert loader.state_dict()["epoch"] == 0


def test_a_data_set_with_a_transform_is_known_by_the_names_of_its_files():
    class Folder:  # as torchvision's ImageFolder
        transform = print

        def __init__(self, pattern):
            self.imgs = [(pattern.format(number), 0) for number in range(4)]

        def __len__(self):
            return len(self.imgs)

        def __getitem__(self, index):
            return np.zeros((2, 2, 3), np.uint8), 0

    state = bf.Loader(Folder("/here/cat{}.jpg")).state_dict()
    bf.Loader(Folder("/moved/cat{}.jpg")).load_state_dict(state)
    with pytest.raises(bf.StateError, match="other data"):
        bf.Loader(Folder("/here/dog{}.jpg")).load_state_dict(state)
