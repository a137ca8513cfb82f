"""Which rank of a job this process is. No framework is imported to find out."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec
from pathlib import Path

# Launchers' variables for rank and world size, innermost launcher first: torchrun may itself be
# started by MPI or Slurm.
_RANKS = (
    ("RANK", "WORLD_SIZE"),
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_LOCAL_SIZES = (
    "LOCAL_WORLD_SIZE",
    "HOROVOD_LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
    "SLURM_NTASKS_PER_NODE",
)


def job_shard(uses_jax: bool = False) -> tuple[int, int]:
    """This process's (rank, world size); (0, 1) outside a job. `uses_jax` may start JAX."""
    return _from_torch() or _from_jax() or _from_environment() or _from_pod(uses_jax) or (0, 1)


def local_ranks() -> int:
    """How many ranks of the job run on this host."""
    world = job_shard()[1]
    for name in _LOCAL_SIZES:
        # Slurm writes "4(x2),3" for several hosts.
        count = os.environ.get(name, "").replace(",", "(").partition("(")[0]
        if count.isdigit():
            return max(min(int(count), world), 1)
    return world if os.environ.get("MASTER_ADDR") in ("localhost", "127.0.0.1") else 1


def _from_torch() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return distributed.get_rank(), distributed.get_world_size()


def _from_jax() -> tuple[int, int] | None:
    jax = sys.modules.get("jax")
    if jax is None or not getattr(jax.distributed, "is_initialized", bool)():
        return None
    return jax.process_index(), jax.process_count()


def _from_pod(uses_jax: bool) -> tuple[int, int] | None:
    """Ask JAX's backend, which alone knows a TPU pod's hosts, or any job's before JAX 0.5.1.

    Asking starts that backend, which takes devices, so it is not done without such a reason.
    """
    if (jax := sys.modules.get("jax")) is None:
        return None
    if uses_jax or not hasattr(jax.distributed, "is_initialized") or find_spec("libtpu"):
        return jax.process_index(), jax.process_count()
    return None


def _from_environment() -> tuple[int, int] | None:
    for rank_name, world_name in _RANKS:
        rank, world = os.environ.get(rank_name), os.environ.get(world_name)
        if not rank or not world:
            continue
        is_hydras = rank_name == "PMI_RANK" and "MPI_LOCALNRANKS" in os.environ
        if rank_name in ("SLURM_PROCID", "PMI_RANK") and not is_hydras and _is_slurms_only_task():
            continue
        if not (rank.isdigit() and world.isdigit() and int(rank) < int(world)):
            raise ValueError(f"{rank_name}={rank} and {world_name}={world} do not name a rank")
        return int(rank), int(world)
    return None


def _is_slurms_only_task() -> bool:
    """Whether this is a batch script or `srun --pty` shell, which runs alone in its job."""
    env = os.environ
    if env.get("SLURM_PROCID") != "0":
        return False
    if "SLURM_PTY_PORT" not in env and env.get("SLURM_JOB_NAME") != "bash":
        return "SLURM_JOB_ID" in env and "SLURM_STEP_ID" not in env
    # An srun typed into that shell inherits its variables, but its task is no bare shell.
    try:
        command = Path("/proc", env["SLURM_TASK_PID"], "cmdline").read_bytes().split(b"\0")
    except (KeyError, OSError):
        return True
    return command[0].endswith(b"sh") and all(word[:1] in b"-" for word in command[1:])
