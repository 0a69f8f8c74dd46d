#include "ops/index/rows.h"

#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/ids.h"
#include "ops/index/live_count.h"
#include "rowkit/embed.h"

#define NAME "RowTensor"

static rk_status check_parts(const rki_call *call, rki_spec *spec) {
    (void)spec;
    const rk_tensor *indices = call->inputs[RKI_INDICES], *values = call->inputs[RKI_VALUES];
    const rk_tensor *meta = call->inputs[RKI_META];
    RKI_TRY(rki_check_ids(&(rki_indexing){.name = NAME, .noun = "indices"}, indices));
    if (indices->ndim != 1)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": indices must be 1-D, but have shape %s", RKI_SHAPE_TEXT(indices));
    if (meta->ndim == 0)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": dense_shape needs at least one axis");
    rki_spec expected = rki_spec_of(meta);
    expected.shape[0] = indices->size;
    if (!RKI_SAME_SHAPE(values, &expected))
        return RKI_FAIL(
            RK_ERROR_VALUE, NAME ": values have shape %s, but indices of shape %s and dense_shape %s need %s",
            RKI_SHAPE_TEXT(values), RKI_SHAPE_TEXT(indices), RKI_SHAPE_TEXT(meta), RKI_SHAPE_TEXT(&expected));
    return RK_OK;
}

static const rki_op check_op = {
    .name = NAME, .inputs = {[RKI_META] = RKI_KEYED}, .count_results = rki_no_results, .check = check_parts};

rk_status rk_rows(rk_tensor *indices, rk_tensor *values, int ndim, const int64_t *dense_shape, rk_tensor **result) {
    RKI_TRY(rki_require_dense(NAME, indices));
    RKI_TRY(rki_require_dense(NAME, values));
    rki_spec spec;
    const bool is_keyed = ndim == 2 && dense_shape && dense_shape[0] == RK_KEYED;
    const int64_t *checked = is_keyed ? (int64_t[]){0, dense_shape[1]} : dense_shape;
    RKI_TRY(rki_read_spec(NAME, values->backend->device, RK_UINT8, ndim, checked, &spec));
    spec.shape[0] = is_keyed ? RK_KEYED : spec.shape[0];
    rki_scope scope;
    rki_scope_open(&scope);
    if (!rki_is_gpu(indices->backend))
        indices = RKI_DO(&scope, rk_to_device, indices, values->backend->device);
    rk_tensor *meta = RKI_DO(&scope, rki_tensor_meta, NAME, &spec);
    RKI_STEP(&scope, rki_apply(RKI_CALL(&check_op, NULL, indices, values, meta), NULL));
    return rki_scope_return(&scope, rki_assemble_rows(&scope, indices, values, meta, NULL), result);
}

bool rk_tensor_is_rows(const rk_tensor *tensor) {
    return rki_is_rows(tensor);
}

rk_tensor *rk_rows_indices(const rk_tensor *rows) {
    return rows->parts[RKI_INDICES];
}

rk_tensor *rk_rows_values(const rk_tensor *rows) {
    return rows->parts[RKI_VALUES];
}

rk_status rki_require_rows(const char *name, const rk_tensor *rows) {
    RKI_TRY(rki_require(name, rows));
    return rki_is_rows(rows) ? RK_OK : RKI_FAIL(RK_ERROR_TYPE, "%s: needs a RowTensor, not a dense tensor", name);
}

rk_status rki_add_rows(const char *name, rk_tensor *dense, rk_tensor *rows, rk_tensor *out, rk_tensor **result) {
    RKI_TRY(rki_require(name, rows));
    const rki_indexing indexing = {
        .name = name, .noun = "indices", .rule.bounds = rows->parts[RKI_LIVE_COUNT] ? RK_BOUNDS_SKIP : RK_BOUNDS_RAISE};
    return rki_index_add(&indexing, dense, rows->parts[RKI_INDICES], rows->parts[RKI_VALUES], out, result);
}

rk_status rk_rows_to_dense(rk_tensor *rows, rk_tensor **result) {
    RKI_TRY(rki_require_rows("to_dense", rows));
    RKI_TRY(rki_require_dense("to_dense", rows->parts[RKI_META]));
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor *zeros = rki_zeros_like(&scope, rows->parts[RKI_META], rows->dtype);
    return rki_scope_return(&scope, RKI_DO(&scope, rki_add_rows, "to_dense", zeros, rows, zeros), result);
}

