/* Row tensors: making them, and their arithmetic, which is composed from ops on their parts. */
#pragma once

#include "dispatch/scope.h"

/* Refuses NULL and dense tensors. */
rk_status rki_require_rows(const char *name, const rk_tensor *rows);

/* Joins the rows of row tensors that are known to have one shape. If any has a live count, all their indices must be
 * known to be valid, and the result may have one too. */
rk_tensor *rki_join_rows(rki_scope *scope, rk_tensor *const *rows, int count);

/* `dense` plus `rows`, in a new tensor or in `out`. */
rk_status rki_add_rows(const char *name, rk_tensor *dense, rk_tensor *rows, rk_tensor *out, rk_tensor **result);
