import pytest
from support.images import encode, noise
from support.records import put
from support.web import website


@pytest.fixture
def pets(tmp_path):
    """Two classes of three images."""
    for n in range(6):
        put(tmp_path / f"www/pets/{('cat', 'dog')[n // 3]}/{n}.jpg", encode(noise(24, 24, seed=n)))
    return tmp_path / "www/pets"


@pytest.fixture
def site(pets):
    """A web server for the folder that holds `pets`."""
    with website(pets.parent) as site:
        yield site
