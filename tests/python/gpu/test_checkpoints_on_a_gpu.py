"""Checkpoints of tables on a GPU are those of tables on the host."""

import itertools

from support import assert_same
from support.checkpoints import Job, bytes_added
from support.devices import GPU, failing_allocations, needs_stand_in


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
def test_changes_that_find_no_memory_leave_a_keyed_table_as_it_was(tmp_path):
    job, reader = Job(tmp_path), Job(tmp_path, None, seed=1, device=GPU)
    job.checkpoints.save()
    job.step_and_save(0, 60)
    tables = [each.tensors["users"] for each in (job, reader)]
    for successes in itertools.count():
        reader.checkpoints.restore()
        before = list(tables[1].state_dict().values())
        job.step_and_save(successes + 1, 30)
        try:
            with failing_allocations(successes):
                reader.checkpoints.refresh()
            break
        except MemoryError:
            is_old = tables[1].keys().tolist() == before[0].tolist()
            assert_same(
                list(tables[1].state_dict().values()), before if is_old else list(tables[0].state_dict().values())
            )
    assert successes > 2
    reader.assert_equals(job)
