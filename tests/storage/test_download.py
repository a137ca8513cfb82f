import hashlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.small import publisher
from support.streams import python

import batchfeed as bf
from batchfeed.storage.download import DownloadError, download

BODY = bytes(range(256)) * 1000
MD5 = hashlib.md5(BODY).hexdigest()


@pytest.fixture
def server():
    with publisher() as server:
        yield server


def cut(handler):
    handler.send_body(BODY[:1000], len(BODY))


def hang_up(handler):
    pass


def test_passing_failures_are_tried_again(server, tmp_path):
    for name, failures in {"a": [503, cut], "b": [hang_up, BODY[::-1]], "c": [429]}.items():
        server.answers[name] = [*failures, BODY]
        download([f"{server.url}/{name}"], str(tmp_path / name), MD5)
        assert (tmp_path / name).read_bytes() == BODY
    assert sorted(os.listdir(tmp_path)) == list("abc")


def test_the_next_address_is_tried_and_redirects_are_followed(server, tmp_path):
    def moved(handler):
        handler.send_response(302)
        handler.send_header("Location", "/new")
        handler.end_headers()

    server.answers = {"old": [moved], "new": [lambda handler: handler.send_body(BODY, None)]}
    download([f"{server.url}/gone", f"{server.url}/old"], str(tmp_path / "a"), MD5)
    assert server.requests[:3] == ["gone", "old", "new"]
    assert (tmp_path / "a").read_bytes() == BODY


@pytest.mark.parametrize(
    ("answer", "md5", "reason", "tries"),
    [
        (404, None, "404", 1),
        (500, None, "500", 3),
        (cut, None, "not completed", 3),
        (b"<html>", MD5, f"not the published {MD5}", 3),
    ],
)
def test_a_failure_is_named_and_leaves_nothing(server, tmp_path, answer, md5, reason, tries):
    server.answers["a.gz"] = [answer]
    with pytest.raises(DownloadError, match=reason) as caught:
        download([f"{server.url}/a.gz"], str(tmp_path / "a.gz"), md5)
    assert str(tmp_path / "a.gz") in str(caught.value) and server.url in str(caught.value)
    assert isinstance(caught.value, bf.Error)
    assert (len(server.requests), os.listdir(tmp_path)) == (tries, [])


def test_a_silent_server_is_given_up(server, tmp_path, monkeypatch):
    monkeypatch.setattr("batchfeed.storage.remote.transfers._LONGEST_SILENCE", 0.05)
    done = threading.Event()
    server.answers["a"] = [lambda handler: done.wait(10)]
    with pytest.raises(DownloadError, match="Timeout"):
        download([f"{server.url}/a"], str(tmp_path / "a"))
    done.set()


def test_a_local_fault_is_not_blamed_on_the_server(server, tmp_path):
    def full_disk(path):
        raise OSError(28, "No space left on device")

    server.answers["a"] = [BODY]
    with pytest.raises(OSError, match="No space"):
        download([f"{server.url}/a"], str(tmp_path / "a"), check=full_disk)
    assert (server.requests, os.listdir(tmp_path)) == (["a"], [])


def test_ranks_share_one_download_and_never_see_a_part(server, tmp_path):
    (tmp_path / "ranks").mkdir()
    seen = []

    def slowly(handler):
        cut(handler)
        while len(os.listdir(tmp_path / "ranks")) < 3:
            time.sleep(0.01)
        seen.append((tmp_path / "a").exists())
        handler.wfile.write(BODY[1000:])

    server.answers["a"] = [slowly]
    program = """
        import os, sys
        from batchfeed.storage.download import download
        url, folder, rank = sys.argv[1:]
        open(f"{folder}/ranks/{rank}", "w").close()
        download([url], f"{folder}/a")
        print(os.path.getsize(f"{folder}/a"))
    """
    with ThreadPoolExecutor(3) as pool:
        sizes = list(pool.map(lambda r: python(program, f"{server.url}/a", tmp_path, r), range(3)))
    assert (list(map(int, sizes)), seen, server.requests) == ([len(BODY)] * 3, [False], ["a"])


def test_a_terminal_gets_a_bar(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    server.answers["a.gz"] = [BODY]
    download([f"{server.url}/a.gz"], str(tmp_path / "a.gz"))
    assert "256000/256000" in capsys.readouterr().err
