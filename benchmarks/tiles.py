"""Windows of a 40,000-pixel-square tiled TIFF, beside a tifffile loop and a rasterio loop.

To keep the files small, their 24,649 tiles point at 160 compressed ones. No contender can tell.
All read the same windows in the same order, and stack them into batches of 16.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from harness import HERE, Contender, compare, options

sys.path.insert(0, str(HERE.parent / "examples"))
from make_photos import photo

SIDE, TILE, DISTINCT = 40_000, 256, 160
CODECS = {
    "jpeg": {"compression": "jpeg", "compressionargs": {"level": 85}},
    "deflate": {"compression": "zlib", "predictor": True},
    "lzw": {"compression": "lzw", "predictor": True},
}


def write(path: Path, tiles: list[np.ndarray], codec: str) -> None:
    count = (-(-SIDE // TILE)) ** 2
    each = (tiles[number] if number < len(tiles) else None for number in range(count))
    shape = {"shape": (SIDE, SIDE, 3), "dtype": "uint8", "tile": (TILE, TILE)}
    tifffile.imwrite(path, each, **shape, **CODECS[codec])
    with tifffile.TiffFile(path, mode="r+b") as file:
        for tag in (file.pages[0].tags[name] for name in ("TileOffsets", "TileByteCounts")):
            tag.overwrite(np.resize(tag.value[: len(tiles)], count).tolist())


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--codecs", nargs="+", choices=CODECS, default=list(CODECS))
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--overlap", type=int, default=0)
    parser.add_argument("--shuffle", action="store_true")
    parser.set_defaults(rounds=1, seconds=3)
    settings, rng = parser.parse_args(), np.random.default_rng(0)
    tiles = [np.asarray(photo(rng, 5))[:TILE, :TILE] for _ in range(DISTINCT)]
    job = {name: getattr(settings, name) for name in ("size", "overlap", "shuffle")}
    notes = {"batchfeed": "", "rasterio": "one thread", "tifffile": "one thread"}
    with tempfile.TemporaryDirectory() as folder:
        for codec in settings.codecs:
            write(path := Path(folder, f"{codec}.tif"), tiles, codec)
            print(f"\n{codec}: {job}")
            contenders = [
                Contender(name, "jobs/tiles.py", {"by": name, "path": str(path), **job}, note=note)
                for name, note in notes.items()
            ]
            compare(contenders, settings)


if __name__ == "__main__":
    main()
