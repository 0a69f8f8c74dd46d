"""Kills, full disks, second writers and damage leave a folder's last save whole, or load nothing."""

import contextlib
import errno
import itertools
import json
import os
import resource
import shutil
import signal
import threading
from unittest import mock

import numpy as np
import pytest
from support import assert_same, needs_plain_malloc, raises, run_script
from support.checkpoints import Job, bytes_added, failing_at, files_read, kill, sizes
from support.keyed import gradient_for

import rowkit as rk

forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def in_a_child(work):
    """Returns the child's exit code, which is the negative of the signal that killed it."""
    if (child := os.fork()) == 0:
        code = 1
        try:
            work()
            code = 0
        finally:
            os._exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


class Tiny:
    """Two small tables, so that there are few writes to stop at, and saves of which the fourth compacts."""

    def __init__(self, folder):
        self.plain, self.keyed = rk.zeros((256, 16)), rk.KeyedTable(2)
        self.checkpoints = rk.Checkpoints(folder, {"plain": self.plain, "keyed": self.keyed})

    def change(self, number):
        self.plain[: [1, 70, 70, 25, 1, 1][number]] = number + 1.0
        self.keyed.put([number], [[1.0, number]])
        self.keyed.erase([number - 2])

    def save(self, number):
        self.change(number)
        self.checkpoints.save({"number": str(number)})


def saved_number(folder):
    """Checks that the folder holds exactly one of the saves, and gives its number, or -1."""
    found, wanted = Tiny(folder), Tiny(folder)
    number = int((found.checkpoints.restore() or {"number": -1})["number"])
    for each in range(number + 1):
        wanted.change(each)
    assert_same(*([job.plain, *job.keyed.state_dict().values()] for job in (found, wanted)))
    return number


def start(folder, saves):
    job = Tiny(folder)
    for number in range(saves):
        job.save(number)
    return job


