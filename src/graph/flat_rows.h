/* Picks rows of a lazy tensor, so that they can be computed without the others. Here a row is the tensor's last
 * `row_ndim` axes. */
#pragma once

#include "graph/lazy.h"

/* Whether rki_flatten_lazy takes it. */
bool rki_can_flatten(const rk_tensor *lazy, int row_ndim);

/* The same elements with one axis of rows, as all its factors and deferred calls then have too. */
rk_tensor *rki_flatten_lazy(rki_scope *scope, rk_tensor *lazy, int row_ndim);

/* A lazy tensor for flat[rows], where `flat` is such a result and `rows` is a contiguous vector of valid rows. */
rk_tensor *rki_pick_flat_rows(rki_scope *scope, rk_tensor *flat, rk_tensor *rows);
