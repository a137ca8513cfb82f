"""The video training recipe beside PyTorch data sets that decode with torchcodec, PyAV and OpenCV.

All take a random window from each file, resize its short side, crop and mirror, and give uint8.
They run in this interpreter, which needs the extras `test` and `torch`, and torchcodec with the
system's FFmpeg libraries.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import av
import numpy as np
from harness import Contender, compare, options
from PIL import Image

import batchfeed as bf

PEERS = {
    "torchcodec": ("torchcodec", "seeks by time"),
    "PyAV": ("av", "seeks by time"),
    "OpenCV": ("cv2", "no antialiasing; seeks by time"),
}


def generate(folder: Path, height: int, count: int = 2) -> None:
    """Ten seconds each, as in Kinetics, with x264's defaults: an object crosses a moving scene."""
    rng, width = np.random.default_rng(0), round(height * 8 / 9) * 2
    for number in range(count):
        layers = [
            Image.fromarray(rng.integers(64, size=(n, n, 3), dtype="u1")) for n in (8, 32, 99, 300)
        ]
        scene = sum(np.array(one.resize((2 * width, 2 * height))) for one in layers)
        with av.open(folder / f"{number}.mp4", "w") as container:
            stream = container.add_stream("libx264", 30, width=width, height=height)
            for moment in np.linspace(0, 1, 300):
                y, x = moment * height, (1 + np.sin(6 * moment)) / 2 * width
                box = (x, y, x + width, y + height)
                pixels = np.array(Image.fromarray(scene).resize((width, height), 2, box))
                side, left = height // 2, int(moment * (width - height // 2))
                pixels[-side:, left : left + side] = scene[:side, :side]
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            container.mux(stream.encode())


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("videos", nargs="?", help="a folder, a file or a glob; else some are made")
    parser.add_argument("--height", type=int, default=256, help="of the videos that are made")
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--stride", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=8)
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not settings.videos:
            generate(Path(scratch), settings.height)
        source = bf.sources.Videos(videos := settings.videos or scratch, settings.frames)
        shape = {name: getattr(settings, name) for name in ("frames", "stride", "batch_size")}
        paths = [source.key(index) for index in range(min(len(source), 200))]
        peers = [
            Contender(
                name,
                "jobs/video_torch.py",
                {"library": library, "paths": paths, **shape},
                note=note,
            )
            for name, (library, note) in PEERS.items()
        ]
        ours = Contender("batchfeed", "jobs/video_batchfeed.py", {"videos": videos, **shape})
        compare([ours, *peers], settings)


if __name__ == "__main__":
    main()