def assert_tidy(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    assert len(sizes(folder)) == 2 + int(manifest["last"][:6]) - manifest["first"] + 1


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def interrupt():
    raise KeyboardInterrupt


# How many saves there are already, and whether the call is compact().
CALLS = {"first save": (0, False), "changes": (1, False), "compacting save": (3, False), "compact": (3, True)}
every_call = pytest.mark.parametrize(("saves", "compacts"), CALLS.values(), ids=CALLS)


@pytest.fixture
def quick_disk():
    """No test here cuts the power, so none need wait for the disk."""

    def fsync(descriptor):
        pass

    with mock.patch("os.fsync", fsync):
        yield


def test_the_calls_are_what_their_names_say(tmp_path):
    job, kinds = Tiny(tmp_path), []
    for number in range(4):
        job.save(number)
        kinds.append(sorted(name.split(".")[2] for name in sizes(tmp_path) if name != "manifest.json"))
    assert kinds == [["full"], ["changes", "full"], ["changes", "changes", "full"], ["changes", "full"]]


@every_call
@pytest.mark.parametrize("fail", [full_disk, interrupt])
def test_a_failure_at_any_write_leaves_a_whole_save_and_the_job_goes_on(tmp_path, quick_disk, saves, compacts, fail):
    outcomes = set()
    for point in itertools.count():
        job = start(folder := tmp_path / str(point), saves)
        with failing_at(point, fail) as passed:
            try:
                job.checkpoints.compact() if compacts else job.save(saves)
                has_failed = False
            except (OSError, KeyboardInterrupt):
                has_failed = True
        newest = saves - compacts
        outcomes.add(number := saved_number(folder))
        assert number == newest or (has_failed and number == saves - 1), passed
        job.save(newest + 1)
        assert saved_number(folder) == newest + 1
        assert_tidy(folder)
        if len(passed) <= point:
            break
    assert outcomes == {saves - 1, newest}
    assert {"write", "fsync", "replace"} <= set(passed)


@forks
@every_call
def test_a_kill_at_any_write_leaves_a_whole_save_and_the_next_job_goes_on(tmp_path, quick_disk, saves, compacts):
    def work():
        job = Tiny(folder)
        job.checkpoints.restore()
        with failing_at(point, kill):
            job.checkpoints.compact() if compacts else job.save(saves)

    outcomes = set()
    for point in itertools.count():
        start(folder := tmp_path / str(point), saves)
        code = in_a_child(work)
        outcomes.add(number := saved_number(folder))
        job = Tiny(folder)
        job.checkpoints.restore()
        job.save(number + 1)
        assert saved_number(folder) == number + 1
        assert_tidy(folder)
        if code != -signal.SIGKILL:
            break
    assert (code, outcomes) == (0, {saves - 1, saves - compacts})


def test_files_reach_the_disk_before_the_manifest_and_it_before_any_is_removed(tmp_path):
    job, events = start(tmp_path, 3), []

    def noting(call, describe):
        return lambda *args, **kwargs: (call(*args, **kwargs), events.append(describe(*args)))[0]

    with mock.patch.multiple(
        os,
        fsync=noting(os.fsync, lambda descriptor: "sync"),
        replace=noting(os.replace, lambda old, new: new.split(".")[-2]),
        unlink=noting(os.unlink, lambda path: "remove"),
    ):
        job.save(3)
    assert " ".join(events) == "sync changes sync sync full sync sync manifest sync sync remove remove remove"


def test_a_failed_save_leaves_no_file_and_the_next_is_still_small(tmp_path):
    job = start(tmp_path, 1)
    before = sizes(tmp_path)
    for point in (0, 11):
        job.plain[5] += 1
        with failing_at(point, full_disk), raises(OSError, "No space"):
            job.checkpoints.save()
        assert sizes(tmp_path) == before
    assert bytes_added(tmp_path, job.checkpoints.save) < 2000


@pytest.mark.parametrize("saves", [0, 1])
@pytest.mark.parametrize("writer", ["op", "numpy", "step"])
def test_a_change_during_a_save_fails_it_and_is_in_the_next(tmp_path, saves, writer):
    job = start(tmp_path, saves)
    array = job.plain.numpy() if writer == "numpy" else None
    write = {
        "op": lambda: job.plain[200].copy_from(1.0),
        "numpy": lambda: array[200].fill(1.0),
        "step": lambda: rk.optim.SGD(job.keyed, 1.0).step(gradient_for(job.keyed, [0])),
    }[writer]

    def replace(old, new, **folders):
        if new.endswith("safetensors"):
            write()
        os.rename(old, new, **folders)

    with mock.patch("os.replace", replace), raises(RuntimeError, "changed while it was being saved"):
        job.checkpoints.save()
    assert saved_number(tmp_path) == saves - 1
    job.checkpoints.save()
    (other := Tiny(tmp_path)).checkpoints.restore()
    assert_same(*([each.plain, *each.keyed.state_dict().values()] for each in (other, job)))


@needs_plain_malloc
def test_a_table_with_no_memory_to_note_its_evictions_steps_and_is_then_saved_whole(tmp_path):
    run_script(f"""
        import resource
        import numpy as np
        import rowkit as rk
        from support import assert_same
        from support.keyed import gradient_for

        rk.set_num_threads(1)
        table, served = rk.KeyedTable(1, max_age=1), rk.KeyedTable(1)
        optimizer, gradient = rk.optim.SGD(table, 0.1), gradient_for(table, [-1])
        table.put(np.arange(1 << 19), rk.ones((1 << 19, 1)))
        optimizer.step(gradient)
        writer, reader = (rk.Checkpoints({str(tmp_path)!r}, dict(table=each)) for each in (table, served))
        writer.save()
        reader.refresh()
        mark = rk._core.mark_keyed(table)
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (2 << 20), -1))
        optimizer.step(gradient)  # The keys that it evicts take 4 MiB.
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        assert len(table) == 1 and rk._core.export_changes(mark) is None
        writer.save()
        reader.refresh()
        assert_same(list(served.state_dict().values()), list(table.state_dict().values()))
    """)


def bias_and_users(fill, folder=None):
    users = rk.KeyedTable(256, folder=folder)
    return {"bias": rk.full(100, fill), "users": users, "state": users.new_state(fill)}


def contents_of(tensors):
    return [tensors["bias"].copy(), *tensors["users"].state_dict().values(), tensors["state"].state_dict()["rows"]]


@contextlib.contextmanager
def room_for_1024_users():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("has_followed", [False, True])
def test_a_load_onto_a_full_disk_changes_nothing(tmp_path, has_followed):
    saved, own = bias_and_users(1.0), bias_and_users(0.0, tmp_path / "scratch")
    writer, reader = rk.Checkpoints(tmp_path, saved), rk.Checkpoints(tmp_path, own)
    # Only the third save lacks room, and the fourth would fit again.
    for number, keys in enumerate([np.arange(900), np.arange(900, 1000), np.arange(1000, 1100)]):
        saved["users"].put(keys, rk.normal((len(keys), 256), seed=number))
        saved["bias"] += 1
        writer.save()
        if has_followed and number == 0:
            reader.refresh()
    saved["users"].erase(np.arange(200))
    writer.save()
    before = contents_of(own)
    with room_for_1024_users(), raises(OSError, "scratch file"):
        reader.refresh()
    assert_same(contents_of(own), before)
    assert any(".full." in name for name in files_read(reader.refresh)) != has_followed
    assert_same(contents_of(own), contents_of(saved))


def test_a_load_takes_no_room_for_keys_that_are_stored_or_that_replace_others(tmp_path):
    saved, own = bias_and_users(1.0), bias_and_users(0.0, tmp_path / "scratch")
    writer, reader = rk.Checkpoints(tmp_path, saved), rk.Checkpoints(tmp_path, own)
    saved["users"].put(np.arange(1000), rk.ones((1000, 256)))
    for number in range(8):
        writer.save()
        if number in (3, 7):
            with room_for_1024_users():
                reader.refresh()
            assert_same(contents_of(own), contents_of(saved))
        saved["users"].erase(np.arange(20) + 20 * number)
        saved["users"].put(np.arange(950, 1020) + 20 * number, rk.normal((70, 256), seed=number))


def test_ctrl_c_waits_until_a_load_is_whole(tmp_path):
    saved, own, run_load = bias_and_users(1.0), bias_and_users(0.0), rk._core.run_load
    writer = rk.Checkpoints(tmp_path, saved)
    for count in 500, 9:
        saved["users"].put(np.arange(count), rk.normal((count, 256), seed=count))
        writer.save()

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        run_load(*arguments)

    with mock.patch.object(rk._core, "run_load", interrupted), pytest.raises(KeyboardInterrupt):
        rk.Checkpoints(tmp_path, own).refresh()
    assert_same(contents_of(own), contents_of(saved))


@needs_plain_malloc
@pytest.mark.parametrize("has_followed", [False, True])
def test_a_load_under_any_cap_on_memory_leaves_the_old_save_or_the_new(tmp_path, has_followed):
    run_script(f"""
        import itertools, resource
        import numpy as np
        import rowkit as rk
        from support import assert_same

        def make(fill):
            tables = dict(a=rk.full((9, 4), fill), b=rk.KeyedTable(64), c=rk.full((40_000, 4), fill))
            tables["d"] = rk.KeyedTable(1)
            optimizer = rk.optim.Adagrad([tables["b"], tables["d"]], lr=fill)
            return tables, optimizer, rk.Checkpoints({str(tmp_path)!r}, tables, optimizer)

        def contents(tables, optimizer, checkpoints):
            keyed = [tables[name].state_dict().values() for name in "bd"]
            return [tables["a"].copy(), tables["c"].copy(), *itertools.chain(*keyed, optimizer.state_dict().values())]

        rk.set_num_threads(1)
        job, reader = make(1.0), make(2.0)
        for number, count in enumerate([150_000, 60_000]):
            tables, job[1].lr = job[0], 0.5 + number
            tables["a"] += 1
            tables["b"].put(np.arange(2000) + 1500 * number, rk.normal((2000, 64), seed=number))
            tables["c"][::3] += 1
            tables["d"].put(np.arange(count) * (number + 2), rk.normal((count, 1), seed=number))
            job[2].save()
            if {has_followed} and number == 0:
                reader[2].refresh()
        old, new = contents(*reader), contents(*job)

        def loads_with(headroom):
            rk.empty_cache()
            in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (in_use + headroom, -1))
            try:
                return reader[2].refresh() is not None
            except MemoryError:
                return False
            finally:
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))

        for megabytes in itertools.count(1):
            if loads_with(megabytes << 20):
                break
            assert_same(contents(*reader), old)
        assert_same(contents(*reader), new)
        assert megabytes > 3
    """)


def test_a_restore_with_no_memory_for_the_hashes_is_whole_and_so_is_the_next_save(tmp_path):
    job, resumed = Job(tmp_path), Job(tmp_path, seed=1)
    job.step_and_save(0)
    job.checkpoints.close()
    with mock.patch.object(rk._core, "hash_rows", side_effect=MemoryError):
        assert resumed.checkpoints.restore() == {"step": "0"}
    resumed.assert_equals(job)
    resumed.step_and_save(1)
    job.checkpoints.restore()
    job.assert_equals(resumed)


def test_a_save_from_inside_a_save_is_refused_and_another_thread_waits(tmp_path):
    job = start(tmp_path, 1)
    with failing_at(0, job.checkpoints.save), raises(RuntimeError, "in the middle"):
        job.save(1)
    other = threading.Thread(target=job.checkpoints.save, args=[{"number": "1"}])
    with failing_at(0, other.start):
        job.checkpoints.save()
    other.join()
    assert saved_number(tmp_path) == 1


# ---- One writer ----


def test_a_folder_whose_saves_were_not_restored_is_refused(tmp_path):
    stale, late = Tiny(tmp_path), Tiny(tmp_path)
    assert late.checkpoints.restore() is None
    start(tmp_path, 1)
    stale.checkpoints.restore()
    with (second := Tiny(tmp_path)).checkpoints:
        second.checkpoints.restore()
        second.save(1)
    before = sizes(tmp_path)
    for job in (Tiny(tmp_path), stale, late):
        with raises(FileExistsError, "has not restored", tmp_path):
            job.checkpoints.save()
    assert sizes(tmp_path) == before
    second.save(2)
    assert saved_number(tmp_path) == 2


@forks
def test_a_second_writer_is_refused_until_the_first_is_closed_or_collected(tmp_path):
    first, second = start(tmp_path, 1), Tiny(tmp_path)
    second.checkpoints.restore()
    shutil.copytree(tmp_path, tmp_path / "backup", ignore=lambda *_: ["backup"])

    def is_refused(job):
        for call in (job.checkpoints.save, job.checkpoints.compact):
            with raises(OSError, "another save", tmp_path):
                call()

    assert in_a_child(lambda: is_refused(first)) == 0
    assert in_a_child(first.checkpoints.close) == 0
    is_refused(second)
    first.checkpoints.close()
    second.save(1)
    first.checkpoints.restore()
    is_refused(first)
    second.cycle = second
    del second
    first.save(2)


@forks
def test_a_worker_that_outlives_its_killed_job_does_not_keep_the_lock(tmp_path):
    (wait, release), (is_ready, ready) = os.pipe(), os.pipe()

    def job_with_a_worker():
        job = start(tmp_path, 1)
        if os.fork() == 0:
            os.close(release)
            os.write(ready, b"!")
            os.read(wait, 1)
            os._exit(job is None)
        os.read(is_ready, 1)
        kill()

    try:
        assert in_a_child(job_with_a_worker) == -signal.SIGKILL
        (job := Tiny(tmp_path)).checkpoints.restore()
        job.save(1)
    finally:
        for descriptor in (wait, release, is_ready, ready):
            os.close(descriptor)


@pytest.mark.parametrize("lost", ["folder", "full", "changes"])
def test_a_writer_whose_files_were_removed_saves_everything_again(tmp_path, lost):
    job = start(folder := tmp_path / "job", 2)
    shutil.rmtree(folder) if lost == "folder" else next(folder.glob(f"*.{lost}.*")).unlink()
    job.save(2)
    assert saved_number(folder) == 2
    with raises(OSError, "another save"):
        Tiny(folder).checkpoints.compact()


# ---- Damage ----


def assert_refused(folder, *phrases):
    for recipe in ({}, {"recipe": None}):
        job = Job(folder, seed=1, **recipe)
        before = job.contents()
        for call in (job.checkpoints.restore, job.checkpoints.refresh):
            with raises(ValueError, *phrases):
                call()
        assert_same(job.contents(), before)


def three_saves(folder):
    job = Job(folder)
    for number in range(3):
        job.step_and_save(number)
    return sorted(folder.iterdir())


@pytest.mark.parametrize("smallest_mapped", [0, 1 << 20], ids=["mapped", "read"])
def test_a_damaged_or_missing_file_is_a_value_error_and_loads_nothing(tmp_path, smallest_mapped):
    paths = three_saves(tmp_path)
    assert len(paths) == 4
    with mock.patch("rowkit._files.checkpoints.parts._SMALLEST_MAPPED_BYTES", smallest_mapped):
        for path in paths:
            good = path.read_bytes()
            places = np.linspace(0, len(good) - 2, 9).astype(int)
            flipped = [good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :] for at in places]
            for bad in (
                *flipped,
                good[: len(good) // 2],
                b"",
                *(other.read_bytes() for other in paths if other != path),
            ):
                path.write_bytes(bad)
                assert_refused(tmp_path, path.name)
            path.unlink()
            assert_refused(tmp_path, path.name, "missing")
            path.write_bytes(good)


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 100)], ids=["missing", "cut"])
def test_a_damaged_folder_is_not_saved_over_or_compacted(tmp_path, damage):
    manifest, full, *_ = three_saves(tmp_path)
    damage(full)
    before = sizes(tmp_path)
    with raises(ValueError, full.name):
        Job(tmp_path).checkpoints.compact()
    assert sizes(tmp_path) == before
    damage(manifest)
    before = sizes(tmp_path)
    with raises(ValueError, "manifest.json"):
        Job(tmp_path).checkpoints.save()
    assert sizes(tmp_path) == before


