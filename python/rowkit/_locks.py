"""The lock for the package's caches and registries. Write ``with _locks.shared``, since a fork replaces it."""

import os
import threading

shared = threading.RLock()


def _renew() -> None:
    """Replace the lock in a forked child, where the thread that held it may not exist."""
    global shared
    shared = threading.RLock()


os.register_at_fork(after_in_child=_renew)
