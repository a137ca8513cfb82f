"""Print what the installed batchfeed requires: python tools/requirements.py [EXTRA]"""

import re
import sys
from importlib.metadata import metadata

package, wanted = metadata("batchfeed"), sys.argv[1:]
if not set(wanted) <= set(package.get_all("Provides-Extra")):
    sys.exit(f"batchfeed has no extra {wanted[0]}")
for line in package.get_all("Requires-Dist"):
    if re.findall(r"extra == .([\w-]+)", line) == wanted:
        print(re.sub(r"\s*(;|and)\s*extra == .*", "", line))
