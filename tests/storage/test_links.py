"""Symbolic links: ordinary ones are followed, and none makes a file count twice."""

import glob
import os

import pytest
from support.records import put

import batchfeed as bf
from batchfeed.storage import listing

NAMES = [f"cat/{n}.jpg" for n in range(3)] + [f"dog/{n}.jpg" for n in range(3, 6)]
CIRCLES = {
    "itself": {"latest": "."},
    "two": {"latest": ".", "again": "."},
    "parent": {"cat/up": "..", "dog/up": ".."},
    "grandparent": {"cat/top": "../.."},
}


def link(root, links):
    for name, target in links.items():
        (root / name).symlink_to(target)


def names(source, root):
    return [source.key(n).removeprefix(f"{root}/") for n in range(len(source))]


@pytest.mark.parametrize("case", CIRCLES)
def test_a_circle_gives_each_file_once(pets, case):
    link(pets, CIRCLES[case])
    source = bf.open(pets)
    assert (names(source, pets), source.classes) == (NAMES, ["cat", "dog"])
    for pattern in (pets, f"{pets}/**/*.jpg", f"{pets}/**"):
        assert names(bf.sources.Images(pattern), pets) == NAMES


@pytest.mark.parametrize("case", ["itself", "two", "parent"])
def test_a_circle_on_a_web_server(pets, site, case):
    link(pets, CIRCLES[case])
    url = f"{site.url}/pets"
    assert names(bf.sources.Images(f"{url}/**/*.jpg"), url) == NAMES


def test_folders_that_only_look_alike_are_all_read(site):
    for folder in ("a", "a/a", "a/a/a"):
        put(site.folder / folder / "x.jpg", b"")
    assert list(listing.walk(f"{site.url}/a", (".jpg",))) == ["x.jpg", "a/x.jpg", "a/a/x.jpg"]


def test_a_folder_with_a_second_name_keeps_its_real_one(pets):
    link(pets, {"best": "dog", "cat/friend": "../dog", "dog/friend": "../cat"})
    assert names(bf.sources.Images(f"{pets}/**/*.jpg"), pets) == NAMES


def test_linked_classes_and_files(pets, tmp_path):
    (view := tmp_path / "view" / "dog").mkdir(parents=True)
    link(view, {f"{n}.jpg": pets / f"dog/{n}.jpg" for n in range(3, 6)})
    link(view.parent, {"cat": pets / "cat"})
    link(pets, {"cat/back": view.parent})
    assert names(bf.open(view.parent), view.parent) == NAMES
    assert names(bf.sources.Images(f"{view.parent}/**/*.jpg"), view.parent) == NAMES


@pytest.mark.parametrize(
    "pattern",
    [
        *("*/*.jpg", "**/*.jpg", "**", "c*/[01].jpg", "*/0.jpg", "**/deep/*", "cat/../d?g/*"),
        *("./*/*/*", ".old/*", "no/*", "*/", "**/**/4*"),
    ],
)
def test_globs_match_as_pythons_do(pets, monkeypatch, pattern):
    for name in ("dog/deep/7.jpg", "cat/.8.jpg", ".old/9.jpg", "top.jpg"):
        put(pets / name, b"")
    monkeypatch.chdir(pets)
    found = filter(os.path.isfile, glob.glob(pattern, recursive=True))
    assert listing.match(pattern) == sorted(set(map(os.path.abspath, found)))
