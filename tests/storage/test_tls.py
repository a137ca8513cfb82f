"""HTTPS, with certificates from an authority that is made for the test."""

import datetime
import ssl
from contextlib import ExitStack

import pytest
from support.stores import Proxy
from support.streams import frozen, python

import batchfeed as bf

LONG_AGO = {"not_before": datetime.datetime(2001, 1, 1), "not_after": datetime.datetime(2002, 1, 1)}


@pytest.fixture
def secured(site, authority):
    """Puts the site behind a certificate for a name, and gives its address."""
    with ExitStack() as proxies:

        def secure(name="127.0.0.1", **validity):
            proxy = Proxy(site.server_port, tls=authority.serving(name, **validity))
            return f"https://127.0.0.1:{proxies.enter_context(proxy).port}"

        yield secure


@pytest.fixture
def trusting(authority):
    return {"ssl": ssl.create_default_context(cafile=authority.pem)}


def stream(source, **more):
    ops, keys = [bf.ops.RandomResizedCrop(8)], ("image", "label")
    with bf.Loader(source, ops, batch_size=3, keys=keys, **more) as loader:
        return frozen(list(loader)), loader.state_dict()


def test_files_and_shards_from_a_trusted_server(pets, secured, trusting):
    bf.writers.write_shards(bf.open(pets), pets.parent / "shards", "tar", shards=2)
    url = secured()
    for name, order in [("pets", {}), ("shards", {"sampler": bf.samplers.Blocks(2)})]:
        there = bf.open(f"{url}/{name}", storage_options=trusting)
        assert stream(there, **order) == stream(bf.open(pets.parent / name), **order)


def test_the_usual_variable_names_an_authority_also_for_workers(secured, authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority.pem)
    code = """
        import sys
        import batchfeed as bf
        loader = bf.Loader(bf.open(sys.argv[1]), batch_size=6, workers=bf.Processes(1))
        print(*next(iter(loader))["label"])
    """
    assert python(code, f"{secured()}/pets").split() == list("000111")


@pytest.mark.parametrize(
    ("certificate", "is_trusted", "reason"),
    [
        ({}, False, "unable to get local issuer certificate"),
        ({"name": "other.test"}, True, "mismatch"),
        (LONG_AGO, True, "has expired"),
    ],
)
def test_a_bad_certificate_stops_at_once(site, secured, trusting, certificate, is_trusted, reason):
    url = secured(**certificate)
    with pytest.raises(OSError, match=f"{reason}.*{url}/pets") as caught:
        bf.open(f"{url}/pets?token=hunter2", storage_options=trusting if is_trusted else None)
    assert "hunter2" not in str(caught.value) and "Gave up" not in str(caught.value)
    assert site.requests == []


def test_one_source_s_trust_is_not_lent_to_another(secured, trusting):
    url = f"{secured()}/pets"
    assert len(bf.open(url, storage_options=trusting)) == 6
    with pytest.raises(OSError, match="certificate verify failed"):
        bf.open(url)


def test_a_bad_certificate_in_mid_run_is_not_hidden_by_replacing(site, secured, trusting):
    source, elsewhere = (
        bf.open(f"{secured()}/pets", storage_options=trusting),
        secured("other.test"),
    )
    site.intercept = lambda h: h.path.endswith("1.jpg") and h.answer(302, Location=elsewhere)
    with pytest.raises(bf.SampleError, match=r"(?s)cat/1\.jpg.*mismatch"):
        stream(source, on_error="replace")
