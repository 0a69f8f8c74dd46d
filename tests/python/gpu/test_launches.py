"""How many kernels, fills and copies a step queues on a GPU."""

import numpy as np
import pytest
from support.devices import GPU, count_launches, needs_stand_in

import rowkit as rk

pytestmark = needs_stand_in


def bags(rng, num_rows, num_bags):
    offsets = np.r_[0, np.cumsum(rng.integers(0, 8, num_bags))]
    return rk.Tensor(rng.integers(0, num_rows, offsets[-1]), device=GPU), rk.Tensor(offsets, device=GPU)


def launches_of_a_step(shapes, num_bags, **options):
    """A replay of bags, their backward pass from given gradients, and Adagrad, on a batch that it has not seen."""
    rng = np.random.default_rng(0)
    tables = [rk.Parameter(rk.zeros(shape, device=GPU)) for shape in shapes]
    douts = [rk.ones((num_bags, width), device=GPU) for _, width in shapes]
    optimizer = rk.optim.Adagrad(tables, 0.1, **options)

    @rk.jit
    def step(batch):
        sums, pullback = rk.vjp(
            lambda: [rk.embedding_bag(x, *own) for x, own in zip(tables, batch, strict=True)], tables
        )
        optimizer.step(pullback(douts))
        return sums

    return [count_launches(step, [bags(rng, rows, num_bags) for rows, _ in shapes]) for _ in range(3)][-1]


@pytest.mark.parametrize("rowwise", [False, True])
def test_a_compiled_step_takes_as_many_launches_for_ten_times_the_tables(rowwise):
    few, many = (
        launches_of_a_step([(500_000 // count + i, 4 << i % 2) for i in range(count)], 100, rowwise=rowwise)
        for count in (26, 260)
    )
    assert few == many
