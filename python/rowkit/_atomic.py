"""Replaces a file atomically: a reader finds the whole old file or the whole new one, even after a crash."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_DESCRIPTORS = "/proc/self/fd"


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a new binary file that takes the place of ``path``, on disk, if the block ends without an error.

    A symbolic link is followed, and the old file's permissions are kept. Where the file system allows, the new file
    has no name until it is complete, so that not even a kill leaves a part of it behind.
    """
    path = os.fsdecode(path)
    with contextlib.ExitStack() as stack:
        with _blaming(path):
            mode = _mode_to_keep(path)
            folder_name, name = os.path.split(os.path.realpath(path))
            folder = os.open(folder_name, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            # This does not include the file's own name, which may already be as long as a name can be.
            temporary = f".rowkit-{os.urandom(8).hex()}.tmp"
            stack.callback(_remove, temporary, folder)
            descriptor, is_named = _create(temporary, folder)
            file = os.fdopen(descriptor, "wb")
            stack.callback(_abandon, file)
            if mode is not None:
                # FAT and some network file systems have no permissions to set.
                with contextlib.suppress(OSError):
                    os.fchmod(descriptor, mode)
        try:
            yield file
        except OSError as error:
            if error.errno and error.filename is None:
                error.filename = path
            raise
        with _blaming(path):
            file.flush()
            os.fsync(descriptor)
            if not is_named:
                os.link(f"{_DESCRIPTORS}/{descriptor}", temporary, dst_dir_fd=folder)
            file.close()
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            _sync_folder(folder)


@contextlib.contextmanager
def _blaming(path: str) -> Iterator[None]:
    """Make errors name the caller's path, not the temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def _mode_to_keep(path: str) -> int | None:
    """Return the old file's permissions, if there is one. Refuse a path that could not be opened for writing."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        if not os.path.basename(path):
            raise
        return None
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return mode & 0o777


def _create(temporary: str, folder: int) -> tuple[int, bool]:
    """Return a new file's descriptor, and whether it has its temporary name yet."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTORS):
        with contextlib.suppress(OSError):
            return os.open(".", os.O_WRONLY | os.O_TMPFILE, 0o666, dir_fd=folder), False
    return os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), True


def _abandon(file: BinaryIO) -> None:
    # Closing flushes, and on a full disk that would fail again and hide the first error.
    with contextlib.suppress(OSError):
        file.close()


def _remove(temporary: str, folder: int) -> None:
    with contextlib.suppress(OSError):
        os.unlink(temporary, dir_fd=folder)


def sync_folder(path: str) -> None:
    """Wait until a folder's list of names is on disk."""
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _sync_folder(folder)
    finally:
        os.close(folder)


def _sync_folder(folder: int) -> None:
    try:
        os.fsync(folder)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
