"""Comparing what loaders deliver."""

import os
import subprocess
import sys
import textwrap

import numpy as np

import batchfeed as bf


def numbers(count):
    """A source whose label is its index."""
    return bf.sources.Arrays(label=np.arange(count))


def labels(batches):
    return [batch["label"].tolist() for batch in batches]


def frozen(value):
    """A batch, or anything made of batches, as a value that == compares byte for byte."""
    if isinstance(value, np.ndarray):
        return (str(value.dtype), value.shape, value.tobytes())
    if isinstance(value, dict):
        return {name: frozen(item) for name, item in value.items()}
    if isinstance(value, (list, tuple, bf.Loader)):
        return [frozen(item) for item in value]
    return value


def python(code, *arguments, timeout=120, **environment):
    """Run a program in a new interpreter, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
