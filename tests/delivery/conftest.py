import pytest
from support.offline import OFFLINE


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def simulated(monkeypatch):
    """Two simulated CUDA devices, and what was done with them."""
    pytest.importorskip("torch")
    from support.slow_cuda import slow_cuda

    with slow_cuda(monkeypatch) as seen:
        yield seen


@pytest.fixture
def gpu():
    """PyTorch, on a machine with a CUDA device."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return torch
