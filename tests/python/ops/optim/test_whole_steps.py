"""A step of several groups is one step, also when it is compiled or waits for a front's word."""

import os
import threading
import warnings

import numpy as np
import pytest
from support import assert_same
from support.keyed import ODD_KEYS, contents, gradient_for

import rowkit as rk
from rowkit import extend


def sgd(table, keys, **options):
    return {"rule": "sgd", "params": [table], "grads": [gradient_for(table, keys)], "lr": 1.0} | options


@pytest.mark.parametrize("is_inside_a_graph", [False, True])
def test_a_replay_that_fails_in_a_later_group_writes_no_earlier_one(is_inside_a_graph):
    keyed, plain, rate = rk.KeyedTable(1, std=0.0), rk.zeros((2, 1)), rk.ones(())

    def update(ids, rows):
        first = rk.value_and_grad(lambda: rk.embedding_lookup(keyed, ids).sum(), keyed)()[1]
        second = rk.RowTensor(rows, rk.ones((1, 1)), (2, 1))
        pairs = [(keyed, first, 1.0), (plain, second, rate)]
        extend.update_groups({"rule": "sgd", "params": [w], "grads": [g], "lr": lr} for w, g, lr in pairs)

    inner = rk.jit(update)
    inner(rk.Tensor([7]), rk.Tensor([0]))
    step = rk.jit(lambda ids, rows: inner(ids, rows)) if is_inside_a_graph else inner
    step(rk.Tensor([7]), rk.Tensor([0]))
    with pytest.raises(IndexError, match="is 2"):
        step(rk.Tensor([8]), rk.Tensor([2]))
    rate[()] = -1
    with pytest.raises(ValueError, match="lr is -1"):
        step(rk.Tensor([8]), rk.Tensor([1]))
    rate[()] = 3
    step(rk.Tensor([9]), rk.Tensor([1]))
    assert (keyed.keys().tolist(), plain.tolist()) == ([7, 9], [[-2], [-3]])
    assert (step.traces, "fused with the sums" in step.explain()) == (1, True)


def test_a_replay_reads_every_gradient_before_any_group_writes():
    results = []
    for wrap in (lambda step: step, rk.jit):
        first, second = rk.Tensor(np.arange(8.0).reshape(4, 2)), rk.ones((4, 2), "float64")

        def step(ids, first=first, second=second):
            def loss():
                return (rk.embedding_lookup(first, ids) * rk.embedding_lookup(second, ids)).sum()

            grads = rk.value_and_grad(loss, [first, second])()[1]
            for pairs in (zip([first, second], grads, strict=True), [(first, second), (second, first)]):
                extend.update_groups({"rule": "sgd", "params": [w], "grads": [g], "lr": 0.25} for w, g in pairs)

        step = wrap(step)
        for ids in ([0, 1, 1], [3, 0, 2], [2, 2, 1]):
            step(rk.Tensor(ids))
        results.append([first, second])
    assert_same(*results)


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_step_that_is_called_off_changes_nothing(error):
    table, count, seen = rk.KeyedTable(2, min_count=2, max_age=1), rk.zeros((), rk.int64), []
    for keys in ([1], [1, 2]):
        extend.update_groups([sgd(table, keys)])
    before = contents(table)

    def refuse():
        seen.append(contents(table))
        raise error("no")

    with pytest.raises(error, match="no"):
        extend.update_groups([sgd(table, [1, 2, 3], step=count)], refuse)
    assert_same([seen[0], contents(table)], [before, before])
    extend.update_groups([sgd(table, [1, 2, 3], step=count)], lambda: None)
    assert (table.keys().tolist(), count.item()) == ([1, 2], 1)


def test_only_a_step_that_can_be_taken_calls_back():
    table, calls = rk.KeyedTable(1), []
    with pytest.raises(ValueError, match="lr is -1"):
        extend.update_groups([sgd(table, [1], lr=-1)], lambda: calls.append("refused"))
    with pytest.raises(RuntimeError, match="cannot record"):
        rk.jit(lambda: extend.update_groups([sgd(table, [1])], lambda: calls.append("recorded")))()
    extend.update_groups([], lambda: calls.append("empty"))
    assert (calls, len(table)) == (["empty"], 0)


def test_other_writers_wait_for_the_step_and_readers_and_forks_do_not():
    table = rk.KeyedTable(1, std=0.0)
    writer = threading.Thread(target=table.put, args=([2], [[5.0]]))

    def fork():
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if child == 0:
            os._exit(len(table))
        sizes.append(os.waitpid(child, 0)[1])

    def meanwhile():
        with pytest.raises(RuntimeError, match="in the middle of its own step"):
            table.erase([1])
        writer.start()
        writer.join(0.05)
        (forker := threading.Thread(target=fork)).start()
        forker.join()
        assert (writer.is_alive(), len(table), sizes) == (True, 0, [0])

    sizes = []
    extend.update_groups([sgd(table, [1])], meanwhile)
    writer.join()
    assert rk.embedding_lookup(table, table.keys()).tolist() == [[-1], [5]]


def test_row_start_replaces_the_initial_rows_of_new_keys_alone():
    table = rk.KeyedTable(2, dtype="float16")
    table.put([1], [[4.0, 8.0]])
    rk.optim.update(**sgd(table, [1, 2]), row_start=0.25)
    assert rk.embedding_lookup(table, [1, 2]).tolist() == [[3, 7], [-0.75, -0.75]]
    with pytest.raises(ValueError, match="row_start is inf"):
        rk.optim.update(**sgd(table, [3]), row_start=np.inf)


@pytest.mark.parametrize("waiting", [False, True])
def test_cutoffs_count_and_erase_in_the_order_of_eviction(waiting):
    keys = np.unique([*ODD_KEYS, *range(10, 3000)])
    ages, table, none = keys % 3, rk.KeyedTable(1, min_count=2), np.zeros(0, "int64")
    waits = {"waiting_keys": keys, "waiting_ages": ages, "waiting_counts": np.ones_like(keys)}
    stored = {"keys": none if waiting else keys, "ages": none if waiting else ages}
    table.load_state_dict(stored | {"rows": rk.zeros((len(stored["keys"]), 1))} | (waits if waiting else {}))
    cutoffs = [(2**63 - 1, 0), (2, -(2**63)), (2, 500), (1, -2), (1, 1000), (1, 1000), (0, 2**63 - 1)]
    covered = [(ages > age) | ((ages == age) & (keys <= key)) for age, key in cutoffs]
    assert extend.count_oldest(table, cutoffs, waiting=waiting) == tuple(each.sum() for each in covered)
    assert extend.count_oldest(table, cutoffs, waiting=not waiting) == (0,) * len(cutoffs)
    with pytest.raises(ValueError, match="comes before"):
        extend.count_oldest(table, cutoffs[::-1])
    with pytest.raises(TypeError, match="an age and a key"):
        extend.erase_oldest(table, 3)
    extend.erase_oldest(table, cutoffs[4], waiting=waiting)
    state, prefix = table.state_dict(), "waiting_" if waiting else ""
    assert_same((state[prefix + "keys"], state[prefix + "ages"]), (keys[~covered[4]], ages[~covered[4]]))
