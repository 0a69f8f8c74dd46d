"""A graph's fused updates and shared groupings give the CPU's bits on a GPU."""

import numpy as np
import pytest
from support import assert_same, grad
from support.devices import GPU
from support.optimizers import every_recipe

import rowkit as rk


@every_recipe
@pytest.mark.parametrize("mode", ["sum", "sqrtn"])
def test_tables_that_share_their_ids_train_as_on_the_cpu(recipe, mode):
    def train(device, wrap):
        random = np.random.default_rng(0)
        tables = [rk.Parameter(rk.normal((50, width), seed=width, device=device)) for width in (12, 1)]
        optimizer = recipe(tables)

        def loss(ids, weights):
            bags = rk.embedding_bag(tables[0], ids, weights=weights, mode=mode)
            return rk.mean(rk.tanh(bags + rk.embedding_lookup(tables[1], ids).sum(1)))

        step = wrap(lambda *batch: optimizer.step(grad(loss, tables, *batch)))
        for length in (3, 400, 0):
            ids = (random.random((length, 5)) ** 4 * 50).astype("int32")
            step(rk.Tensor(ids, device=device), rk.Tensor(random.random((length, 5), "float32"), device=device))
        return tables, step

    tables, step = train(GPU, rk.jit)
    assert_same(tables, train("cpu", lambda step: step)[0])
    assert "fused with the sums" in step.explain()
    assert "shares grouping" in step.explain()


def test_a_replayed_coalesce_has_a_gradient():
    def squares(values):
        return rk.square(rk.RowTensor([3, 1, 3], values, (5, 2)).coalesce().values).sum()

    compiled, values = rk.jit(squares), rk.Tensor([[1.0, 2], [3, 4], [5, 6]], device=GPU)
    compiled(values)
    assert rk.value_and_grad(lambda: compiled(values), values)()[1].tolist() == [[12, 16], [6, 8], [12, 16]]


def test_a_replayed_update_takes_the_gradient_of_one_element_from_the_host():
    table = rk.zeros(4, device=GPU)

    @rk.jit
    def step(dout, place):
        rk.optim.update("sgd", [table], [rk.embedding_lookup_backward(dout, place, num_rows=4)], lr=1.0)

    for place in range(3):
        step(rk.Tensor(place + 1.0), rk.Tensor(place, device=GPU))
    assert table.tolist() == [-1, -2, -3, 0]


def test_a_replay_checks_the_indices_of_a_gradient_that_another_graph_made():
    table = rk.zeros((4, 1), device=GPU)
    gradient = rk.jit(lambda rows: rows.coalesce())(rk.RowTensor([1, 1, 2], rk.ones((3, 1), device=GPU), (4, 1)))
    step = rk.jit(lambda: rk.optim.update("sgd", [table], [gradient], lr=1.0))
    step()
    gradient.indices.copy_from(rk.Tensor([-1, 2], device=GPU))
    with pytest.raises(IndexError, match="is -1"):
        step()
