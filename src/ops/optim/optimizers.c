/* The optimizer rules, and rk_update. A new rule needs a descriptor here and a formula in core/update_math.h. */
#include "dispatch/apply.h"
#include "ops/index/live_count.h"
#include "ops/optim/update.h"
#include "ops/optim/update_groups.h"
#include "rowkit/embed.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool has_no_momentum(const rk_update_options *options) {
    return !options->states[0] && !options->momentum && !options->dampening && !options->nesterov;
}

static void set_sgd_factors(const double *scalars, uint64_t step, rki_update *update) {
    update->keeps[0] = scalars[RKI_MOMENTUM];
    update->gains[0] = step == 1 ? 1 : 1 - scalars[RKI_DAMPENING];
}

/* 1 - beta^step, or 1 if steps are not counted. Repeated squaring gives the same bits with any libm. */
static double bias_correction(double beta, uint64_t step) {
    double power = step > 0 ? 1 : 0;
    for (; step; step >>= 1, beta *= beta)
        power *= step & 1 ? beta : 1;
    return 1 - power;
}

static void set_adam_factors(const double *scalars, uint64_t step, rki_update *update) {
    for (int i = 0; i < 2; i++) {
        update->keeps[i] = scalars[RKI_BETA1 + i];
        update->gains[i] = 1 - scalars[RKI_BETA1 + i];
    }
    update->lr = fmin(update->lr / bias_correction(scalars[RKI_BETA1], step), FLT_MAX);
    update->root = sqrt(bias_correction(scalars[RKI_BETA2], step));
}

static void set_ftrl_factors(const double *scalars, uint64_t step, rki_update *update) {
    (void)step;
    update->power = scalars[RKI_LR_POWER] > -FLT_MIN ? 0 : -scalars[RKI_LR_POWER];
}

#define RATE_AND_DECAY(lr_range) [RKI_LR] = {lr_range}, [RKI_WEIGHT_DECAY] = {RKI_NOT_NEGATIVE}
#define PENALTIES [RKI_L1] = {RKI_NOT_NEGATIVE}, [RKI_L2] = {RKI_NOT_NEGATIVE}
#define ADAM_SCALARS                                                                                                   \
    RATE_AND_DECAY(RKI_NOT_NEGATIVE), [RKI_EPS] = {RKI_NOT_NEGATIVE, 1e-8}, [RKI_BETA1] = {RKI_BELOW_ONE, 0.9},        \
                                      [RKI_BETA2] = {RKI_BELOW_ONE, 0.999}

static const rki_rule rules[] = {
    [RK_SGD] = {.op = RKI_UPDATE_OP("sgd"),
                .scalars = {RATE_AND_DECAY(RKI_NOT_NEGATIVE), [RKI_MOMENTUM] = {RKI_NOT_NEGATIVE},
                            [RKI_DAMPENING] = {RKI_NOT_NEGATIVE}},
                .options.nesterov = true,
                .num_states = 1,
                .is_stateless = has_no_momentum,
                .set_factors = set_sgd_factors},
    [RK_ADAGRAD] = {.op = RKI_UPDATE_OP("adagrad"),
                    .scalars = {RATE_AND_DECAY(RKI_NOT_NEGATIVE), [RKI_EPS] = {RKI_NOT_NEGATIVE, 1e-10}},
                    .options.rowwise = true,
                    .num_states = 1},
    [RK_ADAM] = {.op = RKI_UPDATE_OP("adam"),
                 .scalars = {ADAM_SCALARS},
                 .options.nesterov = true,
                 .num_states = 2,
                 .set_factors = set_adam_factors},
    [RK_FTRL] = {.op = RKI_UPDATE_OP("ftrl"),
                 .scalars = {RATE_AND_DECAY(RKI_DIVISOR), PENALTIES, [RKI_LR_POWER] = {RKI_NOT_POSITIVE, -0.5}},
                 .num_states = 2,
                 .set_factors = set_ftrl_factors},
    [RK_PROXIMAL_ADAGRAD] = {.op = RKI_UPDATE_OP("proximal_adagrad"),
                             .scalars = {RATE_AND_DECAY(RKI_NOT_NEGATIVE), PENALTIES},
                             .options.keep_accumulator = true,
                             .num_states = 1},
    [RK_AMSGRAD] = {.op = RKI_UPDATE_OP("amsgrad"),
                    .scalars = {ADAM_SCALARS},
                    .options.nesterov = true,
                    .num_states = 3,
                    .set_factors = set_adam_factors},
};

