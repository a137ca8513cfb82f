"""`With`, and float or multi-hot labels on their way through the rest of the package."""

import pickle

import numpy as np
import pytest
from support import commands
from support.images import noise, write_folder
from support.streams import frozen

import batchfeed as bf
from batchfeed import ops
from batchfeed.sources import Table, With

RESIZE = [ops.Resize((8, 8))]
LABELS = {
    "fractions": np.float32([0.5, 1.5, 2, -4.25, 8, 0.125]),
    "tags": np.float32([[1, 0], [1, 1], [0, 0], [1, 0], [1, 0], [1, 0]]),
}


def test_fields_follow_their_samples_on_the_native_path(photos):
    folder = bf.open(photos)
    count = len(folder)
    source = With(folder, weight=np.arange(count) / 2, note=[f"n{i}" for i in range(count)])
    assert (source.classes, source.labels.tolist()) == (folder.classes, folder.labels.tolist())
    assert np.array_equal(source.sizes, folder.sizes) and source.key(3) == folder.key(3)
    options = {"batch_size": 8, "shuffle": True}
    keys = ("image", "label", "index")
    loader = bf.Loader(source, RESIZE, keys=(*keys, "weight", "note"), **options)
    assert "Python" not in loader.explain()
    for ours, plain in zip(loader, bf.Loader(folder, RESIZE, keys=keys, **options), strict=True):
        assert frozen(ours[:3]) == frozen(plain)
        assert (ours[3].tolist(), ours[4]) == ([i / 2 for i in ours[2]], [f"n{i}" for i in ours[2]])


def test_a_field_of_the_source_is_replaced():
    samples = [{"image": noise(4, 4), "label": 0} for _ in range(6)]
    source = pickle.loads(pickle.dumps(With(samples, label=LABELS["tags"])))
    assert np.array_equal(source.labels, LABELS["tags"]) and [*source[1]] == ["image", "label"]
    part = bf.sources.Subset(source, [1, 2])
    assert bf.Loader(part, batch_size=2).peek()["label"].tolist() == [[1, 1], [0, 0]]
    with pytest.raises(ValueError, match="6 samples, but weight has 2 values"):
        With(samples, weight=[1, 2])


def test_workers_and_caches_change_nothing_and_a_state_knows_the_fields(photos):
    def loader(offset=0, **options):
        folder = bf.open(photos)
        source = With(folder, weight=np.arange(len(folder)) + offset)
        train, _ = bf.sources.folds(source, 3, stratify=True)[0]
        return bf.Loader(train, RESIZE, batch_size=4, shuffle=True, epochs=2, **options)

    with loader(workers=bf.Processes(1), cache=bf.Cache("8MB")) as other:
        assert frozen(list(other)) == frozen(list(loader(workers=0)))
    state = loader().state_dict()
    loader().load_state_dict(state)
    with pytest.raises(bf.StateError, match="weight"):
        loader(1).load_state_dict(state)


@pytest.fixture(params=LABELS)
def labelled(request, tmp_path):
    """A table, and the labels that it must have."""
    write_folder(tmp_path / "train", 6, ["all"])
    cells = ["a", "a b", "", "a", "a", "a"] if request.param == "tags" else LABELS["fractions"]
    files = sorted((tmp_path / "train").rglob("*.jpg"))
    rows = [f"{file.name},{cell}\n" for file, cell in zip(files, cells, strict=True)]
    (tmp_path / "train.csv").write_text("id,target\n" + "".join(rows))
    tags = " " if request.param == "tags" else None
    return Table(tmp_path / "train.csv", tags=tags), LABELS[request.param]


def test_mixup_blends_labels_as_it_blends_pixels(labelled):
    table, labels = labelled
    levels = np.float32([0, 10, 20, 30, 40, 50])
    source = With(table, image=np.ones((6, 2, 2, 1), np.float32) * levels.reshape(6, 1, 1, 1))
    batch = bf.Loader(source, [ops.MixUp()], batch_size=6).peek()
    share = (batch["image"][:, 0, 0, 0] - levels) / (np.roll(levels, 3) - levels)
    expected = labels.T * (1 - share) + np.roll(labels, 3, axis=0).T * share
    assert batch["label"].dtype == np.float32 and np.allclose(batch["label"].T, expected, atol=1e-4)


@pytest.mark.parametrize("format", ["tfrecord", "tar"])
def test_shards_give_the_labels_back(labelled, format, tmp_path):
    table, labels = labelled
    bf.writers.write_shards(With(table, weight=np.arange(6) / 3), tmp_path / "shards", format)
    again = bf.open(tmp_path / "shards")
    batch = bf.Loader(again, batch_size=6, keys=("label", "weight")).peek()
    assert frozen(batch) == frozen((labels, np.arange(6) / 3))
    assert getattr(again, "classes", None) == getattr(table, "classes", None)


def test_inspect_gives_the_range_of_numbers_and_counts_tags(labelled, tmp_path, capsys):
    table, labels = labelled
    bf.writers.write_shards(table, tmp_path / "shards")
    found = commands.text(capsys, "inspect", tmp_path / "shards")
    assert ("-4.25 to 8, mean 1.3125" if labels.ndim == 1 else "2 over 6 tags") in found


def drawn(labels, count):
    sampler = bf.samplers.Balanced(labels, count)
    source = bf.sources.Arrays(number=np.arange(len(labels)))
    return bf.Loader(source, batch_size=count, sampler=sampler).peek()["number"]


def test_balanced_gives_each_tag_and_the_untagged_equal_turns():
    # Five samples share the turns of the first tag, and one has all of the second's besides.
    assert np.bincount(drawn(LABELS["tags"], 30)).tolist() == [2, 12, 10, 2, 2, 2]


def test_balanced_gives_each_range_of_fractions_equal_turns():
    values = np.r_[np.linspace(0, 0.9, 90), 5.5, 10]
    assert np.bincount(drawn(values, 60), minlength=92)[90:].tolist() == [20, 20]
