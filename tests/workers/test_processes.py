"""Worker processes give the bytes that threads give, whatever happens to them."""

import os
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import pytest
from support.streams import frozen, labels, numbers, python
from support.workers import busy_loader, dying_once, eventually, is_alive, with_pid

import batchfeed as bf
from batchfeed.loader import prefetch
from batchfeed.workers import processes

linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks at /proc")


def test_the_bytes_are_those_of_threads_though_a_worker_is_killed(photos, tmp_path, caplog):
    killer = dying_once(tmp_path / "mark", bf.open(photos).key(9))
    with busy_loader(photos, killer, workers=bf.Processes(2), splits=2) as loader:
        first, batches = loader.peek(), list(loader)
    assert frozen(batches) == frozen(busy_loader(photos, dict.copy, workers=2, splits=2))
    assert frozen(first) == frozen(batches[0])
    assert all(value.flags.writeable for value in first[0].values() if hasattr(value, "flags"))
    assert f"process {(tmp_path / 'mark').read_text()} was killed by SIGKILL" in caplog.text


def test_batches_outlive_their_worker_and_a_jump_drops_the_work_ahead(photos):
    expected = frozen(busy_loader(photos, dict.copy, workers=0, keys=("image",)))
    options = {"workers": bf.Processes(1), "keys": ("image", "pid")}
    with busy_loader(photos, with_pid(), **options) as loader:
        batches = iter(loader)
        image, pids = next(batches)
        state = loader.state_dict()
        os.kill(int(pids[0]), signal.SIGKILL)
        assert frozen([batch[:1] for batch in batches]) == expected[1:]
        loader.load_state_dict(state)
        assert frozen([batch[:1] for batch in loader]) == expected[1:]
    assert frozen([image]) == expected[0]


def test_a_sample_that_kills_every_worker_is_named_after_the_batches_before_it(photos):
    key = bf.open(photos).key(5)
    ops = [lambda sample: os._exit(7) if sample["key"] == key else sample, bf.ops.Resize((8, 8))]
    with bf.Loader(bf.open(photos), ops, batch_size=4, workers=bf.Processes(2)) as loader:
        batches = iter(loader)
        assert len(next(batches)["key"]) == 4
        with pytest.raises(bf.SampleError, match=r"kills every worker.*status 7") as caught:
            next(batches)
    assert (caught.value.key, caught.value.index) == (key, 5)
    assert key in str(caught.value)


def test_an_error_keeps_its_cause_and_its_traceback():
    class Picky(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")
            self.lock = threading.Lock()

    def fussy(sample):
        if sample["label"] == 3:
            raise Picky("this", "that") from KeyError("deeper")
        return sample

    with bf.Loader(numbers(6), [fussy], batch_size=2, workers=bf.Processes(1)) as loader:
        batches = iter(loader)
        assert labels([next(batches)]) == [[0, 1]]
        with pytest.raises(bf.SampleError, match="fussy") as caught:
            next(batches)
    cause = caught.value.__cause__
    assert (caught.value.index, type(cause), str(cause)) == (3, Picky, "this and that")
    assert cause.__cause__.args == ("deeper",)
    assert 'raise Picky("this", "that")' in "".join(traceback.format_exception(caught.value))


def test_replaced_samples_are_listed_with_their_causes(photos, tmp_path):
    for number, path in enumerate(sorted(photos.rglob("*.jpg"))[:6]):
        (tmp_path / f"{number}.jpg").write_bytes(path.read_bytes() if number != 2 else b"no")
    source, options = bf.sources.Images(tmp_path / "*.jpg"), {"on_error": "replace"}
    with bf.Loader(source, workers=bf.Processes(1), **options) as loader:
        assert frozen(loader) == frozen(bf.Loader(source, **options))
    assert [(error.index, type(error.__cause__)) for error in loader.errors] == [
        (2, bf.FormatError)
    ]


def test_what_cannot_be_sent_or_loaded_is_explained():
    lock = threading.Lock()
    with pytest.raises(bf.Error, match=r"cannot be sent to a worker.*lock"):
        bf.Loader(numbers(2), [lambda sample: lock and sample], workers=bf.Processes(1)).peek()

    class Homesick:
        def __call__(self, sample):
            return sample

        def __reduce__(self):
            return __import__, ("a_module_of_the_parent",)

    with pytest.raises(bf.Error, match=r"cannot load.*a_module_of_the_parent"):
        bf.Loader(numbers(2), [Homesick()], workers=bf.Processes(1)).peek()
    with pytest.raises(bf.Error, match="cannot be sent back"):
        bf.Loader(numbers(2), collate=lambda _: threading.Lock(), workers=bf.Processes(1)).peek()


@linux
def test_pixels_lie_in_a_few_shared_blocks_that_hold_no_descriptors_and_need_no_dev_shm():
    program = """
        import resource, numpy as np, batchfeed as bf
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        def shared():
            lines = [line.split() for line in open("/proc/self/maps") if "memfd:batchfeed" in line]
            return [range(*(int(end, 16) for end in line[0].split("-"))) for line in lines]
        images = np.arange(100, dtype=np.uint8)[:, None, None, None] + np.zeros((300, 300, 3), "u1")
        source = bf.sources.Arrays(image=images)
        loader = bf.Loader(source, [lambda sample: sample], workers=bf.Processes(1))
        for batch in loader:
            assert any(batch["image"].ctypes.data in span for span in shared())
            assert len(shared()) <= 8
        kept = [batch["image"] for batch in loader]
        assert "/dev/shm" not in open("/proc/self/maps").read()
        loader.close()
        assert (np.concatenate(kept) == images).all()
        del kept, batch
        print(len(shared()))
    """
    assert python(program) == "0\n"


STUCK = """
import os, sys, numpy as np, batchfeed as bf
def op(sample):
    os.write(1, b"%d\\n" % os.getpid())
    sum(range(10**15))  # never lets go of the GIL
loader = bf.Loader(bf.sources.Arrays(label=np.arange(9)), [op], workers=bf.Processes(2))
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
next(iter(loader))
"""


@linux
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_is_left_when_the_parent_is_killed(tmp_path, number):
    (tmp_path / "unguarded.py").write_text(STUCK)
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, tmp_path / "unguarded.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(scratch)},
    ) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        assert all("/dev/shm" not in Path(f"/proc/{pid}/maps").read_text() for pid in workers)
        parent.send_signal(number)
        errors = parent.communicate(timeout=30)[1]
    eventually(lambda: not any(map(is_alive, workers)))
    assert errors.count(b"Traceback") == (number == signal.SIGINT)
    assert list(scratch.iterdir()) == []


