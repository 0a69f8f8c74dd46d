"""Every way to sum terms by id into one slot. Each takes a 1-D array, and gives a tensor of one element."""

import numpy as np

import rowkit as rk


def zeros_like(terms, shape):
    return np.zeros(shape, terms.dtype)


def first_row(terms):
    return np.zeros(len(terms), "uint8")


def gradient_of(read, terms):
    x = rk.zeros((1, 1), terms.dtype)
    return rk.vjp(lambda: read(x), x)[1](terms[:, None])


def stepped(terms):
    w = rk.zeros(1)
    rk.optim.SGD(w, 1.0).step(rk.RowTensor(first_row(terms), terms, (1,)))
    return -w


SUMS = {
    "scalars": lambda t: rk.index_add(zeros_like(t, 1), first_row(t), t),
    "rows": lambda t: rk.index_add(zeros_like(t, (1, 2)), first_row(t), np.stack([t, t], 1))[:, 1],
    "last-axis": lambda t: rk.index_add(zeros_like(t, (2, 1)), first_row(t), np.stack([t, t]), 1)[1],
    "bag": lambda t: rk.embedding_bag(t[:, None], np.arange(len(t), dtype="int32")[None])[0],
    "weights": lambda t: rk.embedding_bag(np.ones((1, 1), t.dtype), first_row(t)[None], weights=t[None])[0],
    "coalesce": lambda t: rk.RowTensor(first_row(t), t, (1,)).coalesce().values,
    "to_dense": lambda t: rk.RowTensor(first_row(t), t, (1,)).to_dense(),
    "gather-grad": lambda t: gradient_of(lambda x: rk.gather(x, first_row(t)), t)[0],
    "bag-grad": lambda t: (
        gradient_of(lambda x: rk.embedding_bag(x, first_row(t)[:, None]), t).values[0].astype(t.dtype)
    ),
    "scatter": lambda t: rk.scatter(zeros_like(t, 1), first_row(t), t, reduce="sum"),
    "scatter_elements": lambda t: rk.scatter_elements(zeros_like(t, 1), first_row(t), t, reduce="sum"),
    "scatter_nd": lambda t: rk.scatter_nd(zeros_like(t, 1), first_row(t)[:, None], t, reduce="sum"),
    "segment_reduce": lambda t: rk.segment_reduce(t, first_row(t), 1),
    "rows-plus-tensor": lambda t: rk.RowTensor(first_row(t), t, (1,)) + zeros_like(t, 1),
    "subscript-grad": lambda t: gradient_of(lambda x: x[first_row(t)], t)[0],
    "gather_elements-grad": lambda t: gradient_of(lambda x: rk.gather_elements(x, first_row(t)[:, None]), t)[0],
    "gather_nd-grad": lambda t: gradient_of(lambda x: rk.gather_nd(x, first_row(t)[:, None]), t)[0],
    "lookup-grad": lambda t: (
        gradient_of(lambda x: rk.embedding_lookup(x, first_row(t)), t).to_dense()[0].astype(t.dtype)
    ),
}

# These take only float32 terms, and give a sum only if it is positive.
FLOAT32_SUMS = {
    "quantized-weights": lambda t: rk.embedding_bag(rk.quantize([[1.0]]), first_row(t)[None], weights=t[None])[0],
    "clipping": lambda t: rk.optim.clip_by_global_norm(rk.RowTensor(first_row(t), t, (1,)), 1)[1].reshape(1),
    "step": stepped,
}
