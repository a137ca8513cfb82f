"""The video training recipe beside the usual PyTorch data set that seeks with OpenCV.

Both take a random window from each file, resize its short side, crop and mirror, and give uint8.
"""

from __future__ import annotations

import sys

from harness import Contender, compare, options

import batchfeed as bf


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("videos", help="a folder, a file or a glob")
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--stride", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=8)
    settings = parser.parse_args()
    source = bf.sources.Videos(settings.videos, settings.frames)
    shape = {name: getattr(settings, name) for name in ("frames", "stride", "batch_size")}
    paths = [source.key(index) for index in range(min(len(source), 200))]
    contenders = [
        Contender("batchfeed", "jobs/video_batchfeed.py", {"videos": settings.videos, **shape}),
        Contender(
            "PyTorch and OpenCV",
            "jobs/video_opencv.py",
            {"paths": paths, **shape},
            sys.executable,  # the extras `test` and `torch` hold both
            "no antialiasing; seeks by time",
        ),
    ]
    compare(contenders, settings)


if __name__ == "__main__":
    main()
