import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.streams import labels, numbers
from support.workers import eventually

import batchfeed as bf

# What `srun -n 8 --pty bash` sets.
SHELL = (
    "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8 "
    "SLURM_PTY_PORT=40000 SLURM_JOB_NAME=bash"
)


def first_batch(**options):
    return bf.Loader(numbers(12), batch_size=2, **options).peek()["label"].tolist()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", [0, 1]),
        ("RANK=1 WORLD_SIZE=3", [1, 4]),
        ("HOROVOD_RANK=2 HOROVOD_SIZE=3", [2, 5]),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2", [1, 3]),
        ("PMI_RANK=1 PMI_SIZE=2", [1, 3]),
        ("SLURM_PROCID=3 SLURM_NTASKS=4", [3, 7]),
        (
            "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2",
            [0, 2],
        ),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=5", [0, 1]),  # a batch script, not srun
        ("SLURM_PROCID=1 SLURM_NTASKS=2 RANK=5 WORLD_SIZE=6", [5, 11]),  # torchrun under srun
        (SHELL, [0, 1]),
        (f"{SHELL} PMI_RANK=0 PMI_SIZE=8", [0, 1]),
        (f"{SHELL} PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2", [0, 2]),  # mpirun in that shell
        (f"{SHELL} RANK=0 WORLD_SIZE=3", [0, 3]),
    ],
)
def test_auto_asks_the_launcher(monkeypatch, variables, expected):
    for assignment in variables.split():
        monkeypatch.setenv(*assignment.split("="))
    assert first_batch(shard="auto") == first_batch() == expected
    assert first_batch(shard=(0, 1)) == [0, 1]


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="tasks are looked up in /proc")
@pytest.mark.parametrize(("task", "expected"), [(["sh"], [0, 1]), (["sh", "-c", "read x"], [0, 8])])
def test_an_srun_typed_into_slurms_shell_is_a_job(monkeypatch, task, expected):
    with subprocess.Popen(task, stdin=subprocess.PIPE) as process:
        eventually(Path(f"/proc/{process.pid}/cmdline").read_bytes)
        for assignment in f"{SHELL} SLURM_TASK_PID={process.pid}".split():
            monkeypatch.setenv(*assignment.split("="))
        assert first_batch() == expected


@pytest.mark.parametrize("sampler", [None, bf.samplers.Buckets([1, 2, 3, 4])])
def test_a_job_that_begins_late_is_noticed(monkeypatch, sampler):
    loader = bf.Loader(numbers(4), batch_size=2, sampler=sampler)
    assert (len(loader), loader.peek()["label"].tolist()) == (2, [0, 1])
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert (len(loader), labels(loader)) == (1, [[1, 3]])


@pytest.mark.parametrize(
    ("distributed", "on_tpus", "expected"),
    [
        (SimpleNamespace(), False, [2, 5]),  # before 0.5.1
        (SimpleNamespace(is_initialized=lambda: True), False, [2, 5]),
        (SimpleNamespace(is_initialized=lambda: False), True, [2, 5]),
        (SimpleNamespace(is_initialized=lambda: False), False, [0, 1]),  # merely imported
    ],
)
def test_jax_is_asked_where_only_it_can_know(monkeypatch, tmp_path, distributed, on_tpus, expected):
    jax = SimpleNamespace(distributed=distributed, process_index=lambda: 2, process_count=lambda: 3)
    monkeypatch.setitem(sys.modules, "jax", jax)
    if on_tpus:
        (tmp_path / "libtpu.py").touch()
        monkeypatch.syspath_prepend(tmp_path)
    assert first_batch() == expected


def test_predicting_takes_every_sample_unless_it_is_told_to_shard(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for shard, expected in [(None, [0, 1, 2]), ("auto", [0, 2])]:
        loader = bf.Loader(numbers(3), keys=("label",), shard=shard)
        results = bf.inference.predict(loader, lambda values: values, field="label")
        assert [int(output) for _, output in results] == expected
        assert len(loader) == 2


def test_a_rank_outside_the_world(monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="RANK=2 and WORLD_SIZE=2"):
        first_batch(shard="auto")
