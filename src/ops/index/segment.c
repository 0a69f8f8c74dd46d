#include "ops/index/segment.h"

#include "core/number.h"
#include "dispatch/frozen.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/slice.h"
#include "ops/index/backward_op.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/groups.h"
#include "ops/index/scatter_shares.h"
#include "ops/index/term_share.h"

#include <inttypes.h>
#include <math.h>

enum { Y, IDS };
#define NAME "segment_reduce"

rk_status rki_check_segment_mode(const char *name, rk_segment_mode mode, rk_dtype dtype) {
    static const char *const needs_floats[] = {
        [RK_SEGMENT_MEAN] = "mean", [RK_SEGMENT_LOGSUMEXP] = "logsumexp", [RK_SEGMENT_STD] = "std"};
    if ((unsigned)mode > RK_SEGMENT_STD)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %d is not a value of reduce", name, (int)mode);
    if (needs_floats[mode] && !rki_is_float(dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: reduce \"%s\" needs floats, not %s", name, needs_floats[mode],
                        rk_dtype_name(dtype));
    return RK_OK;
}

rk_status rki_check_segments(const rki_call *call, rki_spec *spec) {
    const rki_segment_attrs *attrs = call->attrs;
    const char *name = attrs->indexing.name;
    const rk_tensor *y = call->inputs[Y], *ids = call->inputs[IDS];
    RKI_TRY(rki_check_ids(&attrs->indexing, ids));
    RKI_TRY(rki_check_segment_mode(name, attrs->mode, y->dtype));
    if (attrs->num_segments < 0)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: num_segments is %" PRId64 ", but cannot be negative", name,
                        attrs->num_segments);
    if (ids->ndim > y->ndim || !rki_same_lengths(ids->shape, y->shape, ids->ndim))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: y has shape %s, which must begin with that of ids, %s", name,
                        RKI_SHAPE_TEXT(y), RKI_SHAPE_TEXT(ids));
    RKI_TRY(rki_check_ndim(name, y->ndim - ids->ndim + 1));
    spec->ndim = y->ndim - ids->ndim + 1;
    spec->shape[0] = attrs->num_segments;
    for (int axis = 1; axis < spec->ndim; axis++)
        spec->shape[axis] = y->shape[ids->ndim + axis - 1];
    return RK_OK;
}

/* ---- The modes that a kernel has ---- */

/* Counts the terms in each of the job's segments, in the accumulator type. Past the live count they are unspecified. */
static rk_tensor *count_terms(rki_scope *scope, const rki_backend *backend, const rki_reduce_rows_job *job) {
    const int64_t count = rki_min(job->terms.segments.count, job->target.rows);
    const rki_spec spec = {.backend = backend, .dtype = RK_INT64, .ndim = 1, .shape = {count}};
    int64_t *offsets = (int64_t *)job->terms.segments.offsets;
    rk_tensor *bounds[] = {RKI_DO(scope, rki_tensor_borrow, &spec, offsets + 1, &(rk_wrap_options){0}),
                           RKI_DO(scope, rki_tensor_borrow, &spec, offsets, &(rk_wrap_options){0})};
    rk_tensor *counts = rki_temporary(scope, bounds[0], rki_accumulator(job->target.dtype));
    RKI_STEP(scope, rki_map_into(counts, RKI_MAP_SUBTRACT, RK_INT64, 0, bounds, 2));
    return counts;
}

/* Completes a job that has its source and target, so that running it cannot fail. */
static rk_status prepare(rki_scope *scope, rk_tensor *packed, const rki_scaled_rows *terms, rk_segment_mode mode,
                         rki_reduce_rows_job *job) {
    job->reduction = rki_reduction_of(mode);
    RKI_TRY(rki_take_groups(scope, packed, terms->labels, terms->weights, job));
    if (mode == RK_SEGMENT_MEAN)
        job->divisors = rki_data(count_terms(scope, packed->backend, job));
    rki_prepare_reduce(scope, packed->backend, job);
    return scope->status;
}

