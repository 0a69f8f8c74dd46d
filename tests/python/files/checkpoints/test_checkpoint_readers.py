"""A reader is always left with one whole save, and reads only what is new to it."""

import os
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest
from support import assert_same, child_environment, raises
from support.checkpoints import Job, files_read

import rowkit as rk


def test_a_reader_opens_only_the_saves_that_are_new_to_it(tmp_path):
    job, reader = Job(tmp_path), Job(tmp_path, None, seed=1)
    job.step_and_save(0)
    assert reader.checkpoints.refresh() == {"step": "0"}
    job.step_and_save(1)
    job.step_and_save(2)
    assert [name.split(".")[2] for name in files_read(reader.checkpoints.refresh)] == ["changes"] * 2
    reader.assert_equals(job)
    job.checkpoints.compact()
    assert files_read(reader.checkpoints.refresh) == []
    assert reader.checkpoints.refresh() == {"step": "2"}
    job.step_and_save(3)
    assert len(files_read(reader.checkpoints.refresh)) == 1
    reader.assert_equals(job)


def test_a_reader_that_keeps_up_reads_no_full_save_while_saves_compact(tmp_path):
    job, reader, late, fulls = Job(tmp_path), Job(tmp_path, None, seed=1), Job(tmp_path, None, seed=2), set()
    job.checkpoints.save()
    reader.checkpoints.refresh(), late.checkpoints.refresh()
    for number in range(40):
        job.step_and_save(number)
        fulls |= set(tmp_path.glob("*.full.*"))
        if number % 2:
            assert [name.split(".")[2] for name in files_read(reader.checkpoints.refresh)] == ["changes"] * 2
            reader.assert_equals(job)
    assert len(fulls) > 2
    late.checkpoints.refresh()
    late.assert_equals(job)


def test_a_reader_hashes_and_writes_no_row_that_has_not_changed(tmp_path):
    table, array = rk.zeros((1000, 4)), np.zeros((1000, 4), "float32")
    writer, reader = rk.Checkpoints(tmp_path, {"table": table}), rk.Checkpoints(tmp_path, {"table": rk.asarray(array)})
    for row in range(2):
        table[row] = 1.0
        writer.save()
        array[500] = 7.0
        with mock.patch.object(rk._core, "hash_rows", side_effect=AssertionError):
            reader.refresh()
    assert array[[0, 1, 500], 0].tolist() == [1, 1, 7]


@pytest.mark.parametrize("saves_more", [False, True])
def test_a_table_that_the_reader_has_written_is_loaded_whole(tmp_path, saves_more):
    job, reader = Job(tmp_path), Job(tmp_path, seed=1)
    job.step_and_save(0)
    reader.checkpoints.refresh()
    reader.step(77)
    if saves_more:
        job.step_and_save(1)
    reader.checkpoints.refresh()
    reader.assert_equals(job)


def test_a_reader_follows_a_folder_that_was_started_again(tmp_path):
    reader = Job(tmp_path / "job", None)
    for seed, saves in [(1, 2), (2, 2), (3, 3), (4, 1)]:
        job = Job(tmp_path / "job", seed=seed)
        for number in range(saves):
            job.step_and_save(number)
        reader.checkpoints.refresh()
        reader.assert_equals(job)
        (tmp_path / "job").rename(tmp_path / str(seed))


def test_a_reader_can_take_over_as_the_writer(tmp_path):
    job, reader, third = Job(tmp_path), Job(tmp_path, seed=1), Job(tmp_path, seed=2)
    job.step_and_save(0)
    reader.checkpoints.restore()
    job.step_and_save(1)
    reader.checkpoints.refresh()
    job.checkpoints.close()
    reader.step_and_save(2)
    job.step(2)
    third.checkpoints.restore()
    third.assert_equals(job)


