import json
from typing import Any

import msgspec
import numpy as np
import pytest

import batchfeed as bf
from batchfeed.sources import long_json
from batchfeed.sources.long_json import NumberLists, read_in_pieces

# Each of these holds something that looks like the end of an item, or that msgspec refuses.
ITEMS = [
    {"id": 1},
    {"id": [{"id": 2}, {"id": 3}]},
    {"id": '},{"id": ]'},
    {"other": "é\ud800"},
    {"id": float("inf")},
    -1.25e-7,
    [],
]


def read(path):
    items = []
    content = read_in_pieces(str(path), {"items": (Any, items.extend)})
    return content | {"items": items}


@pytest.mark.parametrize("piece", [1, 7, 64, 300])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32-be"])
def test_pieces_of_any_size_give_what_json_gives(tmp_path, monkeypatch, piece, encoding):
    monkeypatch.setattr(long_json, "_PIECE", piece)
    rng = np.random.default_rng(piece)
    for indent in (None, 0, 2):
        items = [ITEMS[i] for i in rng.choice(7, 150, p=[0.7] + [0.05] * 6)]
        content = {"a": {"items": [1]}, "n": 1.5e-9, "items": items, "z": ITEMS}
        (path := tmp_path / "a.json").write_text(json.dumps(content, indent=indent), encoding)
        assert read(path) == content


def test_no_malformed_text_passes(tmp_path, monkeypatch):
    monkeypatch.setattr(long_json, "_PIECE", 32)
    whole, path = json.dumps({"items": [{"id": [i]} for i in range(8)], "b": 1}), tmp_path / "a"
    for at in range(len(whole)):
        for text in (whole[:at], whole[:at] + whole[at + 1 :], whole[:at] + "," + whole[at:]):
            path.write_text(text)
            try:
                expected = json.loads(text)
            except json.JSONDecodeError as error:
                with pytest.raises(bf.FormatError, match=f"line 1, column {error.colno}: "):
                    read(path)
            else:
                assert read(path) == {"items": []} | expected


def test_lists_of_numbers():
    numbers, lengths = NumberLists().parse(list(map(msgspec.Raw, ["[1, 0.1]", "[ ]", "[-3e2]"])))
    assert (numbers.tolist(), lengths.tolist()) == ([1, 0.1, -300], [2, 0, 1])


@pytest.mark.parametrize("text", ['["1"]', "[null]", "[true]", "[[1]]", "1", "[1e308]", "[1e999]"])
def test_other_lists_are_not_taken_for_numbers(text):
    assert NumberLists().parse([msgspec.Raw("[1]"), msgspec.Raw(text)]) is None
