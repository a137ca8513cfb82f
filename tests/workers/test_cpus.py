import math
import os

import pytest

from batchfeed.workers import cpus


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "300000 100000\n"}, 3),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        (
            "0::/job/step",
            {"job/cpu.max": "150000 100000", "job/step/cpu.max": "400000 100000"},
            1.5,
        ),
        (
            "4:cpu,cpuacct:/docker/abc",
            {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            2,
        ),
        (
            "4:cpu:/",
            {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"},
            math.inf,
        ),
    ],
)
def test_cgroup_quota(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpus.cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("own", "launcher", "quota", "ranks", "expected"),
    [
        (8, 8, 3, 1, 3),
        (2, 8, math.inf, 1, 2),
        (16, 16, math.inf, 4, 4),
        (4, 16, math.inf, 4, 4),  # each rank is pinned to CPUs of its own
        (16, 16, 8, 4, 2),
        (2, 2, math.inf, 4, 1),
    ],
)
def test_default_workers(monkeypatch, own, launcher, quota, ranks, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(launcher if pid else own), False)
    monkeypatch.setattr(cpus, "cpu_quota", lambda: quota)
    for name, value in {"RANK": 0, "WORLD_SIZE": 2 * ranks, "LOCAL_WORLD_SIZE": ranks}.items():
        monkeypatch.setenv(name, str(value))
    assert cpus.default_workers() == expected
