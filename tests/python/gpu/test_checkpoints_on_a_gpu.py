"""Checkpoints of tables on a GPU are those of tables on the host."""

import itertools

import numpy as np
import pytest
from support import assert_same
from support.checkpoints import Job, bytes_added
from support.devices import GPU, failing_allocations, needs_stand_in

import rowkit as rk


def test_a_job_and_its_readers_may_each_be_on_a_gpu(tmp_path):
    job, readers = Job(tmp_path, device=GPU), [Job(tmp_path, seed=1, device=device) for device in ("cpu", GPU)]
    full = bytes_added(tmp_path, job.checkpoints.save)
    for number in range(3):
        job.step(number)
        assert bytes_added(tmp_path, job.checkpoints.save) < full / 5
        for reader in readers:
            reader.checkpoints.refresh()
            reader.assert_equals(job)


@needs_stand_in
@pytest.mark.parametrize("has_followed", [False, True])
@pytest.mark.parametrize("has_optimizer", [False, True])
def test_a_load_in_which_any_allocation_fails_changes_nothing(tmp_path, has_followed, has_optimizer):
    job = Job(tmp_path)
    reader = Job(tmp_path, seed=1, device=GPU) if has_optimizer else Job(tmp_path, None, seed=1, device=GPU)
    job.step_and_save(0)
    if has_followed:
        reader.checkpoints.refresh()
    job.optimizer.lr = 0.25
    for number in (1, 2):
        job.step_and_save(number, 30)
    before = reader.contents()
    for successes in itertools.count():
        try:
            with failing_allocations(successes):
                reader.checkpoints.refresh()
            break
        except MemoryError:
            assert_same(reader.contents(), before)
    assert successes > 2
    reader.assert_equals(job)


def test_a_table_that_grows_in_a_load_gets_every_row_and_starts_its_other_states(tmp_path):
    table, served = rk.KeyedTable(64), rk.KeyedTable(64, device=GPU)
    state = served.new_state(0.25, rowwise=True)
    writer, reader = (rk.Checkpoints(tmp_path, {"table": each}) for each in (table, served))
    for number, count in enumerate([1500, 400, 400]):
        table.put(np.arange(count) + 1450 * number, rk.normal((count, 64), seed=number))
        writer.save()
        reader.refresh()
        assert_same(list(served.state_dict().values()), list(table.state_dict().values()))
        assert_same(state.state_dict()["rows"], np.full(len(table), 0.25, "float32"))
