"""An update costs its batch whatever the table's strides, and a recorded step grows in step with its tables."""

import numpy as np
import pytest
from support import assert_same
from support.optimizers import every_recipe, snapshot

import rowkit as rk


def transposed(table):
    return rk.transpose(rk.transpose(table).copy())


def unaligned(table):
    memory = np.zeros(table.size * table.dtype.itemsize + 1, "uint8")[1:]
    moved = rk.asarray(memory.view(table.dtype.name).reshape(table.shape))
    moved.copy_from(table)
    return moved


@every_recipe
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("lay_out", [transposed, unaligned])
@pytest.mark.parametrize("wrap", [lambda step: step, rk.jit], ids=["eager", "compiled"])
def test_a_strided_table_gets_the_same_bits_without_being_copied(recipe, dtype, lay_out, wrap):
    def trained(table):
        optimizer = recipe(table)
        gradient = rk.value_and_grad(lambda ids: rk.sum(rk.square(rk.embedding_lookup(table, ids))), table)
        step = wrap(lambda ids: optimizer.step(gradient(ids)[1]))
        rk.empty_cache()
        before = rk.memory_stats()["allocated_bytes"]
        for ids in [7, 3999, 7], [0, 7], [], [1, 2, 1, 7], [3]:
            step(np.array(ids, "int64"))
        assert rk.memory_stats()["peak_bytes"] - before < table.size * table.dtype.itemsize // 4
        return snapshot([table], optimizer)

    start = rk.normal((4000, 19), seed=0, dtype=dtype)
    assert_same(trained(lay_out(start)), trained(start))


def test_a_strided_state_is_written_in_place():
    table, state = rk.zeros((100, 2)), transposed(rk.zeros((100, 2)))
    gradient = rk.RowTensor([5, 100], [[3.0, -4.0], [1.0, 1.0]], (100, 2))
    rk.optim.update("adagrad", [table], [gradient], [[state]], lr=1.0, bounds="skip")
    assert (table[5].tolist(), state[5].tolist(), rk.sum(state).item()) == ([-1, 1], [9, 16], 25)


def test_the_gradient_of_a_concat_has_operands_in_proportion_to_its_parts():
    def explained(count):
        parts = [rk.ones((1 + place % 2,)) for place in range(count)]
        step = rk.jit(rk.value_and_grad(lambda scales: rk.sum(rk.concat(parts) * scales), parts))
        scales = np.arange(count * 3 // 2, dtype="float32")
        for _ in range(3):
            assert_same(rk.concat(step(scales)[1]), scales)
        return len(step.explain())

    assert explained(200) < 13 * explained(20)


def test_a_replay_among_many_inputs_notices_two_that_are_one():
    def gradients(*tables):
        return rk.value_and_grad(lambda: rk.sum(rk.concat(tables)), tables)()[1]

    step, tables = rk.jit(gradients), [rk.asarray(np.ones(1, "float32")) for _ in range(100)]
    for _ in range(3):
        assert step(*tables)[99].item() == 1
    assert step(*tables[:99], tables[0])[99].item() == 2
    with pytest.raises(RuntimeError, match="share memory"):
        step(*tables[:99], rk.asarray(tables[0].numpy()))
