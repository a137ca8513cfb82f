import json
from typing import Any

import msgspec
import numpy as np
import pytest

import batchfeed as bf
import batchfeed._native as _native
from batchfeed.sources import long_json
from batchfeed.sources.long_json import read_in_pieces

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
    texts = ["[1, 0.1]", "[ ]", "[-3e2,\n1E-400,1e999,123456789012345678901234567890]"]
    numbers, lengths = _native.number_lists(list(map(msgspec.Raw, texts)))
    assert numbers.tolist() == [1, 0.1, -300, 0, np.inf, 123456789012345678901234567890.0]
    assert lengths.tolist() == [2, 0, 4]


def test_numbers_are_rounded_as_python_rounds_them():
    drawn = np.random.default_rng(0).normal(0, 300, 4000)
    texts = [f"{number:.{place % 20}f}" for place, number in enumerate(drawn)]
    numbers, _ = _native.number_lists([f"[{','.join(texts)}]".encode()])
    assert numbers.tolist() == list(map(float, texts))


@pytest.mark.parametrize("text", ['["1"]', "[null]", "[true]", "[[1]]", "1", "[{}]", '"[1]"'])
def test_other_lists_are_not_taken_for_numbers(text):
    assert _native.number_lists([msgspec.Raw("[1]"), msgspec.Raw(text)]) is None
