"""What rowkit must compute, in plain NumPy and with rowkit's signatures.

Nothing here imports rowkit or checks its arguments. Each `*_grads` function takes the gradient of the result, then the
op's own arguments, and returns a gradient for each input that has one.
"""

from collections import Counter, namedtuple

import numpy as np

try:
    from ml_dtypes import finfo
except ImportError:  # `make test-gpu` cannot install it, and then leaves out the cases that need it.
    from numpy import finfo

RUN = 256
HAS_BFLOAT16 = finfo is not np.finfo

Rows = namedtuple("Rows", "indices values dense_shape")


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def accumulator(dtype):
    dtype = np.dtype(dtype)
    return np.dtype("float32") if is_float(dtype) and dtype.itemsize == 2 else dtype


def widen(x):
    return x.astype(accumulator(x.dtype))


def cast(x, dtype):
    """Converts with one rounding. From float to integer it saturates, and NaN gives 0."""
    x, dtype = np.asarray(x), np.dtype(dtype)
    if is_float(x.dtype) and dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0 if np.isnan(v) else int(min(max(v, low), high)) for v in x.astype("float64").ravel().tolist()]
        return np.array(values, dtype).reshape(x.shape)
    if np.dtype(dtype).name == "bfloat16" and x.dtype.name not in ("bfloat16", "float32"):
        # ml_dtypes goes through float32, which rounds twice, so round to bfloat16's 8 bits first.
        x = x.astype("float64")
        step = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 8, -133))
        x = np.asarray(np.rint(x / step) * step)
    return x.astype(dtype)


def resolve(ids, n, bounds, offset=0):
    """The row that each id names, worked out in Python's unbounded integers. A skipped id gives `n`."""
    rows = ids.ravel().astype(object) - offset
    if bounds == "signed":
        rows = np.where(rows < 0, rows + n, rows)
    if bounds == "clip":
        rows = np.minimum(np.maximum(rows, 0), n - 1)
    outside = (rows < 0) | (rows >= n)
    if bounds != "skip" and outside.any():
        raise IndexError(ids.ravel()[outside][0])
    return np.where(outside, n, rows).astype("int64").reshape(ids.shape)


def run_numbers(rows):
    """0 for the first 256 terms of each destination, 1 for its next 256, and so on."""
    seen = Counter()
    runs = []
    for row in rows.tolist():
        runs.append(seen[row] // RUN)
        seen[row] += 1
    return np.array(runs, "int64")


def sum_by_id(start, rows, terms):
    """`start[rows] += terms` in rowkit's order, in the accumulator type. `np.add.at` adds from left to right."""
    first, terms = widen(start), widen(terms)
    if not is_float(first.dtype):
        np.add.at(first, rows, terms)
        return first
    runs = run_numbers(rows)
    np.add.at(first, rows[runs == 0], terms[runs == 0])
    total = first.astype("float64")
    for run in range(1, runs.max(initial=0) + 1):
        chosen = runs == run
        hot, slots = np.unique(rows[chosen], return_inverse=True)
        partial = np.zeros((len(hot), *start.shape[1:]), first.dtype)
        np.add.at(partial, slots, terms[chosen])
        total[hot] += partial
    return total.astype(first.dtype)


def gather_shape(x_shape, ids_shape, axis=0, batch_dims=0):
    axis %= len(x_shape)
    return x_shape[:axis] + ids_shape[batch_dims:] + x_shape[axis + 1 :]


def gather(x, ids, axis=0, *, batch_dims=0, bounds="raise", sparse_grad=False):
    axis %= x.ndim
    if batch_dims:
        out = np.empty(gather_shape(x.shape, ids.shape, axis, batch_dims), x.dtype)
        for batch in np.ndindex(x.shape[:batch_dims]):
            out[batch] = gather(x[batch], np.asarray(ids[batch]), axis - batch_dims, bounds=bounds)
        return out
    zero_row = np.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), x.dtype)
    return np.asarray(np.take(np.concatenate([x, zero_row], axis), resolve(ids, x.shape[axis], bounds), axis))


def gather_grads(dout, x, ids, axis=0, *, batch_dims=0, bounds="raise", sparse_grad=False):
    axis %= x.ndim
    if sparse_grad and axis == 0:
        return embedding_lookup_grads(dout, x, ids, bounds=bounds)
    dx = np.zeros(x.shape, x.dtype)
    for batch in np.ndindex(x.shape[:batch_dims]):
        batch_ids, batch_dout = np.asarray(ids[batch]), np.asarray(dout[batch])
        dx[batch] = index_add(dx[batch], batch_ids, batch_dout, axis - batch_dims, bounds=bounds)
    return (dx,)