rk_status rki_reduce_groups(rki_scope *scope, rk_tensor *packed, rki_scaled_rows terms, rk_segment_mode mode, bool adds,
                            rk_tensor *result) {
    rki_reduce_rows_job job = {.sink = adds ? RKI_SINK_ADD : RKI_SINK_STORE};
    RKI_TRY(scope->status);
    rki_give_source(scope, terms.source, 1, &job.terms);
    rki_as_slab(result, 0, 1, &job.target);
    RKI_TRY(prepare(scope, packed, &terms, mode, &job));
    const bool fills_every_row = !rki_is_gpu(result->backend) && *job.terms.segments.live_count == result->shape[0];
    if (!adds && !fills_every_row)
        RKI_TRY(rki_zero_new(result));
    return result->backend->reduce_rows(&job);
}

static rk_status run_kernel(rki_scope *scope, const rki_call *call, rk_tensor *result) {
    const rki_segment_attrs *attrs = call->attrs;
    const rki_backend *backend = result->backend;
    rki_reduce_rows_job job = {0};
    rki_id_reader reader;
    rki_with_slab(scope, call->inputs[Y], 0, call->inputs[IDS]->ndim, &job.terms.source);
    rki_as_slab(result, 0, 1, &job.target);
    RKI_TRY(rki_open_ids(scope, &attrs->indexing, call->inputs[IDS], 0, attrs->num_segments, &reader));
    /* The caller's `out` must not be cleared while a later step can still fail. */
    const bool is_new = result != call->out;
    bool done = false;
    if (is_new)
        RKI_TRY(rki_zero_new(result));
    if (is_new && attrs->mode == RK_SEGMENT_SUM && backend->try_add_rows)
        RKI_TRY(rki_explain_ids(&reader, backend->try_add_rows(&reader.ids, &job.terms.source, &job.target, &done)));
    if (done)
        return RK_OK;
    RKI_TRY(prepare(scope, rki_find_groups(scope, &reader, call->grouping), &(rki_scaled_rows){0}, attrs->mode, &job));
    if (!is_new)
        RKI_TRY(rki_zero(result));
    return backend->reduce_rows(&job);
}

/* ---- For formulas ---- */

rk_tensor *rki_sorted_once(rki_scope *scope, rk_tensor *ids) {
    return rki_is_frozen(ids) ? ids : rki_freeze(scope, rki_copy_of(scope, ids, ids->dtype), false);
}

rk_tensor *rki_spread(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *x, rk_tensor *ids) {
    return RKI_DO(scope, rki_gather, &attrs->indexing, x, ids, NULL);
}

/* Gives `values`, whose axes begin those of `like`, the rank of `like`. */
static rk_tensor *aligned_with(rki_scope *scope, rk_tensor *values, const rk_tensor *like) {
    return scope->status ? NULL : rki_insert_axes(scope, values, (1u << like->ndim) - (1u << values->ndim));
}

static rk_tensor *count_ids(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *ids) {
    rk_tensor *ones = RKI_DO(scope, rk_full_like, ids, RKI_DO(scope, rk_scalar_int, 1, RK_INT64), RK_INT64);
    return rki_reduce_segments(scope, attrs, RK_SEGMENT_SUM, ones, ids);
}

rk_tensor *rki_kept_terms(rki_scope *scope, const rki_segment_attrs *attrs, const rk_tensor *y, rk_tensor *ids) {
    if (attrs->indexing.rule.bounds != RK_BOUNDS_SKIP)
        return NULL;
    rk_tensor *counts = rki_spread(scope, attrs, count_ids(scope, attrs, ids), ids);
    return aligned_with(scope, rki_against_zero(scope, RK_GREATER, counts), y);
}

rk_tensor *rki_zero_skipped(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *y, rk_tensor *ids) {
    rk_tensor *are_kept = rki_kept_terms(scope, attrs, y, ids);
    return are_kept ? rki_only_where(scope, are_kept, y) : y;
}

