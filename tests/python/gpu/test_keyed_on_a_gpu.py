"""A keyed table whose rows are on a GPU has the bits of one on the host."""

import itertools

import numpy as np
import pytest
from support import assert_same, keyed, raises
from support.devices import GPU, failing_allocations, needs_stand_in
from support.keyed import contents, gradient_for, hashed
from support.optimizers import RECIPES, every_recipe

import rowkit as rk
from rowkit import extend


@pytest.mark.parametrize("seed", range(4))
def test_random_calls_agree_with_a_dict(seed, tmp_path):
    keyed.check_against_a_dict(seed, tmp_path, GPU, turns=60)


@every_recipe
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_every_optimizer_gives_a_plain_tables_bits(recipe, dtype):
    keyed.train_beside_a_plain_table(keyed.lookups, recipe, dtype=dtype, device=GPU, compiles=dtype == "float16")


@pytest.mark.parametrize("loss_of", keyed.USES)
@pytest.mark.parametrize("compiles", [False, True])
def test_every_use_gives_a_plain_tables_bits(loss_of, compiles):
    keyed.train_beside_a_plain_table(loss_of, RECIPES["adam"], device=GPU, compiles=compiles, clips=not compiles)


def test_groups_with_rules_of_their_own_have_the_hosts_bits():
    results = []
    for device in ("cpu", GPU):
        tables = [rk.KeyedTable(129, device=device) for _ in range(4)]
        groups = [
            {"rule": "sgd", "lr": 0.5},
            {"rule": "sgd", "lr": 0.125, "weight_decay": 0.1},
            {"rule": "adagrad", "lr": 0.1, "states": [[tables[2].new_state(0.1)]]},
            {"rule": "adam", "lr": 0.2, "states": [[tables[3].new_state(0.0)] for _ in range(2)]},
        ]
        for count in (20, 300):
            extend.update_groups(
                group | {"params": [table], "grads": [gradient_for(table, hashed(count))]}
                for group, table in zip(groups, tables, strict=True)
            )
        results.append([rk.embedding_lookup(table, hashed(300)).tolist() for table in tables])
    assert results[1] == results[0]


@pytest.mark.parametrize("width", [129, 512])
def test_rows_in_many_pieces_have_the_hosts_bits(width):
    results = []
    for device in ("cpu", GPU):
        table = rk.KeyedTable(width, device=device)
        optimizer = rk.optim.Adagrad(table, 0.1, rowwise=True)
        for turn in range(6):
            optimizer.step(gradient_for(table, np.concatenate([hashed(200, turn), hashed(20)])))
        keys = np.stack([hashed(10, turn) for turn in range(8)], axis=1)
        bags = [
            rk.embedding_bag(each, keys, missing=missing)
            for missing in ("initial", "skip")
            for each in (table, rk.quantize(table))
        ]
        results.append([*contents(table, optimizer), *bags])
    assert_same(*results)


def test_a_bad_id_that_the_gpu_finds_late_changes_no_key():
    table, plain = rk.KeyedTable(2, device=GPU), rk.zeros((3, 2), device=GPU)
    optimizer = rk.optim.SGD([table, plain], 0.1)

    @rk.jit
    def step(keys, ids):
        def loss():
            return rk.embedding_lookup(table, keys).sum() + rk.embedding_lookup(plain, ids).sum()

        optimizer.step(rk.value_and_grad(loss, [table, plain])()[1])

    step([1], [0])
    with raises(IndexError, "is 3"):
        step([2], [3])
    with raises(IndexError, "is 3"):
        optimizer.step([gradient_for(table, [2]), rk.RowTensor([3], rk.ones((1, 2), device=GPU), (3, 2))])
    assert table.keys().tolist() == [1]


@needs_stand_in
def test_a_step_that_runs_out_of_memory_changes_nothing():
    table = rk.KeyedTable(300, device=GPU, max_age=0)
    optimizer = rk.optim.Adam(table, 0.1)
    optimizer.step(gradient_for(table, [1, 2]))
    before, gradient = contents(table, optimizer), gradient_for(table, np.arange(2, 300))
    for successes in itertools.count():
        try:
            with failing_allocations(successes):
                optimizer.step(gradient)
            break
        except MemoryError:
            assert_same(contents(table, optimizer), before)
    assert (successes > 5, len(table)) == (True, 298)