def embedding_lookup(table, ids, *, offset=0, bounds="raise", dtype=None):
    rows = resolve(ids, len(table), bounds, offset)
    return cast(gather(table, rows, bounds="skip"), dtype or table.dtype)


def embedding_lookup_grads(dout, table, ids, *, offset=0, bounds="raise", dtype=None):
    rows = resolve(ids, len(table), bounds, offset).ravel()
    values = dout.reshape(ids.size, *table.shape[1:]).astype(accumulator(table.dtype))
    valid = rows < len(table)
    return (Rows(rows[valid], values[valid], table.shape),)


def index_add(x, ids, y, axis=0, *, bounds="raise"):
    axis %= x.ndim
    rows = resolve(ids, x.shape[axis], bounds).ravel()
    terms = np.moveaxis(y.reshape(*x.shape[:axis], ids.size, *x.shape[axis + 1 :]), axis, 0)
    valid = rows < x.shape[axis]
    total = sum_by_id(np.moveaxis(x, axis, 0), rows[valid], terms[valid])
    return np.moveaxis(total, 0, axis).astype(x.dtype)


def index_add_grads(dout, x, ids, y, axis=0, *, bounds="raise"):
    return dout, gather(dout, ids, axis, bounds=bounds)


def one_hot(ids, depth, on_value=1, off_value=0, *, axis=-1, dtype="float32", bounds="raise"):
    hot = resolve(ids, depth, bounds)[..., None] == np.arange(depth)
    return np.moveaxis(np.where(hot, cast(on_value, dtype), cast(off_value, dtype)), -1, axis)


class Bags:
    """The terms of an `embedding_bag`: the bag, row and weight of each id that is neither padding nor skipped."""

    def __init__(self, table, ids, offsets, weights, padding_id, bounds):
        lengths = np.full(len(ids), ids.shape[1]) if offsets is None else np.diff(offsets.astype("int64"))
        self.count = len(lengths)
        self.dtype = accumulator(table.dtype)
        positions = np.flatnonzero(ids.ravel().astype(object) != padding_id)
        rows = resolve(ids.ravel()[positions], len(table), bounds)
        self.positions = positions[rows < len(table)]
        self.rows = rows[rows < len(table)]
        self.bags = np.repeat(np.arange(self.count), lengths)[self.positions]
        weights = np.ones(ids.shape) if weights is None else weights
        self.weights = weights.ravel()[self.positions, None].astype(self.dtype)
        self.values = widen(table[self.rows])

    def sum(self, terms):
        return sum_by_id(np.zeros((self.count, terms.shape[1]), terms.dtype), self.bags, terms)

    def divisors(self, mode):
        return self.sum(self.weights) if mode == "mean" else np.sqrt(self.sum(self.weights * self.weights))

    def winners(self):
        """For each bag that has terms, the term that holds each column's first maximum (or first NaN)."""
        for bag in np.unique(self.bags):
            terms = np.flatnonzero(self.bags == bag)
            yield bag, terms[np.argmax(self.values[terms], axis=0)]


def divide_or_zero(a, b):
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


def embedding_bag(table, ids, offsets=None, *, mode="sum", weights=None, padding_id=None, bounds="raise", dtype=None):
    bags = Bags(table, ids, offsets, weights, padding_id, bounds)
    if mode == "max":
        out = np.zeros((bags.count, table.shape[1]), bags.dtype)
        for bag, terms in bags.winners():
            out[bag] = bags.values[terms, np.arange(table.shape[1])]
    else:
        out = bags.sum(bags.values * bags.weights)
    if mode in ("mean", "sqrtn"):
        out = divide_or_zero(out, bags.divisors(mode))
    return cast(out, dtype or table.dtype)


