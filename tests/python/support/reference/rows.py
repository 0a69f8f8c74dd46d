"""Row tensors."""

from collections import namedtuple

import numpy as np

from support.reference.ids import resolve, sum_by_id

Rows = namedtuple("Rows", "indices values dense_shape")


def coalesce(rows):
    indices, slots = np.unique(rows.indices.astype("int64"), return_inverse=True)
    start = np.zeros((len(indices), *rows.dense_shape[1:]), rows.values.dtype)
    return Rows(indices, sum_by_id(start, slots, rows.values).astype(start.dtype), rows.dense_shape)


def to_dense(rows):
    zeros = np.zeros(rows.dense_shape, rows.values.dtype)
    return sum_by_id(zeros, resolve(rows.indices, len(zeros), "raise"), rows.values).astype(zeros.dtype)
