"""The lock that makes one job the only writer of a folder. The system releases it if the job is killed."""

import contextlib
import errno
import fcntl
import gc
import os
import weakref


class FolderLock:
    """Held until it is released or collected. It also keeps out other objects of this process."""

    def __init__(self, folder: str) -> None:
        self._descriptor = descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        self.release = weakref.finalize(self, _unlock, descriptor)
        # A program may save from an exit handler of its own.
        self.release.atexit = False
        is_locked = _try_to_lock(descriptor)
        if not is_locked and _held:
            # The writer may be an object of this process that only a cycle still refers to.
            gc.collect()
            is_locked = _try_to_lock(descriptor)
        _held.add(self)
        if not is_locked:
            self.release()
            cause = "another save to this folder is under way, or its writer has not been closed"
            raise OSError(errno.EBUSY, cause, folder)

    def holds(self, folder: str) -> bool:
        """Whether it still locks the folder that now has this path."""
        return self.release.alive and os.path.samestat(os.fstat(self._descriptor), os.stat(folder))


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # Some network file systems cannot lock a folder.
    return True


def _unlock(descriptor: int) -> None:
    # Closing is not enough while a process that has just been forked has a copy of the descriptor.
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


_held: "weakref.WeakSet[FolderLock]" = weakref.WeakSet()


def _leave_to_parent() -> None:
    """Close a forked child's descriptors. A data loader's worker may outlive its job, and must not keep the lock."""
    for lock in list(_held):
        if lock.release.detach():
            os.close(lock._descriptor)


os.register_at_fork(after_in_child=_leave_to_parent)
