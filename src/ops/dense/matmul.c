/* The matrix product, whose gradients are matrix products too. */
#include "core/number.h"
#include "dispatch/apply.h"
#include "dispatch/operands.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/slice.h"
#include "ops/dense/views.h"
#include "rowkit/dense.h"

#include <inttypes.h>
#include <stdlib.h>

enum { A, B };

typedef struct matmul_attrs {
    bool stays_wide; /* a product of 16-bit floats is given in float32 */
} matmul_attrs;

static int count_batch_axes(const rk_tensor *x) {
    return x->ndim > 2 ? x->ndim - 2 : 0;
}

/* The axis of the right factor that is summed over. */
static int depth_axis(const rk_tensor *b) {
    return b->ndim > 1 ? b->ndim - 2 : 0;
}

/* The length of a batch axis, where 1 is the last of them. */
static int64_t batch_length(const rk_tensor *x, int from_end) {
    return from_end <= count_batch_axes(x) ? x->shape[count_batch_axes(x) - from_end] : 1;
}

static rk_status check(const rki_call *call, rki_spec *spec) {
    const matmul_attrs *attrs = call->attrs;
    const rk_tensor *a = call->inputs[A], *b = call->inputs[B];
    if (a->ndim == 0 || b->ndim == 0)
        return RKI_FAIL(RK_ERROR_VALUE, "matmul: shapes %s and %s must each have an axis; multiply by a scalar with *",
                        RKI_SHAPE_TEXT(a), RKI_SHAPE_TEXT(b));
    if (a->shape[a->ndim - 1] != b->shape[depth_axis(b)])
        return RKI_FAIL(RK_ERROR_VALUE,
                        "matmul: shapes %s and %s do not fit: %" PRId64 " columns meet %" PRId64 " rows",
                        RKI_SHAPE_TEXT(a), RKI_SHAPE_TEXT(b), a->shape[a->ndim - 1], b->shape[depth_axis(b)]);
    RKI_TRY(rki_promote("matmul", a->dtype, b->dtype, &spec->dtype));
    if (attrs->stays_wide)
        spec->dtype = rki_accumulator(spec->dtype);
    spec->ndim = 0;
    for (int from_end = (int)rki_max(count_batch_axes(a), count_batch_axes(b)); from_end > 0; from_end--) {
        const int64_t of_a = batch_length(a, from_end), of_b = batch_length(b, from_end);
        if (of_a != of_b && of_a != 1 && of_b != 1)
            return RKI_FAIL(RK_ERROR_VALUE, "matmul: shapes %s and %s do not broadcast before their last two axes",
                            RKI_SHAPE_TEXT(a), RKI_SHAPE_TEXT(b));
        spec->shape[spec->ndim++] = of_a == 1 ? of_b : of_a;
    }
    if (a->ndim > 1)
        spec->shape[spec->ndim++] = a->shape[a->ndim - 2];
    if (b->ndim > 1)
        spec->shape[spec->ndim++] = b->shape[b->ndim - 1];
    return RK_OK;
}

/* ---- Running ---- */

static bool is_aligned(const rk_tensor *x) {
    uint64_t offsets = (uintptr_t)x->data;
    for (int axis = 0; axis < x->ndim; axis++)
        offsets |= (uint64_t)x->strides[axis];
    return offsets % (uint64_t)rki_itemsize(x->dtype) == 0;
}

/* Kernels read any strides, and any dtype that is computed in `type`. */
static rk_tensor *readable(rki_scope *scope, rk_tensor *x, rk_dtype type) {
    return rki_compute_type(x->dtype) == type && is_aligned(x) ? x : rki_copy_of(scope, x, type);
}

/* Sets the job's batch axes, without those of length 1. */
static void describe_batch(rki_matmul_job *job, const rk_tensor *a, const rk_tensor *b) {
    for (int from_end = (int)rki_max(count_batch_axes(a), count_batch_axes(b)); from_end > 0; from_end--) {
        const int64_t of_a = batch_length(a, from_end), of_b = batch_length(b, from_end);
        if (of_a == 1 && of_b == 1)
            continue;
        job->a.batch_strides[job->batch_ndim] = of_a == 1 ? 0 : a->strides[count_batch_axes(a) - from_end];
        job->b.batch_strides[job->batch_ndim] = of_b == 1 ? 0 : b->strides[count_batch_axes(b) - from_end];
        job->batch_shape[job->batch_ndim++] = rki_max(of_a, of_b);
    }
}

