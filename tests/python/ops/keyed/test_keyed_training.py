"""A keyed table trains with the bits of a plain one, and admits and evicts keys as a plain dict would."""

import threading

import numpy as np
import pytest
from support import arrays, assert_same, grad, keyed, raises, threads
from support.keyed import contents, gradient_for, hashed
from support.optimizers import RECIPES, every_recipe

import rowkit as rk


@pytest.mark.parametrize("seed", range(20))
def test_random_calls_agree_with_a_dict(seed, tmp_path):
    keyed.check_against_a_dict(seed, tmp_path)


@every_recipe
@pytest.mark.parametrize("dtype", arrays.FLOATS)
@pytest.mark.parametrize("compiles", [False, True])
def test_every_optimizer_gives_a_plain_tables_bits(recipe, dtype, compiles):
    keyed.train_beside_a_plain_table(keyed.lookups, recipe, dtype=dtype, compiles=compiles)


@pytest.mark.parametrize("loss_of", keyed.USES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("compiles", "clips"), [(False, False), (True, False), (True, True)])
def test_every_use_gives_a_plain_tables_bits(loss_of, dtype, compiles, clips):
    keyed.train_beside_a_plain_table(loss_of, RECIPES["adam"], dtype=dtype, compiles=compiles, clips=clips)


@pytest.mark.parametrize("width", [1, 2500])
def test_rows_of_any_width_take_a_row_wise_rule(width):
    keyed.train_beside_a_plain_table(keyed.mean_bags, RECIPES["rowwise"], width=width)


def test_a_compiled_step_keeps_replaying_while_the_table_grows():
    def build():
        table = rk.KeyedTable(8, max_rows=100_000)
        optimizer = rk.optim.Adam(table, 0.1)
        return table, optimizer, lambda keys: optimizer.step(grad(lambda: rk.embedding_bag(table, keys).sum(), table))

    (table, optimizer, fn), (expected, its_optimizer, eager) = build(), build()
    step = rk.jit(fn)
    for turn in range(12):
        keys = hashed(20_000, turn % 9).reshape(-1, 4)
        step(keys)
        with threads(1):
            eager(keys)
    assert_same(contents(table, optimizer), contents(expected, its_optimizer))
    assert (step.traces, "op by op" in step.explain()) == (1, False)


def test_a_table_may_be_an_argument_of_a_compiled_function():
    step = rk.jit(lambda table, keys: rk.embedding_lookup(table, keys))
    for table in (rk.KeyedTable(3), rk.KeyedTable(5, seed=1), rk.ones((9, 3))):
        assert_same(step(table, [1, 2]), rk.embedding_lookup(table, [1, 2]))


def test_a_replay_puts_erases_and_reads_in_order():
    table = rk.KeyedTable(2)

    @rk.jit
    def swap(old, new):
        before = rk.embedding_lookup(table, old)
        table.put(new, before + 1)
        table.erase(old)
        return table.contains(old), table.keys(), rk.embedding_lookup(table, new, missing="raise")

    table.put([0], [[0.0, 5.0]])
    for key in range(4):
        assert [part.tolist() for part in swap([key], [key + 1])] == [[False], [key + 1], [[key + 1.0, key + 6.0]]]
    assert (swap.traces, "op by op" in swap.explain()) == (1, False)


def test_a_compiled_function_that_reads_the_length_sees_it_change():
    table = rk.KeyedTable(1)
    count = rk.jit(lambda x: x + len(table))
    for key in range(3):
        table.put([key], [[1.0]])
        assert count(rk.zeros(1)).item() == key + 1


def test_a_gradient_can_be_added_scaled_coalesced_and_clipped():
    table = rk.KeyedTable(1)
    first = grad(lambda: rk.embedding_lookup(table, [5, -1, 5]).sum(), table)
    total = (first * 3 - gradient_for(table, [-(2**63), -1])).coalesce()
    assert (total.dense_shape, total.indices.tolist()) == ((None, 1), [-(2**63), -1, 5])
    assert total.values.tolist() == [[-1], [2], [6]]
    assert rk.optim.clip_by_global_norm(first, 1)[1].item() == np.float32(5**0.5)
    with raises(TypeError, "no dense form"):
        total.to_dense()
    with raises(ValueError, "(None, 1)"):
        total + rk.zeros((9, 1))


