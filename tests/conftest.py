import itertools
import os
from pathlib import Path

import pytest
from support.images import write_folder

# Nothing may phone home or probe for cloud metadata.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", HF_HUB_DISABLE_TELEMETRY="1"
)
# The threads of PyTorch and OpenBLAS spin while they wait, which is slow when other cores are busy.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.fixture(scope="session")
def data():
    """The folder of real files made by others; CONTRIBUTING.md says what it holds."""
    if "BATCHFEED_TEST_DATA" not in os.environ:
        pytest.skip("BATCHFEED_TEST_DATA is not set")
    return Path(os.environ["BATCHFEED_TEST_DATA"])


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """21 small JPEGs of different sizes, in the classes ant, bee and cat. Do not change them."""
    return write_folder(tmp_path_factory.mktemp("photos"), 21)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["BATCHFEED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """An empty cache folder for one test."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BATCHFEED_CACHE", str(folder))
    return folder


_cases = itertools.count()


@pytest.fixture
def tmp_path(tmp_path_factory):
    """pytest's own are named test_..., so sources take them for splits and list all the others."""
    return tmp_path_factory.mktemp(f"case{next(_cases)}", numbered=False)
