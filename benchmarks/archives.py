"""ImageNet training from a zip, stored and deflated, beside the same files in folders.

python benchmarks/archives.py FOLDER    # class folders of JPEGs
"""

from __future__ import annotations

import os
import tempfile
import zipfile
from pathlib import Path

from harness import Contender, compare, options


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("folder", type=Path)
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BATCHFEED_CACHE"] = f"{scratch}/cache"
        paths = {"files": str(settings.folder)}
        for name, method in (("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED)):
            paths[f"zip, {name}"] = path = f"{scratch}/{name}.zip"
            with zipfile.ZipFile(path, "w", method) as archive:
                for file in sorted(settings.folder.rglob("*")):
                    archive.write(file, file.relative_to(settings.folder))
        shared = {"storage_options": None, "batch_size": 64, "disk": None}
        contenders = [
            Contender(name, "jobs/remote_batchfeed.py", {"path": path, **shared})
            for name, path in paths.items()
        ]
        compare(contenders, settings)


if __name__ == "__main__":
    main()
