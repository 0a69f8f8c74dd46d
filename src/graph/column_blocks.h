/* Reductions of a lazy tensor that no kernel reads in place. They compute and reduce a block of its
 * columns at a time, which changes no result. */
#pragma once

#include "graph/lazy.h"
#include "ops/optim/clip.h"

/* Gives the result of a checked call that treats each column of its differentiable inputs on its own. `spec` describes
 * the result, and the input `terms` is lazy. If that is not input 0, the call may write to input 0, as a scatter may.
 */
rk_tensor *rki_reduce_in_column_blocks(rki_scope *scope, const rki_call *call, int terms, const rki_spec *spec);

/* Sums each row of a lazy tensor in the order of reduce_flat. `spec` describes the result. */
rk_tensor *rki_sum_rows_in_column_blocks(rki_scope *scope, rk_tensor *lazy, const rki_spec *spec);

/* Sums a gradient's lazy values by their groups, into a row for each distinct index. Each value is multiplied
 * by `factor`, which is 0-d or NULL. `meta` has at least two axes. */
rki_term_rows rki_coalesce_in_column_blocks(rki_scope *scope, rk_tensor *values, rk_tensor *factor,
                                            const rk_tensor *packed, rk_tensor *meta);