@pytest.mark.parametrize("opened", range(4))
@pytest.mark.parametrize("smallest_mapped", [0, 1 << 20], ids=["mapped", "read"])
def test_a_compaction_between_any_two_of_a_readers_files_is_survived(tmp_path, opened, smallest_mapped):
    job, reader, calls, real_open = Job(tmp_path), Job(tmp_path, None, seed=1), [], open
    for number in range(3):
        job.step_and_save(number)
    saved = {"2": job.contents(False)}

    def open_and_compact(*args, **kwargs):
        file = real_open(*args, **kwargs)
        calls.append(args[0])
        if len(calls) == opened + 1:
            job.step_and_save(3)
            job.checkpoints.compact()
            saved["3"] = job.contents(False)
        return file

    with (
        mock.patch("builtins.open", open_and_compact),
        mock.patch("rowkit._files.checkpoints.parts._SMALLEST_MAPPED_BYTES", smallest_mapped),
    ):
        step = reader.checkpoints.refresh()["step"]
    assert step == ("2" if opened == 3 else "3")
    assert_same(reader.contents(), saved[step])


def test_an_interrupted_refresh_is_made_good_by_the_next_and_cannot_be_saved(tmp_path):
    job, reader = Job(tmp_path), Job(tmp_path, seed=1)
    job.step_and_save(0)
    reader.checkpoints.refresh()
    job.step_and_save(1)
    job.checkpoints.close()
    with mock.patch.object(rk._core, "run_load", side_effect=OSError("a disk failed")), raises(OSError, "disk"):
        reader.checkpoints.refresh()
    with raises(FileExistsError, "has not restored"):
        reader.checkpoints.save()
    reader.checkpoints.refresh()
    reader.assert_equals(job)


def test_a_reader_keeps_no_file_open(tmp_path):
    table = rk.zeros((2000, 256))
    rk.Checkpoints(tmp_path, {"table": table}).save()
    before = len(os.listdir("/dev/fd"))
    (reader := rk.Checkpoints(tmp_path, {"table": table})).refresh()
    assert len(os.listdir("/dev/fd")) == before, reader


WRITER = """
import sys
import numpy as np
import rowkit as rk
plain, keyed = rk.zeros((4000, 80)), rk.KeyedTable(4)
checkpoints = rk.Checkpoints(sys.argv[1], {"plain": plain, "keyed": keyed})
for step in range(1, 61):
    plain[step % 10 :: 10] = float(step)
    keyed.erase(np.arange(50) + 50 * (step - 3))
    keyed.put(np.arange(50) + 50 * step, rk.ones((50, 4)))
    checkpoints.save({"step": str(step)})
    if step % 17 == 0:
        checkpoints.compact()
    print(flush=True)
    if step % 10 == 0:
        sys.stdin.readline()
"""


def test_another_process_sees_whole_saves_while_the_job_saves_and_compacts(tmp_path):
    plain, keyed, seen, sums = rk.zeros((4000, 80)), rk.KeyedTable(4), [0], set()
    reader, is_done = rk.Checkpoints(tmp_path, {"plain": plain, "keyed": keyed}), threading.Event()

    def serve():
        while not is_done.wait(0.0005):
            sums.add(rk.embedding_lookup(keyed, np.arange(3100), missing="skip").sum().item())

    server, command = threading.Thread(target=serve), [sys.executable, "-c", WRITER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=child_environment()) as job:
        job.stdout.readline()
        server.start()
        try:
            while seen[-1] < 60:
                assert job.poll() is None
                step = int(reader.refresh()["step"])
                column = [max(step - (step - row) % 10, 0) for row in range(10)]
                assert (plain.numpy().reshape(400, 10, 80) == np.array(column)[:, None]).all()
                assert keyed.keys().tolist() == list(range(50 * max(step - 2, 1), 50 * step + 50))
                if step > seen[-1] and step % 10 == 0:
                    os.write(job.stdin.fileno(), b"\n")
                seen.append(step)
        finally:
            is_done.set()
            server.join()
            job.stdin.close()
            job.stdout.read()
    assert seen == sorted(seen)
    assert sums <= {0, 200, 400, 600}
