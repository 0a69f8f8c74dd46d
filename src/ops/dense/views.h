/* What gives the same values another form: reshape, transpose and the like, and putting row tensors together. */
#pragma once

#include "dispatch/apply.h"

/* The `check` of an op whose result has the shape of input 1. */
rk_status rki_take_second_shape(const rki_call *call, rki_spec *spec);

rk_tensor *rki_reshape_like(rki_scope *scope, rk_tensor *x, rk_tensor *like);

/* Merges the first `count` axes into one. With a count of 0, it adds an axis of length 1. */
rk_tensor *rki_merge_leading(rki_scope *scope, rk_tensor *x, int count);

/* The `make` of an op whose result is a row tensor's meta part. That is always uint8, whatever the values are. */
void rki_make_meta(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results);

/* A meta tensor of x's shape, on its device. */
rk_tensor *rki_meta_like(rki_scope *scope, rk_tensor *x);

/* `x` as a contiguous tensor that shares memory with nothing else. It is copied unless the caller holds the only
 * reference to it, and is about to drop that. */
rk_status rki_own(rk_tensor *x, rk_tensor **result);

/* Refuses differing shapes, with the message "<problem>: (a) and (b)". `problem` must be static. */
rk_status rki_check_same_shape(const char *problem, rk_tensor *a, rk_tensor *b);

/* A row tensor from parts that are known to agree. `live_count` may be NULL. */
rk_tensor *rki_assemble_rows(rki_scope *scope, rk_tensor *indices, rk_tensor *values, rk_tensor *meta,
                             rk_tensor *live_count);

/* A row tensor like `rows`, with other values. */
rk_tensor *rki_with_values(rki_scope *scope, rk_tensor *rows, rk_tensor *values);
