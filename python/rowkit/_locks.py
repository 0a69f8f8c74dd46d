"""The lock for the package's caches and registries. Write ``with _locks.shared``, since a fork replaces it."""

import os
import threading

shared = threading.RLock()


def _renew() -> None:
    """The thread that held it may not exist in the child."""
    global shared
    shared = threading.RLock()


os.register_at_fork(after_in_child=_renew)
