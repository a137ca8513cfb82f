import os

import pytest

from batchfeed.storage.shard_names import shard_paths

NAMES = [
    *("a-00000-of-00002", "a-00001-of-00002", "b-00000-of-00001.gz"),
    *("s-08.tar", "s-09.tar", "s-10.tar", "odd,name@2"),
]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        (tmp_path / name).touch()


@pytest.mark.parametrize(
    ("pattern", "places"),
    [
        ("a-*", [0, 1]),
        ("a@2", [0, 1]),
        ("a@*", [0, 1]),
        ("b@1.gz", [2]),
        ("b-*, a-*,", [2, 0, 1]),
        (["s-10.tar", "a@2"], [5, 0, 1]),
        ("s-{08..10}.tar", [3, 4, 5]),
        ("s-{10..09}.tar,{b,a}-00000*", [5, 4, 2, 0]),
        ("odd,name@2", [6]),
    ],
)
def test_patterns(pattern, places):
    assert shard_paths(pattern) == [os.path.abspath(NAMES[place]) for place in places]


@pytest.mark.parametrize("pattern", ["c-*", "a-*,c-*", "a@3", "s-{08..99999999999}.tar", ",", ""])
def test_every_part_must_match(pattern):
    with pytest.raises(FileNotFoundError):
        shard_paths(pattern)


def test_a_comma_in_the_folder_is_no_separator(tmp_path):
    (tmp_path / "x,y").mkdir()
    (tmp_path / "x,y" / "f1").touch()
    assert shard_paths("x,y/f*") == [str(tmp_path / "x,y" / "f1")]
