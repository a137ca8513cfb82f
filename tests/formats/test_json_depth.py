import json
import random

import pytest

import batchfeed as bf
from batchfeed.formats import json_depth
from batchfeed.formats.json_text import read_json


def value_of(levels, rng):
    """Nested exactly that deeply, with strings that look like structure."""

    def text():
        return "".join(rng.choices('[]{}"\\\\é😀a', k=rng.randrange(6)))

    if not levels:
        return text()
    items = [value_of(levels - 1, rng), value_of(rng.randrange(levels), rng), text()]
    rng.shuffle(items)
    return items if rng.random() < 0.5 else {f"{n}{text()}": item for n, item in enumerate(items)}


@pytest.mark.parametrize("piece", [1, 7, 1 << 20])
def test_only_brackets_outside_strings_count(monkeypatch, piece):
    monkeypatch.setattr(json_depth, "_PIECE", piece)
    rng = random.Random(0)
    for _ in range(50):
        levels = rng.randrange(1, 6)
        text = json.dumps(value_of(levels, rng), ensure_ascii=rng.random() < 0.5)
        assert json_depth.too_deep_at(text, levels) is None
        assert text[json_depth.too_deep_at(text, levels - 1)] in "[{"


def test_a_mistake_before_the_deep_place_is_reported_first(tmp_path):
    (path := tmp_path / "a.json").write_text('[name", "' + "[" * 200 + '"]')
    with pytest.raises(bf.FormatError, match="column 2: bad JSON: expecting value"):
        read_json(str(path))