rk_tensor *rki_join_rows(rki_scope *scope, rk_tensor *const *rows, int count) {
    rk_tensor **indices = count > 1 ? rki_tensor_list(scope, 2 * (int64_t)count) : NULL;
    if (!indices)
        return scope->status ? NULL : rows[0];
    rk_tensor **values = indices + count;
    bool same_dtype = true, has_unused_rows = false;
    for (int i = 0; i < count; i++) {
        same_dtype &= rows[i]->parts[RKI_INDICES]->dtype == rows[0]->parts[RKI_INDICES]->dtype;
        has_unused_rows |= rows[i]->parts[RKI_LIVE_COUNT] != NULL;
    }
    for (int i = 0; i < count; i++) {
        indices[i] = same_dtype ? rows[i]->parts[RKI_INDICES] : rki_as(scope, rows[i]->parts[RKI_INDICES], RK_INT64);
        values[i] = rows[i]->parts[RKI_VALUES];
    }
    rk_tensor *all_indices = RKI_DO(scope, rk_concat, indices, count, 0);
    rk_tensor *all_values = RKI_DO(scope, rk_concat, values, count, 0);
    rk_tensor *meta = rows[0]->parts[RKI_META];
    return has_unused_rows ? rki_drop_skipped(scope, all_indices, all_values, meta)
                           : rki_assemble_rows(scope, all_indices, all_values, meta, NULL);
}

static rk_tensor *shape_holder(rk_tensor *tensor) {
    return rki_is_rows(tensor) ? tensor->parts[RKI_META] : tensor;
}

static rk_tensor *add(rki_scope *scope, rk_tensor *a, rk_tensor *b, rk_tensor *out) {
    RKI_STEP(scope,
             rki_check_same_shape("a RowTensor adds only to its own dense shape", shape_holder(a), shape_holder(b)));
    if (scope->status)
        return NULL;
    if (rki_is_rows(a) && rki_is_rows(b))
        return rki_join_rows(scope, (rk_tensor *[]){a, b}, 2);
    return rki_is_rows(b) ? RKI_DO(scope, rki_add_rows, "add", a, b, out)
                          : RKI_DO(scope, rki_add_rows, "add", b, a, NULL);
}

/* `out` is NULL, or `a` to work in place. `dtype` is as in rki_dense_binary, and applies to a product or a quotient. */
static rk_status binary(rk_binary_op op, rk_tensor *a, rk_tensor *b, rk_dtype dtype, rk_tensor *out,
                        rk_tensor **result) {
    if (!a || !b || (!rki_is_rows(a) && !rki_is_rows(b)))
        return rki_dense_binary(op, a, b, dtype, out, result);
    const bool is_sum = op == RK_ADD || op == RK_SUBTRACT;
    const bool scales_a = (op == RK_MULTIPLY || op == RK_DIVIDE) && b->ndim == 0;
    const bool scales_b = op == RK_MULTIPLY && a->ndim == 0 && !out;
    if (is_sum ? a->ndim == 0 || b->ndim == 0 : !scales_a && !scales_b)
        return RKI_FAIL(RK_ERROR_TYPE,
                        "a RowTensor can only be added to a tensor, or multiplied or divided by a scalar");
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor *made;
    if (is_sum)
        made = add(&scope, a, op == RK_ADD ? b : rki_unary(&scope, RK_NEGATIVE, b), out);
    else if (scales_a)
        made = rki_with_values(&scope, a, RKI_DO(&scope, rki_dense_binary, op, a->parts[RKI_VALUES], b, dtype, NULL));
    else
        made = rki_with_values(&scope, b, RKI_DO(&scope, rki_dense_binary, op, a, b->parts[RKI_VALUES], dtype, NULL));
    return out ? rki_scope_close(&scope, RK_OK) : rki_scope_return(&scope, made, result);
}

rk_status rk_binary(rk_binary_op op, rk_tensor *a, rk_tensor *b, rk_tensor **result) {
    if ((unsigned)op > RK_BITWISE_OR)
        return RKI_FAIL(RK_ERROR_VALUE, "binary: %d is not an op", (int)op);
    return binary(op, a, b, RK_DTYPE_DEFAULT, NULL, result);
}

rk_status rk_binary_as(rk_binary_op op, rk_tensor *a, rk_tensor *b, rk_dtype dtype, rk_tensor **result) {
    if (!a || !b || (unsigned)op > RK_DIVIDE)
        return RKI_FAIL(RK_ERROR_VALUE, "binary_as: needs two tensors, and an op from RK_ADD to RK_DIVIDE");
    if (!rk_dtype_is_float(dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "binary_as: dtype is %s, not a float type", rk_dtype_name(dtype));
    return binary(op, a, b, dtype, NULL, result);
}

rk_status rk_binary_in_place(rk_binary_op op, rk_tensor *a, rk_tensor *b) {
    if ((unsigned)op > RK_MINIMUM && op != RK_BITWISE_AND && op != RK_BITWISE_OR)
        return RKI_FAIL(RK_ERROR_VALUE, "binary: %d is not an op that works in place", (int)op);
    RKI_TRY(rki_require("binary", a));
    /* A row tensor cannot be written to, so it goes to the dense op, which refuses it. */
    return (rki_is_rows(a) ? rki_dense_binary : binary)(op, a, b, RK_DTYPE_DEFAULT, a, NULL);
}
