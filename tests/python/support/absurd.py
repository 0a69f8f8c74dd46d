"""Calls with absurd sizes, for a process of their own."""

import contextlib
import copy
import pickle
from functools import partial

import numpy as np

import rowkit as rk
from support.caps import HEADROOM_BYTES, cap_memory
from support.optimizers import RECIPES
from support.uses import REDUCES, USES


def repeated(*shape, dtype="float32"):
    """A tensor of ones that occupies one element."""
    return rk.asarray(np.broadcast_to(np.ones((), dtype), shape))


def pulled_back(fn, *wrt):
    out, pullback = rk.vjp(fn, wrt, *wrt)
    return pullback(out)


def replayed(fn, small, large):
    step = rk.jit(fn)
    step(small)
    return step(large)


# Each takes a length that is too large.
TOO_LARGE = {
    "zeros": rk.zeros,
    "ones": lambda n: rk.ones((n, 3)),
    "empty": lambda n: rk.empty((3, n)),
    "full": lambda n: rk.full((n, n), 2),
    "normal": lambda n: rk.normal(n, seed=0),
    "randint": lambda n: rk.randint(n, 7, seed=0),
    "uniform": lambda n: rk.uniform(n, seed=0),
    "zeros_like": lambda n: rk.zeros_like(repeated(n)),
    "Tensor": lambda n: rk.Tensor(repeated(n)),
    "range": lambda n: rk.Tensor(range(n // 4)),
    "nested lists": lambda n: rk.Tensor([[[0.0] * 10**4] * 10**4] * 10**4),
    "list of arrays": lambda n: rk.Tensor([repeated(n)] * 2),
    "astype": lambda n: repeated(n).astype("int8"),
    "tolist": lambda n: repeated(n).tolist(),
    "pickle": lambda n: pickle.dumps(repeated(n)),
    "deepcopy": lambda n: copy.deepcopy(repeated(n)),
    "broadcast": lambda n: repeated(n, 1) + repeated(n),
    "where": lambda n: rk.where(repeated(n, dtype="bool"), 1.0, 2.0),
    "concat": lambda n: rk.concat([repeated(n)] * 64),
    "sum": lambda n: rk.sum(rk.zeros((n, 0)), 1),
    "one_hot depth": lambda n: rk.one_hot([0], n),
    "num_segments": lambda n: rk.segment_reduce([1.0], [0], n, reduce="mean"),
    "dense shape": lambda n: rk.RowTensor([0], [1.0], (n,)).to_dense(),
    "bags": lambda n: rk.embedding_bag([[1.0]], rk.zeros((n, 0), "int64")),
    "offsets": lambda n: rk.embedding_bag([[1.0]], [0], repeated(n, dtype="int8")),
    "empty tuples": lambda n: rk.gather_nd([1.0], rk.zeros((n, 0), "int64")),
    "wide rows": lambda n: rk.gather(repeated(2, n), [1]),
    "copied table": lambda n: rk.index_add(repeated(n), [0], [1.0]),
    "dense gradient": lambda n: pulled_back(lambda x: rk.gather(x, [0]), repeated(n)),
    "hash_keys": lambda n: rk.hash_keys(repeated(n, dtype="int8")),
    "quantize": lambda n: rk.quantize(repeated(n, 3)),
    "optimizer state": lambda n: RECIPES["adam"](rk.zeros(HEADROOM_BYTES // 8)),
    "clipping": lambda n: rk.optim.clip_by_global_norm(repeated(n), 1),
    "replay": lambda n: replayed(rk.exp, repeated(2), repeated(n)),
} | {
    f"many ids: {name}": lambda n, use=use: use.run(rk.ones((10, 3)), repeated(n, dtype="int8"), repeated(n, 3))
    for name, use in USES.items()
}


def works():
    return rk.sum(rk.gather(rk.ones((10, 64)), rk.zeros(20_000, "int32"))).item() == 20_000 * 64


def refuse_all():
    """Prints each name before it starts on it."""
    cap_memory()
    before = rk.memory_stats()["allocated_bytes"]
    for name, call in TOO_LARGE.items():
        for length in (2**31 + 1, 2**40, 2**58, 2**63 - 1, 2**64):
            print(name, length, flush=True)
            try:
                call(length)
            except (MemoryError, ValueError):
                pass
            else:
                raise AssertionError("no error")
        assert works()
        assert rk.memory_stats()["allocated_bytes"] == before


def answer_for_vast_but_empty_tensors():
    """Prints each name before it starts on it."""
    cap_memory()
    n = 2**50
    for name, use in USES.items():
        for rows, count, width in [(n, 3, 0), (0, 0, n)]:
            print(name, rows, flush=True)
            # A use may take a column that is not there, or have a result or a state for each row.
            with contextlib.suppress(IndexError, MemoryError, ValueError):
                use.run(rk.zeros((rows, width)), rk.zeros(count, "int64"), rk.zeros((count, width)))
    x, y = rk.zeros((n, 3, 0)), rk.zeros((n, 1, 0))
    for reduce in REDUCES:
        print("scatter", reduce, flush=True)
        grads = pulled_back(lambda x, y, reduce=reduce: rk.scatter(x, [1], y, 1, reduce=reduce), x, y)
        assert [grad.shape for grad in grads] == [x.shape, y.shape]
    for reduce in (rk.sum, rk.mean, rk.max):
        print(reduce.__name__, flush=True)
        assert pulled_back(partial(reduce, axis=1), x)[0].shape == x.shape
    print("others", flush=True)
    assert rk.index_add(rk.zeros((n, 0)), rk.zeros(0, "int64"), rk.zeros((n, 0)), axis=1).shape == (n, 0)
    assert rk.index_add(rk.zeros((n, 300, 0)), np.arange(300), rk.zeros((n, 300, 0)), axis=1).shape == (n, 300, 0)
    assert rk.sum(rk.zeros((n, 0)), 0).shape == rk.max(rk.zeros((0, 2**60)), 1).shape == (0,)
    for mode in ("sum", "max"):
        print("bags", mode, flush=True)
        bags = partial(rk.embedding_bag, ids=rk.zeros((n, 0), "int64"), mode=mode)
        assert pulled_back(bags, rk.zeros((3, 0)))[0].values.shape == (0, 0)