rk_tensor *rki_divide_by_counts(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *x, rk_tensor *ids) {
    rk_tensor *divisors =
        rki_binary(scope, RK_MAXIMUM, count_ids(scope, attrs, ids), RKI_DO(scope, rk_scalar_int, 1, RK_INT64));
    return rki_binary(scope, RK_DIVIDE, x, aligned_with(scope, divisors, x));
}

/* ---- The modes that are formulas, which work in the accumulator type ---- */

/* Each segment's maximum is taken out before the exponential, unless it is infinite. */
static rk_tensor *logsumexp(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *y, rk_tensor *ids) {
    rk_tensor *largest = rki_reduce_segments(scope, attrs, RK_SEGMENT_MAX, RKI_DO(scope, rk_stop_gradient, y), ids);
    rk_tensor *is_finite =
        rki_binary(scope, RK_LESS, rki_unary(scope, RK_ABS, largest), rki_number(scope, INFINITY, y));
    rk_tensor *shifts = rki_only_where(scope, is_finite, largest);
    rk_tensor *terms = rki_unary(scope, RK_EXP, rki_minus(scope, y, rki_spread(scope, attrs, shifts, ids)));
    rk_tensor *sums = rki_reduce_segments(scope, attrs, RK_SEGMENT_SUM, terms, ids);
    /* Only an empty segment has a finite maximum and a sum of zero. */
    rk_tensor *is_empty = rki_binary(scope, RK_MINIMUM, is_finite, rki_against_zero(scope, RK_EQUAL, sums));
    rk_tensor *logs = rki_unary(scope, RK_LOG, RKI_DO(scope, rk_where, is_empty, rki_number(scope, 1, y), sums));
    return rki_binary(scope, RK_ADD, logs, shifts);
}

static rk_tensor *deviations(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *y, rk_tensor *ids) {
    return rki_minus(scope, y,
                     rki_spread(scope, attrs, rki_reduce_segments(scope, attrs, RK_SEGMENT_MEAN, y, ids), ids));
}

static rk_tensor *root_mean_square(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *y, rk_tensor *ids) {
    return rki_unary(scope, RK_SQRT,
                     rki_reduce_segments(scope, attrs, RK_SEGMENT_MEAN, rki_unary(scope, RK_SQUARE, y), ids));
}

/* ---- Gradients in the modes that are not linear, where each term has a share of its own ---- */

/* A segment of equal values has no deviation, and gets a gradient of zero. */
rk_tensor *rki_std_factors(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *dout, rk_tensor *std,
                           rk_tensor *ids) {
    rk_tensor *factors = rki_binary(scope, RK_DIVIDE, rki_divide_by_counts(scope, attrs, dout, ids), std);
    return rki_except_where(scope, rki_against_zero(scope, RK_EQUAL, std), factors);
}

static rk_tensor *std_shares(rki_scope *s, const rki_segment_attrs *attrs, rk_tensor *dout, rk_tensor *y,
                             rk_tensor *ids) {
    rk_tensor *centred = deviations(s, attrs, y, ids), *std = root_mean_square(s, attrs, centred, ids);
    return rki_times(s, centred, rki_spread(s, attrs, rki_std_factors(s, attrs, dout, std, ids), ids));
}

static rk_tensor *logsumexp_shares(rki_scope *s, const rki_segment_attrs *attrs, rk_tensor *dout, rk_tensor *y,
                                   rk_tensor *ids) {
    rk_tensor *slopes = rki_logsumexp_slopes(s, y, rki_spread(s, attrs, logsumexp(s, attrs, y, ids), ids));
    return rki_times(s, slopes, rki_spread(s, attrs, dout, ids));
}

static rk_status describe_shares(const rki_call *call, rki_spec *spec) {
    const rki_backend *backend = spec->backend;
    *spec = rki_spec_of(call->inputs[RKI_SHARES_Y]);
    spec->backend = backend;
    spec->dtype = rki_accumulator(spec->dtype);
    return RK_OK;
}

