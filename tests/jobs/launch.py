"""`launch.py name photos folder world modules...`: runs `with_<name>.py` twice.

The first run has two ranks and is killed, and the second resumes it on `world` ranks. Ranks are
forked from this process, so that `modules`, which take seconds to import, are imported once.
"""

import importlib
import multiprocessing
import os
import runpy
import socket
import sys
from pathlib import Path

FATAL_STEP = 3


def torchrun(job, world, folder):
    """The exit codes of the ranks that failed, by rank."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    # The agent's store is a file, as a TCP store would listen on every interface.
    options = [f"--nproc-per-node={world}", "--start-method=fork", "--run-path"]
    options += ["--local-addr=127.0.0.1", f"--rdzv-endpoint={folder}/agents-{world}"]
    options += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file,read_timeout=120"]
    try:
        run.run(run.parse_args([*options, *job]))
    except ChildFailedError as error:
        return {rank: failure.exitcode for rank, failure in error.failures.items()}
    return {}


def jax_processes(job, world, folder):
    """As `torchrun`. Like a scheduler, it ends the others when the last rank fails."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def run(rank):
        os.environ["JOB"], sys.argv = f"{address} {rank} {world}", job
        runpy.run_path(job[0], run_name="__main__")

    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run, args=(rank,)) for rank in range(world)]
    try:
        for process in ranks:
            process.start()
        for rank in reversed(range(world)):
            ranks[rank].join()
            if ranks[rank].exitcode:
                return {rank: ranks[rank].exitcode}
        return {}
    finally:
        for process in ranks:
            process.kill()


def main(name, photos, folder, world, *modules):
    for module in ("batchfeed", *modules):
        importlib.import_module(module)
    launch = jax_processes if name == "jax" else torchrun
    job = [str(Path(__file__).with_name(f"with_{name}.py")), photos, folder]
    # The launcher names the killed rank, or the other if that has noticed first.
    assert launch([*job, str(FATAL_STEP)], 2, folder)
    assert launch([*job, "0"], int(world), folder) == {}


if __name__ == "__main__":
    main(*sys.argv[1:])
