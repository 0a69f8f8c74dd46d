/* The constructors: empty, filled and random tensors. */
#include "core/number.h"
#include "dispatch/apply.h"
#include "dispatch/operands.h"
#include "ops/dense/broadcast.h"

#include <inttypes.h>

enum { LIKE, VALUE };
enum { SEED };

typedef struct create_attrs {
    rk_tensor_spec spec; /* Only its dtype is used if the call has a LIKE input. */
    rki_random_job random;
} create_attrs;

static rk_status check_spec(const rki_call *call, rki_spec *spec) {
    const rk_tensor_spec *asked = &((const create_attrs *)call->attrs)->spec;
    *spec = (rki_spec){.dtype = asked->dtype, .ndim = asked->ndim};
    memcpy(spec->shape, asked->shape, sizeof spec->shape);
    RKI_TRY(RKI_CHECK_RESERVED(call->op->name, asked));
    return rki_find_backend(call->op->name, asked->device, &spec->backend);
}

static rk_status create(const rki_op *op, const rk_tensor_spec *spec, create_attrs attrs, rk_tensor *first,
                        rk_tensor *second, rk_tensor **result) {
    if (!spec)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: spec is NULL", op->name);
    attrs.spec = *spec;
    return rki_apply(RKI_CALL(op, &attrs, first, second), result);
}

rk_status rk_empty(const rk_tensor_spec *spec, rk_tensor **result) {
    static const rki_op op = {.name = "empty",
                              .attrs_bytes = sizeof(create_attrs),
                              .inputs = {RKI_OPTIONAL, RKI_OPTIONAL},
                              .check = check_spec};
    return create(&op, spec, (create_attrs){0}, NULL, NULL, result);
}

/* ---- Filled ---- */

static rk_status check_full(const rki_call *call, rki_spec *spec) {
    const rk_dtype dtype = ((const create_attrs *)call->attrs)->spec.dtype;
    RKI_TRY(rki_check_0d(call->op->name, "value", call->inputs[VALUE]));
    if (!call->inputs[LIKE])
        return check_spec(call, spec);
    spec->dtype = dtype == RK_DTYPE_DEFAULT ? spec->dtype : dtype;
    return RK_OK;
}

static rk_status run_full(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)scope;
    return call->inputs[VALUE] ? rki_copy(results[0], call->inputs[VALUE]) : rki_zero_new(results[0]);
}

static const rki_op zeros_op = {.name = "zeros",
                                .attrs_bytes = sizeof(create_attrs),
                                .inputs = {[LIKE] = RKI_OPTIONAL | RKI_SHAPE_ONLY, [VALUE] = RKI_OPTIONAL},
                                .check = check_full,
                                .run = run_full,
                                .role = RKI_COMPUTES};
static const rki_op full_op = {.name = "full",
                               .attrs_bytes = sizeof(create_attrs),
                               .flags = RKI_ANY_DEVICES,
                               .inputs = {[LIKE] = RKI_OPTIONAL | RKI_SHAPE_ONLY, [VALUE] = RKI_DIFFERENTIABLE},
                               .check = check_full,
                               .run = run_full,
                               .gradient = rki_broadcast_gradient,
                               .role = RKI_COMPUTES};

rk_status rk_zeros(const rk_tensor_spec *spec, rk_tensor **result) {
    return create(&zeros_op, spec, (create_attrs){0}, NULL, NULL, result);
}

rk_status rk_full(const rk_tensor_spec *spec, rk_tensor *value, rk_tensor **result) {
    return create(&full_op, spec, (create_attrs){0}, NULL, value, result);
}

rk_status rk_full_like(rk_tensor *like, rk_tensor *value, rk_dtype dtype, rk_tensor **result) {
    RKI_TRY(rki_require(full_op.name, like));
    return create(value ? &full_op : &zeros_op, &(rk_tensor_spec){.dtype = dtype}, (create_attrs){0}, like, value,
                  result);
}

/* ---- Random ---- */