const char *rk_optimizer_name(rk_optimizer optimizer) {
    return (unsigned)optimizer < RKI_COUNT(rules) ? rules[optimizer].op.name : NULL;
}

/* The caller's array of each parameter's state number `state`, or NULL if there is none. */
static rk_tensor *const *state_array(const rk_update_options *options, int state) {
    if (state < RKI_COUNT(options->states))
        return options->states[state];
    rk_tensor *const *const *more = options->more_states;
    for (int skipped = RKI_COUNT(options->states); more && *more && skipped < state; skipped++)
        more++;
    return more ? *more : NULL;
}

static int count_states(const rki_rule *rule, const rk_update_options *options) {
    return rule->is_stateless && rule->is_stateless(options) ? 0 : rule->num_states;
}

static rk_status check_states(const char *name, const rk_update_options *options, int num_states, int count) {
    static const char *const fields[] = {"states[0]", "states[1]", "more_states[0]", "more_states[1]"};
    _Static_assert(RKI_COUNT(fields) == RKI_MAX_STATES + 1, "each state needs a name, and so does one too many");
    for (int state = 0; state < RKI_COUNT(fields); state++) {
        if (state < num_states)
            RKI_TRY(rki_require_all(name, fields[state], state_array(options, state), count));
        else if (state_array(options, state))
            return RKI_FAIL(RK_ERROR_VALUE, "%s: has no use for %s", name, fields[state]);
    }
    return RK_OK;
}

static void list_gradient(rk_tensor *grad, rk_tensor **own) {
    own[RKI_GRAD_VALUES] = grad;
    if (grad && rki_is_rows(grad)) {
        own[RKI_GRAD_INDICES] = grad->parts[RKI_INDICES];
        own[RKI_GRAD_VALUES] = grad->parts[RKI_VALUES];
        own[RKI_GRAD_META] = grad->parts[RKI_META];
        own[RKI_GRAD_LIVE_COUNT] = grad->parts[RKI_LIVE_COUNT];
    }
}

static rk_status check_group(const rk_update_group *group, const rk_update_options *options, rki_update_attrs *attrs) {
    const char *name = rk_optimizer_name(group->optimizer);
    if (!name)
        return RKI_FAIL(RK_ERROR_VALUE, "update: %d is not an optimizer", (int)group->optimizer);
    const rki_rule *rule = &rules[group->optimizer];
    RKI_TRY(RKI_CHECK_RESERVED(name, options));
    if (group->count > INT32_MAX / (2 * RKI_PER_FUSED_PARAM) || (group->count > 0 && !group->grads))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: grads is not an array of %d tensors", name, group->count);
    RKI_TRY(rki_require_all(name, "params", group->params, group->count));
    *attrs = (rki_update_attrs){.rule = rule,
                                .formula = group->optimizer,
                                .options = {.nesterov = options->nesterov,
                                            .rowwise = options->rowwise,
                                            .keep_accumulator = options->keep_accumulator},
                                .is_decoupled = options->decoupled_weight_decay,
                                .bounds = options->bounds,
                                .inputs_per_param = RKI_PER_PARAM};
    return check_states(name, options, count_states(rule, options), group->count);
}

