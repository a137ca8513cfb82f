"""Threads start late, end promptly and never hold up the process."""

import os
import signal
import subprocess
import sys
import threading

import pytest
from support.streams import numbers, python

import batchfeed as bf

LOADER = """
import os, sys, time
import batchfeed as bf
def make(*extra, **options):
    chain = [*extra, *bf.recipes.imagenet_train(64)]
    return bf.Loader(bf.open(sys.argv[1]), chain, **{"batch_size": 4, "workers": 2} | options)
"""


def run(program, photos):
    return subprocess.run(
        [sys.executable, "-c", LOADER + program, photos], capture_output=True, text=True, timeout=60
    )


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="threads are counted through /proc")
def test_no_thread_outlives_its_loader(photos):
    program = """
count = lambda: len(os.listdir("/proc/self/task"))
before = count()
for closes in (False, True):
    loader = make(dict.copy)
    batches = iter(loader)
    assert count() == before
    next(batches)
    assert count() > before
    if closes:
        loader.close()
    else:
        del loader, batches
    while count() > before:
        time.sleep(0.01)
"""
    done = run(program, photos)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "extra", ["", "dict.copy", "lambda s: time.sleep(600 * (s['label'] > 0)) or s"]
)
def test_a_half_read_iterator_in_a_global_does_not_hold_up_the_exit(photos, extra):
    # There are more threads than stuck rows, as a later step may claim its threads first.
    done = run(
        f"batches = iter(make([{extra}], workers=8))\nnext(batches)\nraise KeyError('stop')", photos
    )
    assert done.returncode == 1
    assert done.stderr.endswith("KeyError: 'stop'\n")


@pytest.mark.parametrize(
    "loader",
    [
        "make(epochs=None)",
        "make(bf.ops.Resize((3000, 3000)), batch_size=5000, last_batch='pad')",
        "make(bf.ops.Resize((3000, 3000)), batch_size=5000, last_batch='pad', workers=0)",
        "make(lambda sample: time.sleep(600))",
    ],
)
def test_ctrl_c_ends_a_run_however_long_the_step(photos, loader):
    program = f"""
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
for batch in {loader}:
    pass
"""
    done = run(program, photos)
    assert done.returncode == -signal.SIGINT
    assert done.stderr.count("Traceback") == 1
    assert done.stderr.endswith("KeyboardInterrupt\n")


def test_a_loader_inherited_through_a_fork_restarts(photos):
    done = run(
        """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
loader = make(dict.copy, shuffle=True)
batches = iter(loader)
next(batches)
child = os.fork()
print(sum(float(batch["image"].sum()) for batch in batches), flush=True)
if child:
    assert os.waitpid(child, 0)[1] == 0
""",
        photos,
    )
    assert (done.returncode, done.stderr) == (0, "")
    first, second = done.stdout.split()
    assert first == second


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="mappings are read from /proc")
def test_kept_batches_hold_no_file_descriptors_and_no_shared_memory(photos):
    program = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
loader = make(batch_size=1, epochs=20)
kept = list(loader)
print(len(kept), "/dev/shm" in open("/proc/self/maps").read())
"""
    assert python(LOADER + program, photos) == "420 False\n"


def test_closing_from_another_thread_wakes_the_consumer():
    entered, release = threading.Event(), threading.Event()
    loader = bf.Loader(
        numbers(4), [lambda sample: (entered.set(), release.wait(), sample)[2]], workers=1
    )
    closer = threading.Thread(target=lambda: (entered.wait(), loader.close()), daemon=True)
    closer.start()
    with pytest.raises(bf.Error, match="closed"):
        next(iter(loader))
    release.set()
    closer.join()


def test_an_error_ends_the_workers_without_the_collector(photos):
    program = """
import gc, itertools, threading
gc.disable()
failing = [lambda s: sys.exit(3), lambda s: 1 / 0]
for workers, op in itertools.product([2, bf.Processes(1)], failing):
    loader = make(op, workers=workers)
    try:
        list(loader)
    except (SystemExit, bf.SampleError):
        del loader
    while threading.active_count() > 1:
        time.sleep(0.01)
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        print("no child")
"""
    assert python(LOADER + program, photos) == "no child\n" * 4


def test_a_batch_in_shared_memory_stays_as_it_was_in_a_forked_child(photos):
    program = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
ops = bf.recipes.imagenet_train(224)
batches = iter(bf.Loader(bf.open(sys.argv[1]), ops, epochs=None, workers=bf.Processes(1)))
batch = next(batches)
before, (signal, go) = batch["image"].copy(), os.pipe()
if not (child := os.fork()):
    os.read(signal, 1)
    os._exit(int((batch["image"] != before).any()))
for _ in range(30):
    batch = next(batches)
os.write(go, b".")
print(os.waitpid(child, 0)[1])
"""
    assert python(LOADER + program, photos) == "0\n"


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="mappings are read from /proc")
def test_a_few_tiny_batches_that_are_kept_hold_only_their_own_memory():
    program = """
        import gc, itertools, tracemalloc, numpy as np, batchfeed as bf
        source = bf.sources.Arrays(image=np.zeros((6400, 28, 28, 1), np.uint8))
        for workers in (2, bf.Processes(1)):
            loader = bf.Loader(source, bf.ops.Normalize(), batch_size=64, epochs=6, workers=workers)
            loader.peek()
            tracemalloc.start()
            with loader:
                kept = list(itertools.islice(loader, 0, None, 60))
            gc.collect()
            maps = [line.split()[0] for line in open("/proc/self/maps") if "memfd" in line]
            shared = sum(int(b, 16) - int(a, 16) for a, b in (span.split("-") for span in maps))
            held = tracemalloc.get_traced_memory()[0] + shared
            tracemalloc.stop()
            print(held / sum(batch["image"].nbytes for batch in kept))
    """
    on_threads, in_a_process = map(float, python(program).split())
    assert on_threads < 1.5 and in_a_process < 1.5


def test_ctrl_c_while_workers_start_or_stop_leaves_none_behind(photos):
    program = """
import itertools, signal, threading
def left():
    for _ in range(200):
        if threading.active_count() == 1:
            break
        time.sleep(0.01)
    return threading.active_count() - 1

def interrupting(method):
    original = getattr(threading.Thread, method)
    def once(*arguments):
        setattr(threading.Thread, method, original)
        original(*arguments)
        signal.raise_signal(signal.SIGINT)
    setattr(threading.Thread, method, once)

signal.signal(signal.SIGINT, signal.default_int_handler)
for workers, method in itertools.product([2, bf.Processes(1)], ["start", "join"]):
    loader = make(dict.copy, workers=workers)
    interrupting(method)
    try:
        next(iter(loader))
        loader.close()
    except KeyboardInterrupt:
        print("heard")
    del loader
    print(left())
"""
    assert run(program, photos).stdout.split() == ["heard", "0"] * 4