def test_a_table_that_is_not_used_gets_an_empty_gradient_which_ages_it():
    table, x = rk.KeyedTable(2, max_age=0), rk.ones(1)
    table.put([1], [[1.0, 1.0]])
    grads = grad(lambda: (x * rk.embedding_lookup(rk.stop_gradient(table), [1])).sum(), [x, table])
    optimizer = rk.optim.SGD([x, table], 0.1)
    optimizer.step([grads[0], None])
    assert (grads[1].values.shape, len(table)) == ((0, 2), 1)
    optimizer.step(grads)
    assert len(table) == 0


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("mode", [None, "mean", "max"])
def test_missing_keys_are_skipped_as_bad_ids_are(mode, compiles):
    plain, table = rk.normal((9, 3), seed=1), rk.KeyedTable(3)
    table.put(np.arange(9), plain)

    def run(source, ids, offsets, weights, **skipping):
        def loss():
            if mode is None:
                return rk.square(rk.embedding_lookup(source, ids, **skipping)).sum()
            given = weights if mode == "mean" else None
            return rk.square(rk.embedding_bag(source, ids, offsets, mode=mode, weights=given, **skipping)).sum()

        value, (rows, of_weights) = rk.value_and_grad(loss, [source, weights])()
        return value, rows.indices, rows.values, of_weights + rk.zeros_like(weights)

    fn = rk.jit(run) if compiles else run
    for ids, offsets in (([3, 99, 3, -1, 8], [0, 3, 4, 5]), ([77], [0, 0, 1]), ([[1, 50], [2, 2]], None)):
        given = rk.Tensor(ids), offsets and rk.Tensor(offsets), rk.uniform(np.shape(ids), seed=0)
        assert_same(fn(table, *given, missing="skip"), run(plain, *given, bounds="skip"))
    with raises(ValueError, "offsets[2]"):
        rk.embedding_bag(table, [77, 77, 1], [0, 2, 1, 3], missing="skip")


def test_a_skipped_key_gets_no_gradient_even_if_it_is_stored_before_the_backward_pass():
    table = rk.KeyedTable(1)
    out, pullback = rk.vjp(lambda: rk.embedding_lookup(table, [4], missing="skip"), table)
    table.put([4], [[1.0]])
    assert (out.tolist(), pullback([[1.0]]).indices.tolist()) == ([[0.0]], [])


def test_a_key_that_is_evicted_before_the_step_starts_again():
    table, fresh = rk.KeyedTable(2), rk.KeyedTable(2)
    optimizer = rk.optim.Adam(table, 0.1)
    optimizer.step(gradient_for(table, [7, 8]))
    table.erase([7, 8])
    its_optimizer = rk.optim.Adam(fresh, 0.1)
    its_optimizer.step(gradient_for(fresh, []))
    for each in (optimizer, its_optimizer):
        each.step(gradient_for(table, [9, 7]))
    assert_same(contents(table, optimizer), contents(fresh, its_optimizer))


def test_an_optimizer_that_is_made_later_has_fresh_state_of_its_own():
    table = rk.KeyedTable(1)
    first = rk.optim.Adagrad(table, 0.1)
    first.step(gradient_for(table, [3, 4]))
    second = rk.optim.Adagrad(table, 0.1, initial_accumulator=7)
    second.step(gradient_for(table, [4, 5]))
    assert [each.state_dict()["0.accumulator"].tolist() for each in (first, second)] == [
        [[1], [1], [0]],
        [[7], [8], [8]],
    ]


def test_a_step_that_fails_on_another_parameter_changes_nothing():
    table, plain = rk.KeyedTable(2, min_count=2, max_age=1), rk.zeros((3, 2))
    optimizer = rk.optim.Adam([table, plain], 0.1)
    for keys in ([1, 2], [1, 3]):
        optimizer.step([gradient_for(table, keys), None])
    before = contents(table, optimizer)
    with raises(IndexError, "is 3"):
        optimizer.step([gradient_for(table, [1, 2, 9]), rk.RowTensor([3], [[1.0, 1.0]], (3, 2))])
    assert_same(contents(table, optimizer), before)


def test_misfits_are_refused():
    table, other = rk.KeyedTable(2), rk.KeyedTable(2)
    gradient, state = gradient_for(table, [1]), table.new_state()
    for params, grads, states, kind, phrase in [
        ([table], [rk.RowTensor([1], [[1.0, 1.0]], (9, 2))], [[state]], ValueError, "(None, 2)"),
        ([rk.zeros((9, 2))], [gradient], [[rk.zeros((9, 2))]], ValueError, "(None, 2)"),
        ([table], [gradient], [[other.new_state()]], ValueError, "of that table"),
        ([table], [gradient], [[table]], ValueError, "of that table"),
        ([table], [gradient], [[table.new_state(rowwise=True)]], ValueError, "(None,)"),
        ([state], [gradient], [[state]], TypeError, "not a table"),
        ([table, rk.stop_gradient(table)], [gradient] * 2, [[state, table.new_state()]], ValueError, "twice"),
    ]:
        with raises(kind, phrase):
            rk.optim.update("adagrad", params, grads, states, lr=0.1)
    assert len(table) == 0


def test_an_optimizers_state_needs_its_table_first():
    table = rk.KeyedTable(2)
    optimizer = rk.optim.Adagrad(table, 0.1)
    optimizer.step(gradient_for(table, [5]))
    other = rk.optim.Adagrad(rk.KeyedTable(2), 0.5)
    with raises(ValueError, "the key 5", "load the table first"):
        other.load_state_dict(optimizer.state_dict())
    assert other.lr == 0.5


def test_readers_see_whole_steps_while_the_table_grows():
    table, keys, seen = rk.KeyedTable(16, std=0.0), hashed(3000), []
    optimizer, done = rk.optim.SGD(table, 1.0), threading.Event()

    def read():
        while not done.is_set():
            seen.append(np.unique(rk.embedding_lookup(table, keys).numpy()).size)

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    for turn in range(20):
        optimizer.step(gradient_for(table, np.concatenate([keys, hashed(5000, turn + 1)])))
    done.set()
    for reader in readers:
        reader.join()
    assert set(seen) == {1}
