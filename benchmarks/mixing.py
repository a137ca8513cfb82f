"""How well `bf.samplers.Blocks` mixes a set of ImageNet's shape, sorted by class or not.

python benchmarks/mixing.py
"""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np

import batchfeed as bf
from batchfeed.order.samplers import Shuffled

SAMPLES, CLASSES, SHARDS, BATCH = 1_281_167, 1000, 1024, 256


def main() -> None:
    by_class = np.arange(SAMPLES) * CLASSES // SAMPLES
    layouts = by_class, np.random.default_rng(0).permutation(by_class)
    source = SimpleNamespace(blocks=np.arange(SHARDS + 1) * SAMPLES // SHARDS)
    plain = Shuffled(SAMPLES, 0)
    orders = {
        f"Blocks({n})": bf.samplers.Blocks(n).order_for(source, plain, 0) for n in (4, 16, 64, 256)
    }
    print(f"Classes in a batch of {BATCH}, and in 100 batches\n")
    print("| Order | Sorted by class | Shuffled when written |\n|---|--:|--:|")
    for name, order in {**orders, "shuffle=True": plain}.items():
        positions = np.arange(SAMPLES // (100 * BATCH) * 100 * BATCH)
        indices = order.indices(np.zeros_like(positions), positions)
        cells = [
            f"{distinct(labels[indices], BATCH):.0f}, {distinct(labels[indices], 100 * BATCH):.0f}"
            for labels in layouts
        ]
        print(f"| `{name}` | {' | '.join(cells)} |")


def distinct(labels: np.ndarray, size: int) -> float:
    """The mean number of different labels among `size` in a row."""
    return 1 + (np.diff(np.sort(labels.reshape(-1, size))) > 0).sum(axis=1).mean()


if __name__ == "__main__":
    main()