def test_a_dropped_loader_ends_its_processes_and_a_fork_does_not():
    program = """
        import os, warnings, numpy as np, batchfeed as bf
        warnings.simplefilter("ignore", DeprecationWarning)
        source = bf.sources.Arrays(label=np.arange(9))
        loader = bf.Loader(source, [lambda s: {"pid": os.getpid()}], workers=bf.Processes(1))
        pid = loader.peek()["pid"][0]
        if not (child := os.fork()):
            raise SystemExit(int(loader.peek()["pid"][0] == pid))
        assert os.waitpid(child, 0)[1] == 0
        assert {batch["pid"][0] for batch in loader} == {pid}
        del loader
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            print("gone")
    """
    assert python(program) == "gone\n"


def test_tiny_steps_come_in_order_though_a_group_of_them_loses_its_worker(monkeypatch, caplog):
    images = np.random.default_rng(0).integers(0, 256, (3000, 28, 28, 1), np.uint8)
    source, options = bf.sources.Arrays(image=images), {"batch_size": 32, "shuffle": True}
    call, deaths = processes._Process.call, iter([True])

    def dying(worker, request):
        if len(request.steps) > 1 and next(deaths, False):
            worker._process.kill()
        return call(worker, request)

    monkeypatch.setattr(prefetch, "_GROUP_SECONDS", 1e9)
    monkeypatch.setattr(processes._Process, "call", dying)
    with bf.Loader(source, bf.recipes.digits(), workers=bf.Processes(2), **options) as loader:
        assert frozen(loader) == frozen(bf.Loader(source, bf.recipes.digits(), **options))
    assert "a worker was lost" in caplog.text


def test_explain_suggests_processes_only_when_python_dominates(photos):
    heavy = bf.Loader(numbers(8), [lambda sample: sum(range(300_000)) and sample], batch_size=4)
    light = bf.Loader(bf.open(photos), [bf.ops.Resize((900, 900)), dict.copy], workers=0)
    list(heavy), list(light)
    assert "bf.Processes" in heavy.explain()
    assert "bf.Processes" not in light.explain() + bf.Loader(numbers(8)).explain()
    assert "2 processes" in bf.Loader(numbers(8), workers=bf.Processes(2)).explain()


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: bf.Processes(0), ValueError),
        (lambda: bf.Processes(1.5), TypeError),
        (lambda: bf.Ray(0), ValueError),
        (lambda: bf.Ray(1, options=["num_cpus"]), TypeError),
        (lambda: bf.Loader(numbers(2), workers=bf.Processes), TypeError),
    ],
)
def test_wrong_options_are_refused(make, error):
    with pytest.raises(error):
        make()


def test_importing_batchfeed_loads_no_process_machinery():
    program = "import sys, batchfeed; print({'multiprocessing', 'cloudpickle'} & set(sys.modules))"
    assert python(program) == "set()\n"
