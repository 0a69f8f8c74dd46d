"""A save leaves the old file or the new one, and nothing else."""

import errno
import os
import resource
import signal
import stat

import pytest
from support import python, raises

import rowkit as rk
from rowkit._atomic import replacing


@pytest.fixture(params=["unnamed", "named"])
def path(request, tmp_path, monkeypatch):
    """An old file, on a file system that has files without names or on one that does not."""
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    (tmp_path / "model").write_bytes(b"old")
    return tmp_path / "model"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_old_file_stands_until_the_new_one_is_complete(path):
    with replacing(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert contents(path.parent) == {"model": b"new"}


def test_an_interrupt_leaves_only_the_old_file(path):
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert contents(path.parent) == {"model": b"old"}


@pytest.mark.parametrize("size", [300, 300_000], ids=["at-the-flush", "in-a-write"])
def test_running_out_of_room_leaves_only_the_old_file(path, size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            rk.save(path, {"table": rk.ones(size)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert contents(path.parent) == {"model": b"old"}


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_full_disk_at_the_last_moment_leaves_only_the_old_file(path, monkeypatch, call):
    def fail(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, call, fail)
    with raises(OSError, path, "No space left"):
        rk.save(path, {"table": [1.0]})
    assert contents(path.parent) == {"model": b"old"}


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs files without names")
@pytest.mark.parametrize("moment", ["rowkit._core.to_bytes", "os.fsync"])
def test_a_kill_leaves_only_the_old_file(tmp_path, moment):
    (tmp_path / "model").write_bytes(b"old")
    script = (
        f"import os, rowkit; {moment} = lambda *_: os.kill(os.getpid(), {signal.SIGKILL.value}); "
        f"rowkit.save({str(tmp_path / 'model')!r}, dict(table=rowkit.ones(100_000)), dict(note='x' * 100_000))"
    )
    assert python("-c", script).returncode == -signal.SIGKILL
    assert contents(tmp_path) == {"model": b"old"}


def test_the_data_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    synced = []

    def note(descriptor):
        status = os.fstat(descriptor)
        synced.append(("folder" if stat.S_ISDIR(status.st_mode) else status.st_size, path.read_bytes()))

    monkeypatch.setattr(os, "fsync", note)
    with replacing(path) as file:
        file.write(b"newer")
    assert synced == [(5, b"old"), ("folder", b"newer")]


def test_permissions_are_kept_or_follow_the_umask(path):
    path.chmod(0o604)
    previous = os.umask(0o027)
    try:
        rk.save(path, {})
        rk.save(path.with_name("new"), {})
    finally:
        os.umask(previous)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.with_name("new"))] == [0o604, 0o640]


def test_a_link_is_followed(path):
    path.with_name("latest").symlink_to("model")
    rk.save(path.with_name("latest"), {"a": 1})
    assert path.with_name("latest").is_symlink()
    assert list(rk.load(path)) == ["a"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anything")
def test_a_read_only_file_is_not_replaced(path):
    path.chmod(0o444)
    with raises(PermissionError, path):
        rk.save(path, {})
    assert contents(path.parent) == {"model": b"old"}


def test_what_is_no_file_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for target, error in [
        (tmp_path, IsADirectoryError),
        (tmp_path / "pipe", OSError),
        (tmp_path / "absent" / "model", FileNotFoundError),
        (f"{tmp_path}/absent/", FileNotFoundError),
    ]:
        with raises(error, target):
            rk.save(target, {})
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]
