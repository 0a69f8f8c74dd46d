"""One try of each part of the back end, from the simplest up. `make test-gpu` begins with these."""

import numpy as np
import pytest
from support import assert_same, raises
from support.devices import GPU, needs_hardware

import rowkit as rk

# More ids than one block can sort, and a row that is hot enough to be shared among blocks.
IDS = np.where(np.arange(6000) % 3, np.arange(6000) * 7919 % 500, 1).reshape(-1, 20)


def compiled_steps(x):
    tables = [rk.Parameter(x * scale) for scale in (1, 2, 3)]
    optimizer = rk.optim.Adagrad(tables, 0.1)
    gradient = rk.value_and_grad(lambda ids: rk.concat([rk.embedding_bag(t, ids) for t in tables]).sum(), tables)
    step = rk.jit(lambda ids: optimizer.step(gradient(ids)[1]))
    for ids in IDS[:2], IDS[:3], IDS:
        step(ids)
    return tables


OPS = {
    "dense": lambda x: x * 2 + 1,
    "gather": lambda x: rk.gather(x, IDS),
    "bag": lambda x: rk.embedding_bag(x, IDS, mode="mean"),
    "float16-bag": lambda x: rk.embedding_bag(x.astype("float16"), IDS),
    "bfloat16-bag": lambda x: rk.embedding_bag(x.astype("bfloat16"), IDS).astype("float32"),
    "add": lambda x: rk.index_add(x, IDS, rk.gather(x, IDS)),
    "unique": lambda x: rk.unique(rk.Tensor(IDS, device=x.device), return_counts=True),
    "steps": compiled_steps,
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_gives_the_cpus_bits(name):
    assert_same(*(OPS[name](rk.normal((500, 8), seed=0, device=device)) for device in (GPU, "cpu")))


def test_a_bad_id_raises_and_the_next_call_works():
    table = rk.ones((3, 2), device=GPU)
    with raises(IndexError, "is 3"):
        rk.gather(table, [0, 3])
    assert rk.gather(table, [2]).tolist() == [[1, 1]]


@needs_hardware
def test_a_step_from_pytorch():
    torch, rt = pytest.importorskip("torch"), pytest.importorskip("rowkit.torch")
    layer = rt.Embedding.from_pretrained(torch.zeros(3, 1, device=GPU), freeze=False, sparse=True)
    layer(torch.tensor([2, 0, 2], device=GPU)).sum().backward()
    rt.optim.SGD(layer.parameters(), lr=1.0).step()
    assert layer.weight.tolist() == [[-1], [0], [-2]]
