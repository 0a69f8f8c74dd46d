"""The entry point of `python -m bench.gpu`."""

from bench.gpu.cli import main

if __name__ == "__main__":
    main()