static void make_shares(rki_scope *scope, const rki_call *call, const rki_spec *spec, rk_tensor **results) {
    const rki_segment_attrs *attrs = call->attrs;
    if (rki_is_extreme(attrs->mode)) {
        results[0] = rki_route(scope, call, rki_reduction_of(attrs->mode), NULL, false);
        return;
    }
    rk_tensor *dout = rki_as(scope, call->inputs[RKI_SHARES_DOUT], spec->dtype);
    rk_tensor *y = rki_as(scope, call->inputs[RKI_SHARES_Y], spec->dtype);
    rk_tensor *ids = rki_sorted_once(scope, call->inputs[RKI_SHARES_IDS]);
    rk_tensor *dy = (attrs->mode == RK_SEGMENT_STD ? std_shares : logsumexp_shares)(scope, attrs, dout, y, ids);
    results[0] = rki_zero_skipped(scope, attrs, dy, ids);
}

static bool gradient_saves(const rki_call *call, int input, int saved) {
    (void)call;
    return saved == RKI_SHARES_Y || (saved == RKI_SHARES_DOUT && input == RKI_SHARES_Y);
}

/* The op gives slopes * dout, where a term's slope is the derivative of its segment's result. `u` is the gradient of
 * that. */
static rk_tensor *second_gradient(rki_scope *s, const rki_backward *backward, int input) {
    const rki_segment_attrs *attrs = backward->call.attrs;
    rk_tensor *u = backward->dout, *ids = rki_saved(s, backward, RKI_SHARES_IDS);
    rk_tensor *y = rki_as(s, rki_saved(s, backward, RKI_SHARES_Y), u->dtype);
    rk_tensor *ones = RKI_DO(s, rk_full_like, backward->call.inputs[RKI_SHARES_DOUT], rki_number(s, 1, u), u->dtype);
    rk_tensor *slopes = rki_segment_gradient(s, attrs, ones, y, ids);
    rk_tensor *of_dout = rki_reduce_segments(s, attrs, RK_SEGMENT_SUM, rki_times(s, u, slopes), ids);
    if (input == RKI_SHARES_DOUT)
        return of_dout;
    rk_tensor *dout = rki_as(s, rki_saved(s, backward, RKI_SHARES_DOUT), u->dtype),
              *along = rki_spread(s, attrs, of_dout, ids), *dy;
    if (attrs->mode == RK_SEGMENT_LOGSUMEXP) {
        dy = rki_times(s, rki_times(s, slopes, rki_spread(s, attrs, dout, ids)), rki_minus(s, u, along));
    } else {
        rk_tensor *std = rki_reduce_segments(s, attrs, RK_SEGMENT_STD, y, ids),
                  *is_flat = rki_against_zero(s, RK_EQUAL, std);
        rk_tensor *divisors = RKI_DO(s, rk_where, is_flat, ones, std);
        rk_tensor *factors = rki_except_where(s, is_flat, rki_binary(s, RK_DIVIDE, dout, divisors));
        rk_tensor *of_centred = rki_spread(s, attrs, rki_divide_by_counts(s, attrs, factors, ids), ids);
        dy = rki_minus(s, rki_times(s, of_centred, deviations(s, attrs, u, ids)),
                       rki_times(s, rki_spread(s, attrs, factors, ids), rki_times(s, slopes, along)));
    }
    return rki_zero_skipped(s, attrs, dy, ids);
}

#define SHARES_OP(rule)                                                                                                \
    {.name = "segment_shares",                                                                                         \
     .attrs_bytes = sizeof(rki_segment_attrs),                                                                         \
     .fusion = RKI_ROUTES,                                                                                             \
     .inputs = {[RKI_SHARES_DOUT] = RKI_DIFFERENTIABLE,                                                                \
                [RKI_SHARES_IDS] = RKI_GROUPED,                                                                        \
                [RKI_SHARES_Y] = RKI_DIFFERENTIABLE},                                                                  \
     .check = describe_shares,                                                                                         \
     .make = make_shares,                                                                                              \
     .gradient = (rule),                                                                                               \
     .saves = gradient_saves}

