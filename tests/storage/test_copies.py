"""Local copies of remote stretches."""

import threading
from pathlib import Path

import pytest
from support.images import noise
from support.records import put

import batchfeed as bf
import batchfeed._native as _native
from batchfeed.storage.base import FileRange
from batchfeed.storage.copies import Copy
from batchfeed.storage.remote.store import RemoteStore

DATA = noise(50, 50).tobytes()


@pytest.fixture
def copy(site):
    put(site.folder / "a", DATA)
    store, spares = RemoteStore(), []

    def copy(start, stop, lane=None):
        part = FileRange(f"{site.url}/a", start, stop)
        return Copy(store, part, lane or _native.Lane(None, 0), spares)

    return copy


def test_a_file_is_used_again_once_it_is_free_and_keeps_nothing_old(copy):
    first, second = copy(0, 5000), copy(10, 20)
    assert Path(first.path).read_bytes() == DATA[:5000]
    path, first = first.path, None
    third = copy(7000, 7100)
    assert third.path == path != second.path
    assert Path(third.path).read_bytes() == DATA[7000:7100]


def test_old_content_does_not_fill_up_a_stretch_that_ends_early(copy):
    copy(0, 5000)
    with pytest.raises(bf.FormatError, match="ends before byte 9000"):
        copy(7000, 9000)


def test_cancelling_ends_a_copy_that_is_waiting(copy, site):
    lane, done = _native.Lane(None, 0), threading.Event()
    site.intercept = lambda handler: lane.cancel() or done.wait(30)
    with pytest.raises(_native.Cancelled):
        copy(0, 5000, lane)
    done.set()
