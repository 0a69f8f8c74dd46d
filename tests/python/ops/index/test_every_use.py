"""Properties that hold for every use of ids: forward, in place, backward and in an update."""

import numpy as np
import pytest
from support import Compiled, arrays, assert_same, raises, scratch_bytes, threads
from support.cases.use import inputs, tensors
from support.uses import CHECKED_USES, USES, every

import rowkit as rk

BACKWARD_USES = {name: use for name, use in USES.items() if use.vjp}


@every(CHECKED_USES)
@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_a_bad_id_fails_its_own_call_and_no_other(use, is_compiled):
    run = Compiled(use.run) if is_compiled else use.run
    for bad, dtype in arrays.BAD_IDS:
        good = inputs(np.array([3, 0, 3, 9], dtype))
        run(*tensors(good))
        x, ids, y = tensors(good)
        ids[2] = bad
        with raises(IndexError, f"is {bad},"):
            run(x, ids, y)
        assert_same(x, good[0])
        assert_same(run(*tensors(good)), use.expect(*good))
    assert not is_compiled or run.runs == len({dtype for _, dtype in arrays.BAD_IDS})


@every({name: use for name, use in USES.items() if use.bounds})
@pytest.mark.parametrize("bounds", ["skip", "clip"])
def test_the_most_extreme_ids_are_skipped_or_clipped(use, bounds):
    for ids in (np.array([-(2**63), 3, 2**63 - 1, 2**32 + 1, -1]), np.array([2**63 + 1, 3, 2**64 - 1], "uint64")):
        assert_same(use.run(*tensors(inputs(ids)), bounds=bounds), use.expect(*inputs(ids), bounds=bounds))


@every(BACKWARD_USES)
@pytest.mark.parametrize("bad", [20, -(2**63)])
def test_an_id_that_goes_bad_before_the_backward_pass_is_refused_or_never_read(use, bad):
    good = inputs(np.array([3, 0, 3, 9]))
    x, ids, y = tensors(good)
    out, pullback = use.vjp(x, ids, y)
    ids.numpy()[2] = bad
    try:
        grads = pullback(out)
    except IndexError as error:
        assert f"is {bad}," in str(error)
    else:
        assert_same(grads, use.expect(*good))
    assert_same([x, y], [good[0], good[2]])


@every(USES)
def test_equal_ids_cost_no_more_memory_than_spread_ones_and_their_grouping(use):
    count, grouping_bytes_per_id = 600, 48
    equal, spread = (inputs(ids, count, 32) for ids in (np.full(count, 7), np.arange(count)[::-1]))
    assert_same(use.run(*tensors(equal)), use.expect(*equal))
    equal, spread = tensors(equal), tensors(spread)
    extra = scratch_bytes(lambda: use.run(*equal)) - scratch_bytes(lambda: use.run(*spread))
    assert extra <= grouping_bytes_per_id * count


@every(USES)
def test_skipped_and_padding_ids_on_both_sides_of_the_counts_that_all_kernels_share(use):
    rows, options = 150, use.options("skip")
    for count in (
        40,
        41,
        256,
        257,
        1024,
        1025,
        32_767,
        32_768,
    ):  # INSERTION_SORT_KEYS, RKI_RUN, ID_BLOCK, KEYS_PER_PART
        given = inputs(np.random.default_rng(count).integers(0, rows + 9 * len(options), count), rows, 2)
        with threads(3):
            assert_same(use.run(*tensors(given), **options), use.expect(*given, **options))


@every(USES)
def test_strides_change_nothing(use):
    given = inputs(np.array([3, 0, 3, 9, 1, 4]), width=19)
    want = use.expect(*given)
    for layout in arrays.WRITABLE_LAYOUTS:
        x, ids, y = (arrays.lay_out(array, layout) for array in given)
        assert_same(use.run(*map(rk.asarray, (x, ids, y))), want)
        assert arrays.guards_intact(x)
