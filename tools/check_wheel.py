"""Check that the installed wheel brings its own codecs, and their licences."""

import sys
from importlib.metadata import files
from pathlib import Path

from batchfeed import _native


def is_library(path):
    return ".so" in path.suffixes or path.suffix == ".dylib"


assert _native.JPEG and _native.PNG and _native.ZLIB, "a codec is missing"
installed = {file.name: file.locate().resolve() for file in files("batchfeed")}
for name in ("LICENSE", "NOTICE", "README.ijg", "libjpeg-turbo.md", "libpng.txt", "py.typed"):
    assert name in installed, f"{name} is missing"
for library in ("libjpeg", "libpng16"):
    bundled = [p for name, p in installed.items() if name.startswith(library) and is_library(p)]
    assert bundled, f"{library} is not bundled"
    if sys.platform == "linux":
        assert str(bundled[0]) in Path("/proc/self/maps").read_text(), f"another {library} is used"
print(f"Bundled: libjpeg-turbo {_native.JPEG}, libpng {_native.PNG}")
