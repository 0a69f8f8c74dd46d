"""The ops that read by id, and their adjoint `index_add`."""

import math
from functools import partial

import numpy as np

from support.reference.dtypes import accumulator, cast
from support.reference.ids import resolve, sum_by_id
from support.reference.rows import Rows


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


def pick(x, coordinates):
    """`x[coordinates]`, with zeros wherever a coordinate is that of a skipped id."""
    padded = np.zeros((*(n + 1 for n in x.shape[: len(coordinates)]), *x.shape[len(coordinates) :]), x.dtype)
    padded[tuple(map(slice, x.shape))] = x
    return np.asarray(padded[tuple(coordinates)])


def gather_elements(x, ids, axis=0, *, bounds="raise"):
    coordinates = list(np.indices(ids.shape))
    coordinates[axis] = resolve(ids, x.shape[axis], bounds)
    return pick(x, coordinates)


def gather_nd_shape(x_shape, ids_shape, batch_dims=0):
    return ids_shape[:-1] + x_shape[batch_dims + ids_shape[-1] :]


def gather_nd(x, ids, *, batch_dims=0, bounds="raise"):
    batch = np.indices(ids.shape[:-1])[:batch_dims]
    parts = [resolve(ids[..., k], x.shape[batch_dims + k], bounds) for k in range(ids.shape[-1])]
    return np.broadcast_to(pick(x, [*batch, *parts]), gather_nd_shape(x.shape, ids.shape, batch_dims)).copy()


def places_read(read, shape, ids, **options):
    """For each element that a gather gives, its row-major index in a tensor of `shape`, or -1 if it is skipped."""
    return read(np.arange(1, math.prod(shape) + 1).reshape(shape), ids, **options).ravel() - 1


def read_grads(read, dout, x, ids, **options):
    places = places_read(read, x.shape, ids, **options)
    dx = sum_by_id(np.zeros(x.size, x.dtype), places[places >= 0], dout.ravel()[places >= 0])
    return (dx.astype(x.dtype).reshape(x.shape),)


gather_elements_grads = partial(read_grads, gather_elements)
gather_nd_grads = partial(read_grads, gather_nd)
