"""The cases of every op. Each module here is found by itself, so a new op's tests need only a new file.

A module may have either or both of these generators, and may hold the op's NumPy reference. `one_hots` has all three.

- `cases()` yields `Case`s. Each is compared with its reference, and across threads, instruction sets, devices and
  replays.
- `uses()` yields pairs of a name and a `Use`. Each gets the tests that hold for every use of ids.
"""

import importlib
import pkgutil

from support.reference import HAS_BFLOAT16


def collect(generator_name):
    """Yields what the generator of that name yields, in each module that has one."""
    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        module = importlib.import_module(found.name)
        if hasattr(module, generator_name):
            yield from getattr(module, generator_name)()


CASES = [case for case in collect("cases") if HAS_BFLOAT16 or "bfloat16" not in case.name]
