#include "ops/optim/rule.h"

#include "core/number.h"
#include "ops/index/ids.h"

#include <float.h>

static const char *const scalar_names[RKI_NUM_SCALARS] = {
    "lr",    "step",  "seed", "weight_decay", "momentum", "dampening", "eps",
    "beta1", "beta2", "l1",   "l2",           "lr_power", "row_start"};

static rk_status check_taken(const char *name, const char *option, bool is_given, bool is_taken) {
    return is_given && !is_taken ? RKI_FAIL(RK_ERROR_VALUE, "%s: has no option %s", name, option) : RK_OK;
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
    const char *name = rki_rule_name(call);
    for (int i = 0; i < RKI_NUM_SCALARS; i++) {
        if (!call->inputs[i])
            continue;
        const bool is_taken = i == RKI_STEP_COUNT || i == RKI_SEED || i == RKI_ROW_START ||
                              attrs->rule->scalars[i].range != RKI_NOT_TAKEN;
        RKI_TRY(check_taken(name, scalar_names[i], true, is_taken));
        RKI_TRY(rki_check_0d(name, scalar_names[i], call->inputs[i]));
    }
    const rki_rule_options given = attrs->options, taken = attrs->rule->options;
    RKI_TRY(check_taken(name, "nesterov", given.nesterov, taken.nesterov));
    RKI_TRY(check_taken(name, "rowwise", given.rowwise, taken.rowwise));
    RKI_TRY(check_taken(name, "keep_accumulator", given.keep_accumulator, taken.keep_accumulator));
    RKI_TRY(rki_check_bounds(name, attrs->bounds));
    return check_counters(name, call->inputs[RKI_STEP_COUNT], call->inputs[RKI_SEED]);
}

/* What a value would have to be to lie in the range, or NULL if it does. */
static const char *unmet_requirement(rki_range range, double value) {
    if (range == RKI_BELOW_ONE)
        return value >= 0 && value < 1 ? NULL : "be at least 0 and below 1";
    if (!isfinite(value) || (range == RKI_NOT_POSITIVE ? value > 0 : value < 0))
        return range == RKI_NOT_POSITIVE ? "be finite and not positive" : "be finite and not negative";
    if (range == RKI_DIVISOR && value < FLT_MIN)
        return "be positive in float32, because the rule divides by it";
    /* With a larger one, the kernels would multiply zeros by infinity. */
    return fabs(value) > FLT_MAX ? "fit in float32" : NULL;
}

static rk_status read_scalar(const rki_call *call, int index, double *value) {
    const rki_rule *rule = ((const rki_update_attrs *)call->attrs)->rule;
    *value = rule->scalars[index].by_default;
    if (!call->inputs[index] || rule->scalars[index].range == RKI_NOT_TAKEN)
        return RK_OK;
    RKI_TRY(rki_read_number(call->inputs[index], value));
    const char *unmet = unmet_requirement(rule->scalars[index].range, *value);
    if (unmet)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %s is %g, but must %s", rki_rule_name(call), scalar_names[index], *value,
                        unmet);
    return RK_OK;
}

uint64_t rki_mix_key(uint64_t key, uint64_t number) {
    key = (key + number + 1) * 0x9e3779b97f4a7c15u;
    key = (key ^ key >> 32) * 0xd6e8feb86659fd93u;
    return key ^ key >> 32;
}

static rk_status check_row_start(const rki_call *call) {
    double start;
    RKI_TRY(rki_read_number(call->inputs[RKI_ROW_START], &start));
    if (!isfinite(start))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: row_start is %g, but must be finite", rki_rule_name(call), start);
    return RK_OK;
}

rk_status rki_read_update_factors(const rki_call *call, rki_update *update) {
    const rki_update_attrs *attrs = call->attrs;
    const rk_tensor *step = call->inputs[RKI_STEP_COUNT], *seed = call->inputs[RKI_SEED];
    double values[RKI_NUM_SCALARS];
    for (int i = 0; i < RKI_NUM_SCALARS; i++)
        RKI_TRY(read_scalar(call, i, &values[i]));
    if (call->inputs[RKI_ROW_START])
        RKI_TRY(check_row_start(call));
    const int64_t done = step ? rki_load_integer(step->data, RK_INT64) : 0;
    if (done < 0)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: step is negative", rki_rule_name(call));
    rki_element seed_bits = {.u64 = 0};
    if (seed)
        RKI_TRY(rki_download(seed->backend, &seed_bits, seed->data, (size_t)rki_itemsize(seed->dtype)));
    *update = (rki_update){
        .rule = attrs->formula,
        .is_rowwise = attrs->options.rowwise,
        .is_nesterov = attrs->options.nesterov,
        .keeps_accumulator = attrs->options.keep_accumulator,
        .rounds_randomly = seed != NULL,
        .key = seed ? rki_mix_key(rki_mix_key(0, (uint64_t)rki_integer_in(seed_bits, seed->dtype)), (uint64_t)done) : 0,
        .lr = values[RKI_LR],
        .eps = values[RKI_EPS],
        .decay = attrs->is_decoupled ? 0 : values[RKI_WEIGHT_DECAY],
        .shrink = attrs->is_decoupled ? fmax(1 - values[RKI_LR] * values[RKI_WEIGHT_DECAY], -FLT_MAX) : 1,
        .l1 = values[RKI_L1],
        .l2 = values[RKI_L2]};
    if (attrs->rule->set_factors)
        attrs->rule->set_factors(values, step ? (uint64_t)done + 1 : 0, update);
    return RK_OK;
}
