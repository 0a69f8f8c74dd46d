"""The long forms of tests that the usual suite runs briefly."""

import pytest
from support import needs_plain_malloc
from support.endurance import assert_memory_stays_flat
from support.races import assert_stays_in_bounds


@needs_plain_malloc
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_100000_steps_with_varied_batches_and_errors_keep_memory_flat(mode):
    assert_memory_stays_flat(mode, 100_000)


@pytest.mark.parametrize("changing", ["ids", "offsets"])
def test_ids_and_offsets_that_change_during_many_calls_never_lead_out_of_bounds(changing):
    assert_stays_in_bounds(changing, passes=6)
