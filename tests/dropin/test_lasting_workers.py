"""Persistent workers outlive what would end PyTorch's own."""

import pytest
from support.streams import python

pytestmark = pytest.mark.frameworks

PROGRAM = """
import gc, os, signal, time
from batchfeed.torch import DataLoader

os.setpgrp()
signal.signal(signal.SIGINT, signal.default_int_handler)
loader = DataLoader(range(4), 2, num_workers=1, persistent_workers=True, timeout=60)
print([batch.tolist() for batch in loader])
if (child := os.fork()) == 0:
    del loader
    gc.collect()
    os._exit(0)
os.waitpid(child, 0)
try:
    os.killpg(os.getpid(), signal.SIGINT)
    time.sleep(60)
except KeyboardInterrupt:
    print([batch.tolist() for batch in loader])
"""


def test_they_outlive_a_fork_that_drops_the_loader_and_a_terminals_ctrl_c():
    pytest.importorskip("torch")
    assert python(PROGRAM, PYTHONUNBUFFERED="1").splitlines() == ["[[0, 1], [2, 3]]"] * 2
