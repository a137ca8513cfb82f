import numpy as np
import pytest
from support.streams import frozen

from batchfeed.storage.derived import atomic, derived

ARRAYS = {
    "offsets": np.arange(100),
    "none": np.zeros((0, 4), np.float32),
    "flags": np.array([[True]]),
}


@pytest.fixture
def ask(cache):
    def ask(version=1):
        calls = []
        arrays = derived("test-1", ["subject"], version, lambda: calls.append(1) or ARRAYS)
        assert frozen(arrays) == frozen(ARRAYS)
        return "built" if calls else "loaded"

    return ask


def test_arrays_are_built_once_for_each_version(ask):
    assert [ask(1), ask(1), ask(2), ask(2)] == ["built", "loaded", "built", "loaded"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: b"",
        lambda d: d[:30],
        lambda d: d[:-9],
        lambda d: d.replace(bytes([77]) + bytes(7), bytes(8)),
        lambda d: d.replace(b"(100,)", b"(10, )"),
    ],
)
def test_a_damaged_file_is_built_again(ask, cache, damage):
    ask()
    (path,) = (path for path in cache.glob("test-1/*") if not path.suffix)
    path.write_bytes(damage(path.read_bytes()))
    assert [ask(), ask()] == ["built", "loaded"]


def test_an_unusable_cache_folder_only_costs_time(ask, cache, caplog):
    (cache / "test-1").write_text("a file where the folder should be")
    assert [ask(), ask()] == ["built", "built"]
    assert "cannot write" in caplog.text


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyError), atomic(str(tmp_path / "out")) as file:
        file.write(b"half")
        assert not (tmp_path / "out").exists()
        raise KeyError
    assert list(tmp_path.iterdir()) == []