static rk_status check_random(const rki_call *call, rki_spec *spec) {
    const char *name = call->op->name;
    RKI_TRY(check_spec(call, spec));
    RKI_TRY(rki_check_seed(name, call->inputs[SEED]));
    if (!rki_is_float(spec->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: dtype must be a float type, not %s", name, rk_dtype_name(spec->dtype));
    return RK_OK;
}

static rk_status check_randint(const rki_call *call, rki_spec *spec) {
    const int64_t high = ((const create_attrs *)call->attrs)->random.num_integers;
    RKI_TRY(check_spec(call, spec));
    RKI_TRY(rki_check_seed("randint", call->inputs[SEED]));
    if (!rki_is_integer(spec->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "randint: dtype must be an integer type, not %s", rk_dtype_name(spec->dtype));
    if (high < 1)
        return RKI_FAIL(RK_ERROR_VALUE, "randint: high must be at least 1, not %" PRId64, high);
    rki_element largest;
    rki_store_wrapped(&largest, spec->dtype, (uint64_t)high - 1);
    if (rki_load_integer(&largest, spec->dtype) != high - 1)
        return RKI_FAIL(RK_ERROR_VALUE, "randint: high is %" PRId64 ", but %s cannot hold %" PRId64, high,
                        rk_dtype_name(spec->dtype), high - 1);
    return RK_OK;
}

/* The largest value of a float dtype that is at most `limit`. */
static double round_down(double limit, rk_dtype dtype) {
    rki_element element;
    rki_store_double(&element, dtype, limit);
    const double nearest = rki_load_double(&element, dtype);
    if (nearest <= limit)
        return nearest;
    /* Floats of one sign are ordered like their bits. */
    const rk_dtype bits = rki_is_half(dtype) ? RK_UINT16 : RK_UINT32;
    rki_store_wrapped(&element, bits, (uint64_t)(rki_load_integer(&element, bits) + (signbit(nearest) ? 1 : -1)));
    return rki_load_double(&element, dtype);
}

/* Rounding to the dtype must not carry a value out of [lowest, highest), if any value of the dtype lies there. */
static void tighten_limits(rki_random_job *job) {
    const double lowest = -round_down(-job->lowest, job->dtype),
                 highest = round_down(nextafter(job->highest, -INFINITY), job->dtype);
    if (lowest <= highest) {
        job->lowest = lowest;
        job->highest = highest;
    }
}

static rk_status run_random(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    const rk_tensor *seed = rki_on(scope, rki_contiguous(scope, call->inputs[SEED], RK_UINT64), result->backend);
    rki_random_job job = ((const create_attrs *)call->attrs)->random;
    job.dtype = result->dtype;
    job.count = result->size;
    job.out = result->data;
    job.seed = rki_data(seed);
    if (rki_is_float(job.dtype) && !job.is_normal)
        tighten_limits(&job);
    RKI_TRY(scope->status);
    return result->backend->random(&job);
}

rk_status rk_normal(const rk_tensor_spec *spec, double mean, double std, rk_tensor *seed, rk_tensor **result) {
    static const rki_op op = {.name = "normal",
                              .attrs_bytes = sizeof(create_attrs),
                              .inputs = {[VALUE] = RKI_OPTIONAL},
                              .check = check_random,
                              .run = run_random,
                              .role = RKI_COMPUTES};
    if (!isfinite(mean) || !isfinite(std) || std < 0)
        return RKI_FAIL(RK_ERROR_VALUE, "normal: needs a finite mean and std, with std >= 0, not %g and %g", mean, std);
    const rki_random_job job = {
        .is_normal = true, .shift = mean, .scale = std, .lowest = -INFINITY, .highest = INFINITY};
    return create(&op, spec, (create_attrs){.random = job}, seed, NULL, result);
}

rk_status rk_uniform(const rk_tensor_spec *spec, double low, double high, rk_tensor *seed, rk_tensor **result) {
    static const rki_op op = {.name = "uniform",
                              .attrs_bytes = sizeof(create_attrs),
                              .inputs = {[VALUE] = RKI_OPTIONAL},
                              .check = check_random,
                              .run = run_random,
                              .role = RKI_COMPUTES};
    if (!isfinite(high - low) || low > high)
        return RKI_FAIL(RK_ERROR_VALUE, "uniform: needs finite limits with low <= high, not %g and %g", low, high);
    const rki_random_job job = {.shift = low, .scale = high - low, .lowest = low, .highest = high};
    return create(&op, spec, (create_attrs){.random = job}, seed, NULL, result);
}

rk_status rk_randint(const rk_tensor_spec *spec, int64_t high, rk_tensor *seed, rk_tensor **result) {
    static const rki_op op = {.name = "randint",
                              .attrs_bytes = sizeof(create_attrs),
                              .inputs = {[VALUE] = RKI_OPTIONAL},
                              .check = check_randint,
                              .run = run_random,
                              .role = RKI_COMPUTES};
    return create(&op, spec, (create_attrs){.random.num_integers = high}, seed, NULL, result);
}
