/* An update's scalars: which optimizer takes which, and the factors that kernels get from them. */
#include "core/number.h"
#include "ops/index/ids.h"
#include "ops/optim/update.h"

#include <float.h>

#define SGD (1u << RK_SGD)
#define ADAGRAD (1u << RK_ADAGRAD)
#define ADAM (1u << RK_ADAM)
#define FTRL (1u << RK_FTRL)
#define PROXIMAL (1u << RK_PROXIMAL_ADAGRAD)
#define ALL UINT32_MAX

typedef enum range { NOT_NEGATIVE, BELOW_ONE, NOT_POSITIVE, INTEGER } range;

static const struct scalar {
    const char *name;
    uint32_t optimizers;
    range range;
    double fallback;
} scalars[] = {
    [RKI_LR] = {"lr", ALL, NOT_NEGATIVE},
    [RKI_STEP_COUNT] = {"step", ALL, INTEGER},
    [RKI_SEED] = {"seed", ALL, INTEGER},
    [RKI_WEIGHT_DECAY] = {"weight_decay", ALL, NOT_NEGATIVE},
    [RKI_MOMENTUM] = {"momentum", SGD, NOT_NEGATIVE},
    [RKI_DAMPENING] = {"dampening", SGD, NOT_NEGATIVE},
    [RKI_EPS] = {"eps", ADAGRAD | ADAM, NOT_NEGATIVE, 1e-10},
    [RKI_BETA1] = {"beta1", ADAM, BELOW_ONE, 0.9},
    [RKI_BETA2] = {"beta2", ADAM, BELOW_ONE, 0.999},
    [RKI_L1] = {"l1", FTRL | PROXIMAL, NOT_NEGATIVE},
    [RKI_L2] = {"l2", FTRL | PROXIMAL, NOT_NEGATIVE},
    [RKI_LR_POWER] = {"lr_power", FTRL, NOT_POSITIVE, -0.5},
};

static rk_status check_taken(const rki_call *call, const char *option, bool is_given, uint32_t optimizers) {
    if (is_given && !(optimizers >> ((const rki_update_attrs *)call->attrs)->rule & 1))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: has no option %s", call->op->name, option);
    return RK_OK;
}

static rk_status check_counters(const char *name, const rk_tensor *step, const rk_tensor *seed) {
    RKI_TRY(rki_check_seed(name, seed));
    if (!step)
        return seed ? RKI_FAIL(RK_ERROR_VALUE, "%s: a seed needs a step", name) : RK_OK;
    if (step->dtype != RK_INT64)
        return RKI_FAIL(RK_ERROR_TYPE, "%s: step must be int64, not %s", name, rk_dtype_name(step->dtype));
    if (rki_is_gpu(step->backend))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: step must be on the host", name);
    return rki_check_writable(name, "step", step);
}

rk_status rki_check_update_options(const rki_call *call) {
    const rki_update_attrs *attrs = call->attrs;
    const char *name = call->op->name;
    for (int i = 0; i < RKI_NUM_SCALARS; i++) {
        RKI_TRY(check_taken(call, scalars[i].name, call->inputs[i], scalars[i].optimizers));
        RKI_TRY(rki_check_0d(name, scalars[i].name, call->inputs[i]));
    }
    RKI_TRY(check_taken(call, "nesterov", attrs->is_nesterov, SGD | ADAM));
    RKI_TRY(check_taken(call, "rowwise", attrs->is_rowwise, ADAGRAD));
    RKI_TRY(check_taken(call, "keep_accumulator", attrs->keeps_accumulator, PROXIMAL));
    RKI_TRY(rki_check_bounds(name, attrs->bounds));
    return check_counters(name, call->inputs[RKI_STEP_COUNT], call->inputs[RKI_SEED]);
}