/* Matrices that share their right factor become one tall matrix, if their rows are evenly spaced. */
static void fold_batch_into_rows(rki_matmul_job *job) {
    for (; job->batch_ndim > 0; job->batch_ndim--) {
        const int axis = job->batch_ndim - 1;
        const int64_t stride = job->a.batch_strides[axis];
        if (job->b.batch_strides[axis] != 0 || (job->rows > 1 && stride != job->rows * job->a.row_stride))
            return;
        job->a.row_stride = stride / job->rows;
        job->rows *= job->batch_shape[axis];
    }
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    if (result->size == 0 || call->inputs[A]->size == 0)
        return rki_zero(result);
    const rk_dtype type = rki_compute_type(result->dtype);
    const rk_tensor *a = readable(scope, call->inputs[A], type), *b = readable(scope, call->inputs[B], type);
    RKI_TRY(scope->status);
    rki_matmul_job job = {.a = {.data = a->data,
                                .dtype = a->dtype,
                                .row_stride = a->ndim > 1 ? a->strides[a->ndim - 2] : 0,
                                .column_stride = a->strides[a->ndim - 1]},
                          .b = {.data = b->data,
                                .dtype = b->dtype,
                                .row_stride = b->strides[depth_axis(b)],
                                .column_stride = b->ndim > 1 ? b->strides[b->ndim - 1] : 0},
                          .rows = a->ndim > 1 ? a->shape[a->ndim - 2] : 1,
                          .depth = a->shape[a->ndim - 1],
                          .columns = b->ndim > 1 ? b->shape[b->ndim - 1] : 1,
                          .dtype = result->dtype,
                          .out = result->data};
    describe_batch(&job, a, b);
    fold_batch_into_rows(&job);
    return result->backend->matmul(&job);
}

/* ---- Gradients ---- */

/* Swaps the last two axes. */
static rk_tensor *flipped(rki_scope *scope, rk_tensor *x) {
    if (scope->status)
        return NULL;
    int64_t axes[RK_MAX_NDIM];
    for (int axis = 0; axis < x->ndim; axis++)
        axes[axis] = axis == x->ndim - 1 ? axis - 1 : axis == x->ndim - 2 ? axis + 1 : axis;
    return RKI_DO(scope, rk_transpose, x, x->ndim, axes);
}

/* Puts the rows of all the matrices into one. */
static rk_tensor *all_rows(rki_scope *scope, rk_tensor *x) {
    return scope->status ? NULL : rki_merge_leading(scope, x, x->ndim - 1);
}

/* The result's gradient, with the axes of length 1 that vectors leave out. */
static rk_tensor *dout_as_matrices(rki_scope *scope, const rki_backward *backward) {
    const rk_tensor *a = backward->call.inputs[A], *b = backward->call.inputs[B];
    const unsigned of_vectors = (a->ndim == 1 ? 1u : 0u) | (b->ndim == 1 ? 2u : 0u);
    return rki_insert_axes(scope, backward->dout, of_vectors << rki_max(count_batch_axes(a), count_batch_axes(b)));
}

static bool is_column_major(const rk_tensor *x) {
    return x->ndim > 1 && llabs(x->strides[x->ndim - 2]) < llabs(x->strides[x->ndim - 1]);
}

static rk_tensor *gradient(rki_scope *s, const rki_backward *backward, int input) {
    rk_tensor *x = backward->call.inputs[input], *dout = dout_as_matrices(s, backward);
    rk_tensor *other = rki_saved(s, backward, input == A ? B : A);
    const int other_ndim = backward->call.inputs[input == A ? B : A]->ndim;
    if (other_ndim == 1)
        other = rki_insert_axes(s, other, input == A ? 2u : 1u);
    /* One product then sums over the batch too, and no gradient is stored for each of its matrices. */
    if (input == B && x->ndim <= 2) {
        other = all_rows(s, other);
        dout = all_rows(s, dout);
    }
    rk_tensor *left = input == A ? dout : flipped(s, other), *right = input == A ? flipped(s, other) : dout;
    if (s->status)
        return NULL;
    /* A batch may yet be summed over, and must not be rounded to 16 bits before that. */
    const matmul_attrs attrs = {.stays_wide = other->ndim > 2};
    /* The transposed product has the same bits. It gives a right vector's gradient as a row, and a transposed weight's
     * in the weight's own layout. */
    const bool is_right_vector = input == B && x->ndim == 1;
    if (!is_right_vector && !is_column_major(x))
        return rki_sum_like(s, RKI_EMIT(s, backward->call.op, &attrs, left, right), x);
    rk_tensor *new_left = flipped(s, right), *new_right = flipped(s, left);
    rk_tensor *product = RKI_EMIT(s, backward->call.op, &attrs, new_left, new_right);
    return rki_sum_like(s, is_right_vector ? product : flipped(s, product), x);
}

static bool saves_other_factor(const rki_call *call, int input, int saved) {
    (void)call;
    return saved == (input == A ? B : A);
}

rk_status rk_matmul(rk_tensor *a, rk_tensor *b, rk_tensor **result) {
    static const rki_op op = {.name = "matmul",
                              .attrs_bytes = sizeof(matmul_attrs),
                              .role = RKI_COMPUTES,
                              .inputs = {[A] = RKI_DIFFERENTIABLE, [B] = RKI_DIFFERENTIABLE},
                              .check = check,
                              .run = run,
                              .gradient = gradient,
                              .saves = saves_other_factor};
    const matmul_attrs attrs = {.stays_wide = false};
    return rki_apply(RKI_CALL(&op, &attrs, a, b), result);
}
