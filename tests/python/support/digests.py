"""Prints the instruction set in use, then a digest of every case's result and gradients."""

import functools

import rowkit as rk
from support import digest
from support.cases import CASES


@functools.cache
def usual_arguments(case):
    return case.arguments()


@functools.cache
def usual_digest(case):
    """The digest under this process's own instruction set and thread count."""
    return digest(case.outcome(*usual_arguments(case)))


if __name__ == "__main__":
    print(rk.info()["isa"])
    for case in CASES:
        print(case, digest(case.outcome(*case.arguments())))
