import pytest
from support.offline import OFFLINE


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device, and skips without one")


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
