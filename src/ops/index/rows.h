/* Row tensors: making them, and their arithmetic, composed from ops on their parts. */
#ifndef ROWKIT_OPS_INDEX_ROWS_H
#define ROWKIT_OPS_INDEX_ROWS_H

#include "ops/dense/compose.h"
#include "ops/index/live_count.h"

/* Refuses NULL and dense tensors. */
rk_status rki_require_rows(const char *name, const rk_tensor *rows);

/* `rows` with other values. */
rk_tensor *rki_with_values(rki_scope *scope, rk_tensor *rows, rk_tensor *values);

/* Joins the rows of row tensors that are known to have one shape. If any has a live count, all their indices must be
 * known to be valid, and the result may have one too. */
rk_tensor *rki_join_rows(rki_scope *scope, rk_tensor *const *rows, int count);

rk_tensor *rki_rows_to_device(rki_scope *scope, rk_tensor *rows, rk_device device);

/* `dense` plus `rows`, in a new tensor or in `out`. */
rk_status rki_add_rows(const char *name, rk_tensor *dense, rk_tensor *rows, rk_tensor *out, rk_tensor **result);

/* rk_binary where an operand is a row tensor. `out` is NULL, or `a` to work in place. `dtype` is as in rki_binary_as,
 * for a product or a quotient. */
rk_status rki_rows_binary(rk_binary_op op, rk_tensor *a, rk_tensor *b, rk_dtype dtype, rk_tensor *out,
                          rk_tensor **result);

#endif
