"""The entry point of `python -m bench`."""

from bench import allocator

if __name__ == "__main__":
    allocator.restart_tuned()

    # Imported late, so that the restart does not load the peers twice.
    from bench.cli import main

    main()
