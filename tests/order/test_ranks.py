import pytest
from support.streams import labels, numbers

import batchfeed as bf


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
    ],
)
def test_auto_asks_the_launcher(monkeypatch, variables, expected):
    for assignment in variables.split():
        monkeypatch.setenv(*assignment.split("="))
    assert first_batch(shard="auto") == expected


def test_auto_is_resolved_at_first_use(monkeypatch):
    loader = bf.Loader(numbers(4), batch_size=2, shard="auto")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert labels(loader) == [[1, 3]]


def test_no_shard_inside_a_job_warns_once(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = bf.Loader(numbers(2), batch_size=2)
    with pytest.warns(bf.LoaderWarning, match="rank 1 of 2"):
        assert labels(loader) == [[0, 1]]
    assert labels(loader) == [[0, 1]]
    assert first_batch(shard=(0, 1)) == [0, 1]


def test_a_rank_outside_the_world(monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="RANK=2 and WORLD_SIZE=2"):
        first_batch(shard="auto")
