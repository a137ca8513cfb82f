"""Web servers as they are: odd names, busy, silent, or without lengths."""

import email.utils
import pickle
import shutil
import threading
import time
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from support.images import encode, noise
from support.records import put
from support.streams import frozen

import batchfeed as bf
from batchfeed.core.errors import RowFaults
from batchfeed.core.executor import Executor
from batchfeed.storage.files import read_bytes
from batchfeed.storage.remote import transfers
from batchfeed.storage.remote.web import retry_after


def stream(source, **more):
    ops, keys = [bf.ops.RandomResizedCrop(8)], ("image", "label")
    return frozen(list(bf.Loader(source, ops, batch_size=3, keys=keys, **more)))


@pytest.fixture
def clock(monkeypatch):
    """The time of the retries, which passes only when they sleep or a test says so."""
    clock = SimpleNamespace(now=1.0, pauses=[])

    async def sleep(seconds):
        clock.pauses.append(seconds)
        clock.now += seconds

    monkeypatch.setattr(transfers, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(transfers, "sleep", sleep)
    return clock


def test_an_index_page_gives_every_name_as_it_is(pets, site):
    names = ["potter's wheel", "R&D", "C#", "50%", "a+b", "née", 'the "one"', "z%20x", "z x", "a?"]
    for n, name in enumerate(names):
        put(pets / name / f"{name}.jpg", encode(noise(9, 9, seed=n)))
    here, there = bf.open(pets), bf.open(f"{site.url}/pets")
    assert there.classes == here.classes == sorted(["cat", "dog", *names])
    assert stream(there) == stream(pickle.loads(pickle.dumps(there))) == stream(here)


def test_a_typed_address_is_escaped_and_the_names_in_a_table_are_not(pets, site):
    for n, name in enumerate(["my set/train/a%20b.jpg", "my set/train/a b.jpg"]):
        put(pets / name, encode(noise(9, 9, seed=n)))
    put(pets / "my set/train/metadata.csv", b"file_name,label\na%20b.jpg,x\na b.jpg,y\n")
    here = bf.open(pets / "my set/train")
    assert stream(bf.open(f"{site.url}/pets/my%20set/train")) == stream(here)


def test_a_split_with_a_question_mark_in_its_name(pets, site):
    for split in ("train?", "test?"):
        shutil.copytree(pets, pets.parent / "set" / split)
    assert stream(bf.open(f"{site.url}/set", split="test?")) == stream(bf.open(pets))


@pytest.mark.parametrize("ending", ["jpg", "bmp"])
def test_cut_bodies_without_a_length_are_fetched_again(pets, site, ending):
    put(pets / f"cat/a.{ending}", encode(noise(9, 9), {"jpg": "JPEG", "bmp": "BMP"}[ending]))
    tries = Counter()

    def sent(target, body):
        tries[target] += 1
        return body[: len(body) // 2] if tries[target] in (1, 2, 3, 5) else body

    site.has_length, site.validator, site.sent = False, None, sent
    assert stream(bf.open(f"{site.url}/pets"), on_error="replace") == stream(bf.open(pets))


@pytest.mark.parametrize("status", [429, 503])
def test_a_server_that_is_busy_at_opening_is_waited_for(site, clock, status):
    site.intercept = lambda handler: clock.now < 21 and handler.answer(status)
    assert len(bf.open(f"{site.url}/pets")) == 6


def test_retry_after_is_obeyed(site, clock):
    site.intercept = lambda handler: clock.now < 6 and handler.answer(429, Retry_After=5)
    assert len(bf.open(f"{site.url}/pets")) == 6
    assert clock.pauses == [pytest.approx(5.05, abs=0.05)]
    in_a_day = email.utils.formatdate(time.time() + 86400, usegmt=True)
    assert (round(retry_after(in_a_day), -4), retry_after("soon")) == (90000, 0)


def test_silence_counts_against_the_patience(site, clock, monkeypatch):
    monkeypatch.setenv("BATCHFEED_RETRY_SECONDS", "4")
    monkeypatch.setattr(transfers, "_LONGEST_SILENCE", 0.2)
    done = threading.Event()

    def keep_silent(handler):
        clock.now += 2
        return done.wait(30)

    site.intercept = keep_silent
    with pytest.raises(ConnectionError, match=r"Gave up after \d tries.*Timeout"):
        bf.open(f"{site.url}/pets")
    done.set()
    assert len(site.requests) <= 2


def test_a_signed_address_and_its_redirect_are_sent_as_they_are(pets, site):
    first, second = "/a%2Fb.jpg?Credential=x%2Fy%3d&id=%7E+1", "/pets/cat/0.jpg?sig=a%2Fb%3D%7e"

    def intercept(handler):
        if handler.path == first:
            return handler.answer(302, Location=second)
        return handler.path != second and handler.answer(403)

    site.intercept = intercept
    assert bf.sources.Images(site.url + first)[0]["image"].data == read_bytes(f"{pets}/cat/0.jpg")


def test_requests_that_wait_their_turn_give_up_with_the_first(pets, site, clock, monkeypatch):
    source = bf.open(f"{site.url}/pets")
    monkeypatch.setenv("BATCHFEED_REQUESTS", "1")
    monkeypatch.setattr(transfers, "_connections", {})
    site.intercept = lambda handler: handler.answer(503)
    with pytest.raises(RowFaults) as caught:
        source.read(np.arange(6), None, Executor())
    assert [type(cause) for cause in caught.value.causes.values()] == [ConnectionError] * 6
    assert set(site.gets(".jpg")) == {"/pets/cat/0.jpg"}
