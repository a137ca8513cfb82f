import sys

from batchfeed.cli import main

sys.exit(main())
