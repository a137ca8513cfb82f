"""Every instruction set that this CPU has gives the same bytes. tools/check-arm adds NEON."""

import os
import subprocess
import sys

import numpy as np
from support.images import random_jpeg
from support.webp_files import random_stream

PROGRAM = """
import hashlib, pathlib, sys
import numpy as np
import batchfeed as bf
from batchfeed import _native, ops

digest = hashlib.sha256()
for number, path in enumerate(sorted(pathlib.Path(sys.argv[1]).iterdir())):
    image = bf.Encoded(path.read_bytes(), "gray" if number % 5 == 0 else "rgb")
    size = (3, 9, 17, 40, 75, 130, 64)[number % 7]
    layout, dtype = ("CHW", "HWC")[number // 2 % 2], ("float32", "float16")[number % 3 == 0]
    chain = [
        ops.RandomResizedCrop(size, interpolation=("bilinear", "bicubic")[number % 2]),
        ops.RandomHorizontalFlip(),
        ops.RandomApply(ops.RandomRotation(30, "bilinear")),
        ops.RandomApply(ops.HSVJitter(0.5)),
        ops.Normalize(0.4, 0.3, layout, dtype),
    ]
    try:
        digest.update(np.ascontiguousarray(image))
        digest.update(bf.apply(chain, image, number))
    except (bf.FormatError, bf.SampleError):
        digest.update(b"refused")
print(_native.SIMD, digest.hexdigest())
"""


def test_sound_and_damaged_files_come_out_alike(tmp_path):
    rng = np.random.default_rng(0)
    for seed in range(42):
        data = bytearray(random_jpeg(rng, seed, largest=200))
        if seed % 4 == 0:  # quantisers so large that the transform overflows
            at = data.index(b"\xff\xdb") + 5
            data[at : at + 64] = b"\xff" * 64
        if seed % 9 == 0:
            data[-20] ^= 0x10
        (tmp_path / f"{seed:02}.jpg").write_bytes(data)
    for seed in range(10):
        (tmp_path / f"{seed:02}.webp").write_bytes(random_stream(rng))

    def run(most):
        environment = {**os.environ, "BATCHFEED_SIMD": most}
        command = [sys.executable, "-c", PROGRAM, tmp_path]
        return subprocess.check_output(command, env=environment, text=True).split()

    best, digest = run("")
    lesser = {"avx512": ["avx2", "sse4"], "avx2": ["sse4"]}.get(best, [])
    for name in [*lesser, "portable"]:
        assert run(name) == [name, digest]