def test_a_newer_version_and_a_file_without_checksums_are_refused(tmp_path):
    from safetensors.numpy import load_file, save_file

    manifest, *_, last = three_saves(tmp_path)
    save_file(load_file(last), last, rk.load_metadata(last))
    assert_refused(tmp_path, last.name, "checksums")
    manifest.write_text(manifest.read_text().replace('"version": 2', '"version": 3'))
    assert_refused(tmp_path, "version is 3, and this rowkit reads 2")


@pytest.mark.parametrize(
    ("name", "change", "phrase"),
    [
        ("items/index", lambda gaps: np.arange(np.sum(gaps < 255), dtype="uint32") + 600, "index does not fit"),
        ("items/index", lambda gaps: np.arange(np.sum(gaps < 255), dtype="uint32")[::-1], "index does not fit"),
        ("items/index", lambda gaps: np.insert(gaps, 0, [255] * 3), "index does not fit"),
        ("items/index", lambda gaps: np.insert(gaps, 0, 0), "index does not fit"),
        ("items/index", lambda gaps: gaps[:0], "index does not fit"),
        ("items/index", lambda gaps: np.insert(gaps, len(gaps), 255), "index ends in the middle of a gap"),
        ("items/index", lambda gaps: gaps[None], "not a vector of integers"),
        ("items/index", lambda gaps: gaps.view("int8"), "not a vector of integers"),
        ("users/gone_keys", lambda keys: np.array([1, 2], "uint8"), "not a vector of integers"),
        ("items/0.accumulator", lambda state: state[1:], "has shape"),
        ("users/gone_keys", lambda keys: np.array([2, 1]), "gone_keys do not ascend"),
        ("users/gone_keys", lambda keys: keys.astype("float32"), "not a vector of integers"),
    ],
)
def test_a_file_that_another_program_got_wrong_is_refused(tmp_path, name, change, phrase):
    *_, last = three_saves(tmp_path)
    tensors = rk.load(last)
    rk.save(last, tensors | {name: change(tensors[name].numpy())}, rk.load_metadata(last))
    assert_refused(tmp_path, phrase)
