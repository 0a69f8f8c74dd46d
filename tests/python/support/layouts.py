"""Tables that are not contiguous, and every op that reads or writes a few of their rows."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

import rowkit as rk
from support import grad

ROWS = 2**14


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def reversed_on_every_axis(array):
    return np.flip(np.flip(array).copy())


# Each keeps the shape. All but "broadcast" keep the values, and can be written.
LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "reversed": reversed_on_every_axis,
    "unaligned": unaligned,
    "unaligned-transposed": lambda array: unaligned(array.T).T,
    "broadcast": lambda array: as_strided(array, strides=(*array.strides[:-1], 0), writeable=False),
}


def table_of(dtype, rows=ROWS):
    return np.random.default_rng(0).uniform(1, 100, (rows, 3, 8)).astype(dtype)


IDS = np.array([5, ROWS - 1, 5, 0, 77, ROWS, 4000, 5])
OFFSETS = [0, 3, 3, 8]
ELEMENTS = np.resize(IDS, (5, 2, 7))
PAIRS = np.stack([IDS, IDS % 3], -1)
SKIP = {"bounds": "skip"}


def middle(x):
    return rk.transpose(x, (1, 0, 2))


READS = {
    "gather": lambda x: rk.gather(x, IDS, **SKIP),
    "no-ids": lambda x: rk.gather(x, IDS[:0]),
    "middle-axis": lambda x: rk.gather(middle(x), IDS.reshape(2, 4), 1, **SKIP),
    "last-axis": lambda x: rk.gather(rk.transpose(x), IDS, 2, bounds="clip"),
    "batched": lambda x: rk.gather(middle(x), IDS[:6].reshape(3, 2), 1, batch_dims=1, **SKIP),
    "batched-last-axis": lambda x: rk.gather(rk.transpose(x), np.resize(IDS, (8, 3)), 2, batch_dims=1, **SKIP),
    "elements": lambda x: rk.gather_elements(x, ELEMENTS, **SKIP),
    "tuples": lambda x: rk.gather_nd(x, PAIRS, **SKIP),
    "batched-tuples": lambda x: rk.gather_nd(middle(x), IDS[:6].reshape(3, 2, 1), batch_dims=1, **SKIP),
    "subscript": lambda x: x[-IDS],
    "lookup": lambda x: rk.embedding_lookup(x, IDS + 2, offset=2, **SKIP),
    "bag": lambda x: rk.embedding_bag(x, IDS % ROWS, OFFSETS),
    "padded-bag": lambda x: rk.embedding_bag(x, IDS, OFFSETS, padding_id=0, **SKIP),
    "max-bag": lambda x: rk.embedding_bag(x, IDS.reshape(2, 4), mode="max", **SKIP),
}


def weighted_bag_gradients(x):
    weights = rk.Tensor(np.arange(1, 9), x.dtype, x.device)
    return grad(lambda: rk.sum(rk.embedding_bag(x, IDS, OFFSETS, mode="mean", weights=weights, **SKIP)), [x, weights])


GRADIENTS = {
    "lookup": lambda x: grad(lambda: rk.sum(rk.square(READS["lookup"](x))), x),
    "max-bag": lambda x: grad(lambda: rk.sum(READS["max-bag"](x)), x),
    "weighted-bag": weighted_bag_gradients,
}


def writes(reduce):
    def terms(x, *shape):
        return rk.Tensor(np.arange(np.prod(shape)).reshape(shape) % 3 + 1, x.dtype, x.device)

    options = {"reduce": reduce, **SKIP}
    return [
        lambda x: rk.scatter(x, IDS, terms(x, 8, 3, 8), out=x, **options),
        lambda x: rk.scatter(x, IDS[:0], terms(x, 8, 3, 8)[:0], out=x, **options),
        lambda x: rk.scatter(middle(x), IDS, terms(x, 3, 8, 8), 1, out=middle(x), **options),
        lambda x: rk.scatter_elements(x, ELEMENTS, terms(x, *ELEMENTS.shape), out=x, **options),
        lambda x: rk.scatter_nd(x, PAIRS, terms(x, 8, 8), out=x, **options),
    ]


WRITES = [
    *(write for reduce in ("set", "sum", "prod", "min", "max") for write in writes(reduce)),
    lambda x: rk.index_add(x, IDS[:3], x[:3], out=x),
    lambda x: rk.index_add(x, np.full(300, 9), rk.ones((300, 3, 8), x.dtype, x.device), out=x),
    lambda x: x.__setitem__(-IDS[:3], 7),
]
