/* The vocabulary of gradient rules and other compositions: ordinary, observed ops, written as expressions in a scope.
 * Once the scope has failed they do nothing, and what they give must not be used. */
#ifndef ROWKIT_OPS_COMPOSE_H
#define ROWKIT_OPS_COMPOSE_H

#include "dispatch/apply.h"
#include "dispatch/host.h"
#include "rowkit/dense.h"

static inline rk_tensor *rki_unary(rki_scope *scope, rk_unary_op op, rk_tensor *x) {
    return RKI_DO(scope, rk_unary, op, x);
}

static inline rk_tensor *rki_binary(rki_scope *scope, rk_binary_op op, rk_tensor *a, rk_tensor *b) {
    return RKI_DO(scope, rk_binary, op, a, b);
}

static inline rk_tensor *rki_times(rki_scope *scope, rk_tensor *a, rk_tensor *b) {
    return rki_binary(scope, RK_MULTIPLY, a, b);
}

static inline rk_tensor *rki_minus(rki_scope *scope, rk_tensor *a, rk_tensor *b) {
    return rki_binary(scope, RK_SUBTRACT, a, b);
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

/* `x` itself if it has that dtype. */
static inline rk_tensor *rki_as(rki_scope *scope, rk_tensor *x, rk_dtype dtype) {
    return x && x->dtype == dtype ? x : RKI_DO(scope, rk_astype, x, dtype);
}

static inline rk_tensor *rki_zeros_like(rki_scope *scope, rk_tensor *like, rk_dtype dtype) {
    return RKI_DO(scope, rk_full_like, like, NULL, dtype);
}

/* ---- views.c ---- */

/* The `check` of an op whose result has the shape of input 1. */
rk_status rki_take_second_shape(const rki_call *call, rki_spec *spec);

rk_tensor *rki_reshape_like(rki_scope *scope, rk_tensor *x, rk_tensor *like);

/* Merges the first `count` axes into one; with a count of 0, adds one. */
rk_tensor *rki_merge_leading(rki_scope *scope, rk_tensor *x, int count);

rk_tensor *rki_broadcast_like(rki_scope *scope, rk_tensor *x, rk_tensor *like);

/* The gradient rule of an op that broadcasts an input. */
rk_tensor *rki_broadcast_gradient(rki_scope *scope, const rki_backward *backward, int input);

/* A meta tensor of x's shape, on its device. */
rk_tensor *rki_meta_like(rki_scope *scope, rk_tensor *x);

/* `x` as a contiguous tensor that shares memory with nothing else. It is copied unless the caller holds the only
 * reference to it, and is about to drop that. */
rk_status rki_own(rk_tensor *x, rk_tensor **result);

/* Refuses differing shapes, with the message "<problem>: (a) and (b)". `problem` must be static. */
rk_status rki_check_same_shape(const char *problem, rk_tensor *a, rk_tensor *b);

/* ---- elementwise.c ---- */

/* rk_binary's arithmetic on tensors that are not NULL, with the result converted to `dtype` unless that is the default.
 */
rk_status rki_binary_as(rk_binary_op op, rk_tensor *a, rk_tensor *b, rk_dtype dtype, rk_tensor **result);

/* ---- slice.c ---- */

/* Inserts axes of length 1, at the places in the result that the bits of `mask` name. */
rk_tensor *rki_insert_axes(rki_scope *scope, rk_tensor *x, unsigned mask);

/* ---- reduce.c ---- */

/* Sums over the axes that the bits of `mask` name. */
rk_tensor *rki_sum_axes(rki_scope *scope, rk_tensor *x, unsigned mask);

/* Undoes the broadcasting of `like` to the shape of `x`. */
rk_tensor *rki_sum_like(rki_scope *scope, rk_tensor *x, rk_tensor *like);

#endif
