"""``python -m rowkit`` prints what rowkit will run on and where its C library is, and inspects and quantises files."""

import sys

from ._cli import main

if __name__ == "__main__":
    sys.exit(main())