/* Fills in a call and its attributes. The caller frees the call's inputs. */
static rk_status describe_call(const rk_update_group *group, rki_update_attrs *attrs, rki_call *call) {
    static const rk_update_options defaults;
    const rk_update_options *o = group->options ? group->options : &defaults;
    RKI_TRY(check_group(group, o, attrs));
    rk_tensor *const scalars[RKI_NUM_SCALARS] = {group->lr,    o->step,     o->seed,     o->weight_decay, o->momentum,
                                                 o->dampening, o->eps,      o->beta1,    o->beta2,        o->l1,
                                                 o->l2,        o->lr_power, o->row_start};
    const int num_inputs = rki_first_input_of_param(attrs, group->count), num_states = count_states(attrs->rule, o);
    rk_tensor **inputs = calloc((size_t)num_inputs, sizeof(rk_tensor *));
    if (!inputs)
        return RKI_OUT_OF_MEMORY();
    memcpy(inputs, scalars, sizeof scalars);
    for (int index = 0; index < group->count; index++) {
        rk_tensor **own = inputs + rki_first_input_of_param(attrs, index);
        own[RKI_PARAM] = group->params[index];
        for (int state = 0; state < num_states; state++)
            own[RKI_FIRST_STATE + state] = state_array(o, state)[index];
        list_gradient(rki_untrimmed(group->grads[index]), own);
        if (o->coalesced || (o->are_coalesced && o->are_coalesced[index]))
            own[RKI_GRAD_PROMISE] = group->lr;
    }
    *call = (rki_call){.op = &attrs->rule->op, .attrs = attrs, .inputs = inputs, .num_inputs = num_inputs};
    return RK_OK;
}

rk_status rk_update(rk_optimizer optimizer, rk_tensor *const *params, rk_tensor *const *grads, int count, rk_tensor *lr,
                    const rk_update_options *options) {
    rki_update_attrs attrs;
    rki_call call;
    RKI_TRY(describe_call(&(rk_update_group){optimizer, params, grads, count, lr, options}, &attrs, &call));
    const rk_status status = rki_apply(&call, NULL);
    free((void *)call.inputs);
    return status;
}

/* `consent` may be NULL. */
static rk_status update_groups(const rk_update_group *groups, int count, const rki_consent *consent) {
    if (count < 0 || (count > 0 && !groups))
        return RKI_FAIL(RK_ERROR_VALUE, "update: groups is not an array of %d groups", count);
    rki_call *calls = calloc((size_t)count + 1, sizeof *calls + sizeof(rki_update_attrs));
    if (!calls)
        return RKI_OUT_OF_MEMORY();
    rki_update_attrs *attrs = (rki_update_attrs *)(calls + count);
    rk_status status = RK_OK;
    for (int at = 0; at < count && status == RK_OK; at++) {
        status = describe_call(&groups[at], &attrs[at], &calls[at]);
        attrs[at].num_groups = count > 1 ? count : 0;
    }
    if (status == RK_OK)
        status = consent ? rki_apply_updates_unobserved(calls, count, consent) : rki_apply_updates(calls, count);
    for (int at = 0; at < count; at++)
        free((void *)calls[at].inputs);
    free(calls);
    return status;
}

rk_status rk_update_groups(const rk_update_group *groups, int count) {
    if (count == 1 && groups)
        return rk_update(groups->optimizer, groups->params, groups->grads, groups->count, groups->lr, groups->options);
    return update_groups(groups, count, NULL);
}

rk_status rk_update_groups_if(const rk_update_group *groups, int count, bool (*agrees)(void *context), void *context) {
    if (!agrees)
        return RKI_FAIL(RK_ERROR_VALUE, "update: agrees is NULL");
    if (rk_is_recording())
        return RKI_FAIL(RK_ERROR_STATE,
                        "update: a tape or a graph cannot record a step that calls back before it writes");
    return update_groups(groups, count, &(rki_consent){.agrees = agrees, .context = context});
}