static rk_tensor *shares_of(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *dout, rk_tensor *y,
                            rk_tensor *ids) {
    static const rki_op of_extremes = SHARES_OP(NULL), of_formulas = SHARES_OP(second_gradient);
    return RKI_EMIT(scope, rki_is_extreme(attrs->mode) ? &of_extremes : &of_formulas, attrs, dout, ids, y);
}

/* ---- The op ---- */

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const rki_segment_attrs *attrs = call->attrs;
    if (rki_is_linear(attrs->mode) || rki_is_extreme(attrs->mode))
        return run_kernel(scope, call, results[0]);
    rk_tensor *y = rki_as(scope, call->inputs[Y], rki_accumulator(call->inputs[Y]->dtype));
    rk_tensor *ids = rki_sorted_once(scope, call->inputs[IDS]);
    rk_tensor *wide = attrs->mode == RK_SEGMENT_STD
                          ? root_mean_square(scope, attrs, deviations(scope, attrs, y, ids), ids)
                          : logsumexp(scope, attrs, y, ids);
    RKI_STEP(scope, rki_copy(results[0], wide));
    return scope->status;
}

rk_tensor *rki_segment_gradient(rki_scope *scope, const rki_segment_attrs *attrs, rk_tensor *dout, rk_tensor *y,
                                rk_tensor *ids) {
    if (rki_is_linear(attrs->mode))
        return rki_spread(scope, attrs,
                          attrs->mode == RK_SEGMENT_MEAN ? rki_divide_by_counts(scope, attrs, dout, ids) : dout, ids);
    return shares_of(scope, attrs, dout, y, ids);
}

static bool saves(const rki_call *call, int input, int saved) {
    return !rki_is_linear(((const rki_segment_attrs *)call->attrs)->mode) && saved == input;
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    rk_tensor *ids = rki_saved(scope, backward, IDS);
    rk_tensor *y = saves(&backward->call, input, Y) ? rki_saved(scope, backward, Y) : NULL;
    return rki_segment_gradient(scope, backward->call.attrs, backward->dout, y, ids);
}

const rki_op rki_segment_op = {.name = NAME,
                               .attrs_bytes = sizeof(rki_segment_attrs),
                               .fusion = RKI_REDUCES_SEGMENTS,
                               .inputs = {[Y] = RKI_DIFFERENTIABLE, [IDS] = RKI_IDS | RKI_GROUPED},
                               .check = rki_check_segments,
                               .run = run,
                               .gradient = gradient,
                               .saves = saves};

rk_tensor *rki_reduce_segments(rki_scope *scope, const rki_segment_attrs *attrs, rk_segment_mode mode, rk_tensor *y,
                               rk_tensor *ids) {
    rki_segment_attrs changed = *attrs;
    changed.mode = mode;
    return RKI_EMIT(scope, &rki_segment_op, &changed, y, ids);
}

rk_status rk_segment_reduce(rk_tensor *y, rk_tensor *ids, int64_t num_segments,
                            const rk_segment_reduce_options *options, rk_tensor **result) {
    RKI_READ_OPTIONS(NAME, options);
    const rki_segment_attrs attrs = {
        .indexing = rki_ids_of(NAME, options->bounds), .mode = options->reduce, .num_segments = num_segments};
    return rki_apply_with_ids(RKI_CALL_INTO(options->out, &rki_segment_op, &attrs, y, ids), result);
}

rk_status rk_segment_reduce_backward(rk_tensor *dout, rk_tensor *y, rk_tensor *ids, int64_t num_segments,
                                     const rk_segment_reduce_options *options, rk_tensor **result) {
    RKI_READ_OPTIONS(NAME "_backward", options);
    const rki_segment_attrs attrs = {.indexing = rki_ids_of(NAME "_backward", options->bounds),
                                     .mode = options->reduce,
                                     .num_segments = num_segments};
    return rki_apply_backward(RKI_CALL_INTO(options->out, &rki_segment_op, &attrs, y, ids), Y, dout, result);
}