static rk_status read_scalar(const rki_call *call, int index, double *value) {
    static const char *const wanted[] = {"finite and not negative", "at least 0 and below 1",
                                         "finite and not positive"};
    const struct scalar *scalar = &scalars[index];
    *value = scalar->fallback;
    if (!call->inputs[index] || scalar->range == INTEGER)
        return RK_OK;
    RKI_TRY(rki_read_number(call->inputs[index], value));
    if (!isfinite(*value) || (scalar->range == NOT_POSITIVE ? *value > 0 : *value < 0) ||
        (scalar->range == BELOW_ONE && *value >= 1))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %s is %g, but must be %s", call->op->name, scalar->name, *value,
                        wanted[scalar->range]);
    /* The kernels would multiply zeros by infinity. */
    if (fabs(*value) > FLT_MAX)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %s is %g, but must fit in float32", call->op->name, scalar->name, *value);
    return RK_OK;
}

/* By repeated squaring, which gives the same bits with any libm. */
static double whole_power(double base, uint64_t exponent) {
    double result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return result;
}

uint64_t rki_mix_key(uint64_t key, uint64_t number) {
    key = (key + number + 1) * 0x9e3779b97f4a7c15u;
    key = (key ^ key >> 32) * 0xd6e8feb86659fd93u;
    return key ^ key >> 32;
}

/* `t` is 0 if steps are not counted. */
static void set_moments(const rki_call *call, const double *values, uint64_t t, rki_update *update) {
    if (update->rule == RK_SGD) {
        update->keeps[0] = values[RKI_MOMENTUM];
        update->gains[0] = t == 1 ? 1 : 1 - values[RKI_DAMPENING];
    } else if (update->rule == RK_ADAM) {
        for (int i = 0; i < 2; i++) {
            update->keeps[i] = values[RKI_BETA1 + i];
            update->gains[i] = 1 - values[RKI_BETA1 + i];
        }
        update->lr = fmin(update->lr / (t ? 1 - whole_power(values[RKI_BETA1], t) : 1), FLT_MAX);
        update->root = t ? sqrt(1 - whole_power(values[RKI_BETA2], t)) : 1;
        update->eps = call->inputs[RKI_EPS] ? update->eps : 1e-8;
    }
}

rk_status rki_read_update_factors(const rki_call *call, rki_update *update) {
    const rki_update_attrs *attrs = call->attrs;
    const rk_tensor *step = call->inputs[RKI_STEP_COUNT], *seed = call->inputs[RKI_SEED];
    double values[RKI_NUM_SCALARS];
    for (int i = 0; i < RKI_NUM_SCALARS; i++)
        RKI_TRY(read_scalar(call, i, &values[i]));
    const int64_t done = step ? rki_load_integer(step->data, RK_INT64) : 0;
    if (done < 0)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: step is negative", call->op->name);
    if (attrs->rule == RK_FTRL && values[RKI_LR] < FLT_MIN)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: lr is %g, but must be positive in float32, because the rule divides by it",
                        call->op->name, values[RKI_LR]);
    rki_element seed_bits = {.u64 = 0};
    if (seed)
        RKI_TRY(rki_download(seed->backend, &seed_bits, seed->data, (size_t)rki_itemsize(seed->dtype)));
    *update = (rki_update){
        attrs->rule,
        attrs->is_rowwise,
        attrs->is_nesterov,
        attrs->keeps_accumulator,
        .rounds_randomly = seed != NULL,
        .key = seed ? rki_mix_key(rki_mix_key(0, (uint64_t)rki_integer_in(seed_bits, seed->dtype)), (uint64_t)done) : 0,
        .lr = values[RKI_LR],
        .eps = values[RKI_EPS],
        .decay = attrs->is_decoupled ? 0 : values[RKI_WEIGHT_DECAY],
        .shrink = attrs->is_decoupled ? fmax(1 - values[RKI_LR] * values[RKI_WEIGHT_DECAY], -FLT_MAX) : 1,
        .l1 = values[RKI_L1],
        .l2 = values[RKI_L2],
        .power = values[RKI_LR_POWER] > -FLT_MIN ? 0 : -values[RKI_LR_POWER]};
    set_moments(call, values, step ? (uint64_t)done + 1 : 0, update);
    return RK_OK;
}