def embedding_bag_grads(
    dout, table, ids, offsets=None, *, mode="sum", weights=None, padding_id=None, bounds="raise", dtype=None
):
    bags = Bags(table, ids, offsets, weights, padding_id, bounds)
    dsum = dout.astype(bags.dtype)
    if mode in ("mean", "sqrtn"):
        dsum = divide_or_zero(dsum, bags.divisors(mode))
    if mode == "max":
        terms = np.zeros(bags.values.shape, bags.dtype)
        for bag, winners in bags.winners():
            terms[winners, np.arange(table.shape[1])] = dsum[bag]
    else:
        terms = dsum[bags.bags] * bags.weights
    dtable = coalesce(Rows(bags.rows, terms, table.shape))
    if weights is None:
        return (dtable,)

    # The quotient rule: a weight moves the sum by its row, and the divisor by 1 ("mean") or weight / divisor ("sqrtn").
    slopes = bags.values.astype("float64")
    if mode in ("mean", "sqrtn"):
        divisors = bags.divisors(mode)[bags.bags]
        out = divide_or_zero(bags.sum(slopes * bags.weights)[bags.bags], divisors)
        slopes = slopes - out * (1 if mode == "mean" else divide_or_zero(bags.weights, divisors))
    dweights = np.zeros(ids.size)
    dweights[bags.positions] = (dsum[bags.bags] * slopes).sum(axis=1)
    return dtable, cast(dweights.reshape(ids.shape), weights.dtype)


def coalesce(rows):
    indices, slots = np.unique(rows.indices.astype("int64"), return_inverse=True)
    start = np.zeros((len(indices), *rows.dense_shape[1:]), rows.values.dtype)
    return Rows(indices, sum_by_id(start, slots, rows.values).astype(start.dtype), rows.dense_shape)


def to_dense(rows):
    return index_add(np.zeros(rows.dense_shape, rows.values.dtype), rows.indices, rows.values)


def touched(grad):
    """The rows that an optimizer updates, and their summed gradient."""
    return coalesce(grad)[:2] if isinstance(grad, Rows) else (..., grad)


def sgd(w, grads, lr):
    """`w` after one step for each of `grads`."""
    w = w.copy()
    for rows, g in map(touched, grads):
        w[rows] -= w.dtype.type(lr) * g
    return w


def adagrad(w, grads, lr, *, eps=1e-10, initial_accumulator=0.0):
    """`w` after one step for each of `grads`."""
    w, s = w.copy(), np.full(w.shape, initial_accumulator, w.dtype)
    for rows, g in map(touched, grads):
        s[rows] += g * g
        w[rows] -= w.dtype.type(lr) * g / (np.sqrt(s[rows]) + w.dtype.type(eps))
    return w


def promote(a, b):
    """The dtype in which tensors of dtypes `a` and `b` meet; None if they cannot."""
    a, b = np.dtype(a), np.dtype(b)
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if is_float(a) and a != b:
        return np.dtype("float64" if 8 in (a.itemsize, b.itemsize) else "float32")
    common = np.promote_types(a, b)
    return common if is_float(common) == is_float(a) else None


def float_type(dtype):
    return np.dtype(dtype if is_float(dtype) else "float32")


def arithmetic(function, a, b):
    dtype = promote(a.dtype, b.dtype)
    if function is np.divide:
        dtype = float_type(dtype)
    return cast(function(widen(cast(a, dtype)), widen(cast(b, dtype))), dtype)


def compare(function, a, b):
    dtype = promote(a.dtype, b.dtype)
    return function(widen(cast(a, dtype)), widen(cast(b, dtype)))


def maximum(a, b):
    return np.where((b > a) | np.isnan(b), b, a)


def minimum(a, b):
    return np.where((b < a) | np.isnan(b), b, a)


def in_float64(function, x, *args, **options):
    """A float function of `x`, rounded from float64."""
    return cast(function(x.astype("float64"), *args, **options), float_type(x.dtype))


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def softplus(x):
    return np.logaddexp(0, x)


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def reduce_sum(x, axis=None, *, keepdims=False):
    if is_float(x.dtype):
        return in_float64(np.sum, x, axis, keepdims=keepdims)
    return np.sum(x, axis, "int64" if x.dtype == bool else x.dtype, keepdims=keepdims)


def reduce_mean(x, axis=None, *, keepdims=False):
    return in_float64(np.mean, x, axis, keepdims=keepdims)


def reduce_max(x, axis=None, *, keepdims=False):
    return cast(np.max(widen(x), axis, keepdims=keepdims), x.dtype)


def reduce_argmax(x, axis=None, *, keepdims=False):
    return np.argmax(widen(x), axis, keepdims=keepdims).astype("int64")
