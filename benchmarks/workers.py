"""Threads, processes and Ray on uint8 ImageNet batches, with or without an op in pure Python."""

from __future__ import annotations

from harness import Contender, compare, options

NOTES = {"ray": "a local cluster; its CPU time and memory are not counted"}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("target", choices=("python", "native"))
    parser.add_argument("folder", help="class folders of JPEGs")
    parser.add_argument("--batch-size", type=int, default=64)
    settings = parser.parse_args()
    python_op = settings.target == "python"
    shared = {"folder": settings.folder, "batch_size": settings.batch_size, "python_op": python_op}
    kinds = ("processes", "threads") if python_op else ("ray", "threads", "processes")
    script = "jobs/workers_batchfeed.py"
    contenders = [Contender(k, script, shared | {"kind": k}, note=NOTES.get(k, "")) for k in kinds]
    compare(contenders, settings)


if __name__ == "__main__":
    main()
