/* The element-wise ops. They share their checks and their kernel, and differ in a descriptor and a gradient. */
#pragma once

#include "dispatch/scope.h"
#include "rowkit/dense.h"

/* rk_binary for dense tensors. The result is converted to `dtype` unless that is the default. `out` is NULL, or `a` to
 * work in place. rk_binary itself is in index/rows.c, since adding a row tensor is an index op. */
rk_status rki_dense_binary(rk_binary_op op, rk_tensor *a, rk_tensor *b, rk_dtype dtype, rk_tensor *out,
                           rk_tensor **result);

/* ---- Short forms, for gradient rules and other formulas ----
 * They are ordinary, observed ops. Once the scope has failed they do nothing, and their results must not be used. */

static inline rk_tensor *rki_unary(rki_scope *scope, rk_unary_op op, rk_tensor *x) {
    return RKI_DO(scope, rk_unary, op, x);
}

static inline rk_tensor *rki_binary(rki_scope *scope, rk_binary_op op, rk_tensor *a, rk_tensor *b) {
    return RKI_DO(scope, rki_dense_binary, op, a, b, RK_DTYPE_DEFAULT, NULL);
}

static inline rk_tensor *rki_times(rki_scope *scope, rk_tensor *a, rk_tensor *b) {
    return rki_binary(scope, RK_MULTIPLY, a, b);
}

static inline rk_tensor *rki_minus(rki_scope *scope, rk_tensor *a, rk_tensor *b) {
    return rki_binary(scope, RK_SUBTRACT, a, b);
}

static inline rk_tensor *rki_zeros_like(rki_scope *scope, rk_tensor *like, rk_dtype dtype) {
    return RKI_DO(scope, rk_full_like, like, NULL, dtype);
}

/* A number in the dtype of `like`. */
static inline rk_tensor *rki_number(rki_scope *scope, double value, const rk_tensor *like) {
    return RKI_DO(scope, rk_scalar, value, like->dtype);
}

static inline rk_tensor *rki_against_zero(rki_scope *scope, rk_binary_op comparison, rk_tensor *x) {
    return rki_binary(scope, comparison, x, rki_number(scope, 0, x));
}

/* `x` where `condition` holds, and zero elsewhere. */
static inline rk_tensor *rki_only_where(rki_scope *scope, rk_tensor *condition, rk_tensor *x) {
    return RKI_DO(scope, rk_where, condition, x, rki_number(scope, 0, x));
}

static inline rk_tensor *rki_except_where(rki_scope *scope, rk_tensor *condition, rk_tensor *x) {
    return RKI_DO(scope, rk_where, condition, rki_number(scope, 0, x), x);
}

/* Converts `x`, or gives `x` itself if it has that dtype. */
static inline rk_tensor *rki_as(rki_scope *scope, rk_tensor *x, rk_dtype dtype) {
    return x && x->dtype == dtype ? x : RKI_DO(scope, rk_astype, x, dtype);
}
