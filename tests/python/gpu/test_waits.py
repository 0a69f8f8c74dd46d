"""How often the host waits for a GPU."""

import numpy as np
import pytest
from devices import GPU, count_waits, needs_stand_in
from support import assert_same

import rowkit as rk

pytestmark = needs_stand_in

IDS = np.array([[1, 2, 1], [7, 0, 1]])


def table_on(device):
    return rk.Parameter(rk.normal((8, 4), seed=0, device=device))


def rows_of(x):
    return rk.RowTensor([1, 1], x[:2], x.shape)


EAGER = [
    (0, lambda x: rk.log_softmax(x * 2 + [1, 2, 3, 4]).mean()),
    (0, lambda x: (x.astype("int8"), x.max(0), x.argmax(), rk.concat([x, x]))),
    (0, lambda x: (rk.zeros(3, device=GPU), rk.normal(3, seed=1, device=GPU), rk.Tensor(IDS, device=GPU))),
    (0, lambda x: rk.gather(x, IDS, bounds="clip")),
    (0, lambda x: rk.embedding_bag(x, IDS, bounds="skip", mode="mean")),
    (0, lambda x: rk.index_add(x, [1], x[:1], bounds="skip", out=x)),
    (0, lambda x: rk.one_hot(x.argmax(1), 4, bounds="skip")),
    (0, lambda x: rk.optim.Adagrad(x, 0.1).step(x * x)),
    (1, lambda x: rk.gather(x, IDS)),
    (1, lambda x: rk.gather(x, IDS, out=rk.empty((2, 3, 4), device=GPU))),
    (1, lambda x: rk.embedding_bag(x, IDS[0], [0, 1, 3], mode="mean", padding_id=2)),
    (1, lambda x: rk.index_add(x, [1], x[:1], out=x)),
    (1, lambda x: rk.one_hot(x.argmax(1), 4)),
    (1, lambda x: rows_of(x).coalesce()),
    (1, lambda x: rows_of(x).to_dense()),
    (1, lambda x: rk.optim.Adagrad([x, x * 2], 0.1).step([rows_of(x), rows_of(x)])),
    (1, lambda x: (x + 1).numpy()),
]


@pytest.mark.parametrize(("waits", "op"), EAGER)
def test_an_eager_op_waits_once_if_it_can_raise_or_is_sized_by_data(waits, op):
    assert count_waits(op, table_on(GPU)) == waits


LOSSES = {
    "lookup": lambda x, ids: rk.embedding_lookup(x, ids),
    "lookup-skip": lambda x, ids: rk.embedding_lookup(x, ids - 1, bounds="skip") * rk.embedding_lookup(x, ids),
    "bag": lambda x, ids: rk.embedding_bag(x, ids, mode="mean", padding_id=2),
    "bag-max": lambda x, ids: rk.embedding_bag(x, ids, mode="max"),
    "bags-and-lookup": lambda x, ids: rk.embedding_bag(x, ids) * rk.embedding_bag(x, 7 - ids) + x[ids[0]].sum(),
    "two-bags": lambda x, ids: rk.embedding_bag(x, ids) * rk.embedding_bag(x, 7 - ids),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_compiled_step_waits_once(name):
    def compile_step(table):
        optimizer = rk.optim.Adagrad(table, 0.1)
        gradient = rk.value_and_grad(lambda ids: rk.square(LOSSES[name](table, ids)).mean(), table)
        return rk.jit(lambda ids: optimizer.step(gradient(ids)[1]))

    on_cpu, on_gpu = table_on("cpu"), table_on(GPU)
    cpu_step, gpu_step = compile_step(on_cpu), compile_step(on_gpu)
    for calls, ids in enumerate([IDS, IDS[:1], np.tile(IDS, (200, 1))]):
        cpu_step(ids)
        waits = count_waits(gpu_step, ids)
        assert calls == 0 or waits == 1 + (name == "bags-and-lookup") * 2
        assert_same(on_gpu, on_cpu)


def test_a_size_that_reaches_a_result_is_waited_for():
    table = table_on(GPU)
    step = rk.jit(rk.value_and_grad(lambda ids: rk.embedding_bag(table, ids).sum(), table))
    step(IDS)
    assert count_waits(step, IDS[:1]) == 1
    assert step(IDS[:1])[1].indices.tolist() == [1, 2]
