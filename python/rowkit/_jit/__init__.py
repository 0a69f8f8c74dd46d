"""Compiled mode. Recording and replaying are in C; this package decides when a replay may stand in for a call.

A replay runs no Python, so it is right only while the function would make the same ops again. Before each recording,
``state`` follows the function's ``bytecode`` to all the Python state that it can reach, and puts ``guards`` on it.
``arguments``, ``layouts`` and ``stand_ins`` deal with the arguments, and ``compiled`` caches each ``recording``.
"""

from .compiled import Compiled, jit

__all__ = ["Compiled", "jit"]
