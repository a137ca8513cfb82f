"""Persistent workers outlive what would end PyTorch's own, and a program may end at any time."""

import subprocess
import sys

import pytest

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

half_read = iter(DataLoader(range(10), 2))
next(half_read)
"""


def test_a_fork_that_drops_the_loader_a_terminals_ctrl_c_and_an_exit_in_mid_loop():
    pytest.importorskip("torch")
    command = [sys.executable, "-u", "-c", PROGRAM]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == ["[[0, 1], [2, 3]]"] * 2
