import ssl

import pytest
import trustme
from support.images import encode, noise
from support.records import put
from support.web import website


@pytest.fixture
def pets(tmp_path):
    """Two classes of three images."""
    for n in range(6):
        put(tmp_path / f"www/pets/{('cat', 'dog')[n // 3]}/{n}.jpg", encode(noise(24, 24, seed=n)))
    return tmp_path / "www/pets"


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A certificate authority. `pem` is its file, and `serving(name)` a server's TLS context."""
    authority = trustme.CA()
    authority.pem = str(tmp_path_factory.mktemp("authority") / "ca.pem")
    authority.cert_pem.write_to_path(authority.pem)

    def serving(name, **validity):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name, **validity).configure_cert(context)
        return context

    authority.serving = serving
    return authority


@pytest.fixture
def site(pets):
    """A web server for the folder that holds `pets`."""
    with website(pets.parent) as site:
        yield site
