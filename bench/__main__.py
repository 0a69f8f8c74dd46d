"""The entry point of `python -m bench`."""

import sys

from bench import allocator

if __name__ == "__main__":
    allocator.restart_tuned()

    # Imported late, so that the restart does not load the peers twice.
    if "--sweep" in sys.argv:
        from bench.sweep.cli import main
    else:
        from bench.cli import main

    main()
