"""Running code in a process with little memory or no room on its disk."""

import json
import os
import subprocess
import sys

_PROGRAM = """
import json, resource, sys, time
import batchfeed as bf

kind, room, expressions = json.load(sys.stdin)
if kind == "RLIMIT_AS":
    room += int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(getattr(resource, kind), (room, room))

def first(source, ops=()):
    return bf.Loader(source, ops, workers=0).peek()

outcomes = {}
for name, expression in expressions.items():
    try:
        outcomes[name] = ["value", eval(expression)]
    except Exception as error:
        outcomes[name] = [type(error).__name__, str(error)]
print(json.dumps(outcomes, default=repr))
"""


def confined(kind, room, expressions, folder, **environment):
    """For each named expression, ["value", its value] or [its error's class, the message].

    `room` is the value of the resource limit `kind`; for memory, beyond what importing takes.
    """
    result = subprocess.run(
        [sys.executable, "-c", _PROGRAM],
        input=json.dumps([kind, room, expressions]),
        capture_output=True,
        text=True,
        cwd=folder,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1", **environment},
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
