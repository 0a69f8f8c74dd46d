"""How often the host waits for a GPU."""

import numpy as np
import pytest
from support import assert_same
from support.devices import GPU, count_waits, needs_stand_in
from support.optimizers import RECIPES
from support.training import Trainer, batch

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
    (0, lambda x: (rk.randint(3, 9, seed=x.argmax(), device=GPU), rk.uniform(3, seed=x.argmax(), device=GPU))),
    (0, lambda x: rk.gather(x, IDS, bounds="clip")),
    (0, lambda x: rk.embedding_bag(x, IDS, bounds="skip", mode="mean")),
    (0, lambda x: rk.index_add(x, [1], x[:1], bounds="skip", out=x)),
    (0, lambda x: rk.one_hot(x.argmax(1), 4, bounds="skip")),
    (0, lambda x: rk.optim.Adagrad(x, 0.1).step(x * x)),
    (0, lambda x: rk.optim.Adam(x.astype("float16"), 0.1).step(x * x)),
    (0, lambda x: rk.optim.Adagrad(x, 0.1, rowwise=True).step(x * x)),
    (0, lambda x: rk.optim.clip_by_global_norm([x, x * 2], 1)),
    (0, lambda x: (rk.gather_elements(x, IDS, bounds="clip"), rk.gather_nd(x, IDS[:, :2], bounds="skip"))),
    (0, lambda x: rk.scatter(x, [1], x[:1], reduce="max", bounds="skip")),
    (0, lambda x: rk.segment_reduce(x[:3], IDS[0], 4, reduce="mean", bounds="skip")),
    (1, lambda x: rk.gather_elements(x, IDS)),
    (1, lambda x: rk.gather_nd(x, IDS[:, :2])),
    (1, lambda x: rk.scatter(x, [1], x[:1], out=x)),
    (1, lambda x: rk.scatter_elements(x, IDS, x[:2, :3], reduce="prod")),
    (1, lambda x: rk.scatter_nd(x, IDS[:, :2], x[0, :2], reduce="min", out=x)),
    (1, lambda x: x.__setitem__(IDS, 1)),
    (1, lambda x: rk.segment_reduce(x[:3], IDS[0], 4, reduce="mean")),
    (1, lambda x: rk.unique(x)),
    (1, lambda x: rk.unique(x, return_inverse=True, return_counts=True, sorted=False)),
    (1, lambda x: rk.optim.clip_by_global_norm([rows_of(x), x, rows_of(x)], 1)),
    (1, lambda x: rk.optim.Adagrad([x, x * 2], 0.1, rowwise=True).step([rows_of(x), rows_of(x)])),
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
    "segment-mean": lambda x, ids: rk.segment_reduce(rk.embedding_lookup(x, ids), 7 - ids, 8, reduce="mean"),
    "segment-max": lambda x, ids: rk.segment_reduce(rk.embedding_lookup(x, ids), 7 - ids, 8, reduce="max"),
    "scatter": lambda x, ids: rk.scatter(x, 7 - ids, rk.gather(x, ids), reduce="min"),
    "elements": lambda x, ids: rk.scatter_elements(x, 7 - ids, rk.gather_elements(x, ids)),
    "tuples": lambda x, ids: rk.gather_nd(x, ids[:, :2]),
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
        assert calls == 0 or waits == 1
        assert_same(on_gpu, on_cpu)


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_compiled_step_with_clipping_waits_once(name, dtype):
    on_cpu, on_gpu = Trainer(name, dtype), Trainer(name, dtype, GPU)
    step = rk.jit(on_gpu.step)
    for calls, size in enumerate((4, 1, 300)):
        on_cpu.step(*batch(size))
        waits = count_waits(step, *batch(size))
        assert calls == 0 or waits == 1
        assert_same(on_gpu.state(), on_cpu.state())


@pytest.mark.parametrize("name", RECIPES)
def test_a_compiled_step_with_two_optimizers_waits_once(name):
    def compile_step(device):
        tables = [table_on(device), table_on(device)]
        optimizers = [RECIPES[name](tables[0]), rk.optim.Adam(tables[1])]

        def loss(ids):
            return (rk.embedding_bag(tables[0], ids) * rk.embedding_bag(tables[1], 7 - ids)).sum()

        def step(ids):
            grads, _ = rk.optim.clip_by_global_norm(rk.value_and_grad(loss, tables)(ids)[1], 1)
            for optimizer, grad in zip(optimizers, grads, strict=True):
                optimizer.step(grad)

        return tables, rk.jit(step)

    (on_cpu, cpu_step), (on_gpu, gpu_step) = compile_step("cpu"), compile_step(GPU)
    for calls, ids in enumerate([IDS, IDS[:1], IDS]):
        cpu_step(ids)
        waits = count_waits(gpu_step, ids)
        assert calls == 0 or waits == 1
        assert_same(on_gpu, on_cpu)


def test_a_size_that_reaches_a_result_is_waited_for():
    table = table_on(GPU)
    step = rk.jit(rk.value_and_grad(lambda ids: rk.embedding_bag(table, ids).sum(), table))
    step(IDS)
    assert count_waits(step, IDS[:1]) == 1
    assert step(IDS[:1])[1].indices.tolist() == [1, 2]


@pytest.mark.parametrize("counter_device", ["cpu", GPU])
def test_a_compiled_step_counts_its_seeds_without_a_wait(counter_device):
    calls = rk.zeros((), "int64", counter_device)

    @rk.jit
    def step():
        calls.copy_from(calls + 1)
        return rk.randint(50, 1000, seed=calls, device=GPU)

    step()
    assert count_waits(step) == 0
    assert_same(step(), rk.randint(50, 1000, seed=3))
