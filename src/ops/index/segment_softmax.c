/* segment_softmax, and its backward pass. */
#include "ops/dense/elementwise.h"
#include "ops/index/segment.h"

enum { Y, IDS, DOUT };
#define NAME "segment_softmax"

static rk_status check(const rki_call *call, rki_spec *spec) {
    rki_spec of_segments = *spec;
    RKI_TRY(rki_check_segments(call, &of_segments));
    if (!rki_is_float(spec->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": y must be floats, not %s", rk_dtype_name(spec->dtype));
    return RK_OK;
}

/* Applies an element-wise kernel in the accumulator type. `b` is NULL for a unary one. */
static void map(rki_scope *scope, rk_tensor *out, rki_map_op op, rk_tensor *a, rk_tensor *b) {
    RKI_STEP(scope, rki_map_into(out, op, rki_accumulator(out->dtype), 0, (rk_tensor *[]){a, b}, b ? 2 : 1));
}

/* It works in place where it can, since `y` may have a row for every edge of a large graph. */
static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const rki_segment_attrs *attrs = call->attrs;
    rk_tensor *y = call->inputs[Y], *ids = rki_sorted_once(scope, call->inputs[IDS]), *result = results[0];
    rk_tensor *largest =
        rki_as(scope, rki_reduce_segments(scope, attrs, RK_SEGMENT_MAX, y, ids), rki_accumulator(y->dtype));
    rk_tensor *terms = rki_spread(scope, attrs, largest, ids);
    map(scope, terms, RKI_MAP_SUBTRACT, y, terms);
    map(scope, terms, RKI_MAP_EXP, terms, NULL);
    rk_tensor *sums = rki_reduce_segments(scope, attrs, RK_SEGMENT_SUM, terms, ids);
    RKI_TRY(scope->status);
    const rk_gather_options into_result = {.bounds = attrs->indexing.rule.bounds,
                                           .out = result->dtype == sums->dtype ? result : NULL};
    map(scope, result, RKI_MAP_DIVIDE, terms, RKI_DO(scope, rk_gather, sums, ids, &into_result));
    rk_tensor *kept = rki_zero_skipped(scope, attrs, result, ids);
    if (kept != result)
        RKI_STEP(scope, rki_copy(result, kept));
    return scope->status;
}

/* dy is result * (dout - the sum of result * dout over the segment). The forward result is passed as Y. */
static rk_status run_backward(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const rki_segment_attrs *attrs = call->attrs;
    rk_tensor *softmax = call->inputs[Y], *ids = call->inputs[IDS], *dout = call->inputs[DOUT], *dy = results[0];
    rk_tensor *terms = rki_is_half(dy->dtype) ? rki_temporary(scope, dy, RK_FLOAT32) : dy;
    map(scope, terms, RKI_MAP_MULTIPLY, softmax, dout);
    rk_tensor *sums = rki_reduce_segments(scope, attrs, RK_SEGMENT_SUM, terms, ids);
    RKI_DO(scope, rk_gather, sums, ids, (&(rk_gather_options){.bounds = attrs->indexing.rule.bounds, .out = terms}));
    map(scope, terms, RKI_MAP_SUBTRACT, dout, terms);
    map(scope, dy, RKI_MAP_MULTIPLY, softmax, terms);
    rk_tensor *kept = rki_zero_skipped(scope, attrs, dy, ids);
    if (kept != dy)
        RKI_STEP(scope, rki_copy(dy, kept));
    return scope->status;
}

static rk_status check_backward(const rki_call *call, rki_spec *spec) {
    const rk_tensor *dout = call->inputs[DOUT];
    if (!RKI_SAME_SHAPE(dout, spec))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": dout has shape %s, but the result has %s", RKI_SHAPE_TEXT(dout),
                        RKI_SHAPE_TEXT(spec));
    return check(call, spec);
}

static const rki_op backward_op = {
    .name = "segment_softmax_backward",
    .attrs_bytes = sizeof(rki_segment_attrs),
    .inputs = {[Y] = RKI_DIFFERENTIABLE, [IDS] = RKI_IDS | RKI_GROUPED, [DOUT] = RKI_DIFFERENTIABLE},
    .check = check_backward,
    .run = run_backward};

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    (void)input;
    rk_tensor *softmax = rki_saved(scope, backward, RKI_RESULT(0)), *ids = rki_saved(scope, backward, IDS);
    return RKI_EMIT(scope, &backward_op, backward->call.attrs, softmax, ids, backward->dout);
}

static bool saves(const rki_call *call, int input, int saved) {
    (void)call, (void)input;
    return saved == RKI_RESULT(0);
}

rk_status rk_segment_softmax(rk_tensor *y, rk_tensor *ids, int64_t num_segments, const rk_segment_options *options,
                             rk_tensor **result) {
    static const rki_op op = {.name = NAME,
                              .attrs_bytes = sizeof(rki_segment_attrs),
                              .inputs = {[Y] = RKI_DIFFERENTIABLE, [IDS] = RKI_IDS | RKI_GROUPED},
                              .check = check,
                              .run = run,
                              .gradient = gradient,
                              .saves = saves};
    RKI_READ_OPTIONS(NAME, options);
    const rki_segment_attrs attrs = {.indexing = rki_ids_of(NAME, options->bounds), .num_segments = num_segments};
    return rki_apply_with_ids(RKI_CALL(&op, &attrs, y, ids), result);
}

rk_status rk_segment_softmax_backward(rk_tensor *dout, rk_tensor *softmax, rk_tensor *ids, int64_t num_segments,
                                      const rk_segment_options *options, rk_tensor **result) {
    RKI_READ_OPTIONS(NAME, options);
    const rki_segment_attrs attrs = {.indexing = rki_ids_of(NAME, options->bounds), .num_segments = num_segments};
    return rki_apply_with_ids(RKI_CALL(&backward_op, &attrs, softmax, ids, dout), result);
}
