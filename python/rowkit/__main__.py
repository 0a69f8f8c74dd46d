"""``python -m rowkit`` prints the version and what rowkit will run on."""

import argparse

from . import info

if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m rowkit", description=__doc__.replace("``", "")).parse_args()
    for key, value in info().items():
        print(f"{key}: {', '.join(value) if isinstance(value, list) else value}")
