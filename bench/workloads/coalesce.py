"""Summing the rows that share an id."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench import data, programs
from bench.case import LAST_CHECKED, Case, matches
from bench.data import Array, Shape
from bench.floor import Traffic
from bench.libraries import with_jax, with_numpy, with_rowkit, with_torch
from bench.workloads.add import numpy_add

NUM_BATCHES = 4
# JAX's shapes are static, so it pads its result with this row, which lies beyond any table here.
PADDING_ROW = 2**31 - 1


def case(dense_shape: Shape, num_ids: int) -> Case:
    source = data.Source()
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), dense_shape[0], zipf=True)
    batches = [(ids, source.values((num_ids, dense_shape[1]))) for ids in id_sets]
    ids, values = batches[LAST_CHECKED]
    rows, sums = numpy_coalesce(ids, values)
    return Case(
        batches,
        with_rowkit("coalesce", partial(programs.rowkit_coalesce, dense_shape)),
        [
            with_torch("sparse coalesce", partial(programs.torch_coalesce, dense_shape)),
            with_torch("unique + index_add_", programs.torch_coalesce_by_adding),
            with_torch("sort + embedding_bag", programs.torch_coalesce_by_bags),
            with_numpy("unique + add.at", numpy_coalesce),
            with_jax("unique + segment_sum", jax_coalesce),
        ],
        partial(_is_right, rows, sums),
        Traffic(read=ids.nbytes + values.nbytes, written=rows.nbytes + sums.nbytes),
    )


def numpy_coalesce(ids: Array, values: Array) -> tuple[Array, Array]:
    rows, inverse = np.unique(ids, return_inverse=True)
    return rows, numpy_add(np.zeros((len(rows), values.shape[1]), values.dtype), inverse, values)


def jax_coalesce(ids: Any, values: Any) -> tuple[Any, Any]:
    rows, inverse = jnp.unique(ids, return_inverse=True, size=len(ids), fill_value=PADDING_ROW)
    return rows, jax.ops.segment_sum(values, inverse, len(ids))


def _is_right(rows: Array, sums: Array, result: tuple[Any, Any]) -> bool:
    found_rows, found_sums = map(np.asarray, result)
    count = np.count_nonzero(found_rows != PADDING_ROW)
    return matches(found_rows[:count], rows) and matches(found_sums[:count], sums)
