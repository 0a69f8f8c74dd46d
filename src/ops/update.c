/* The optimizer updates. One op serves all of a step's parameters, so that it can check them all before it writes. */
#include "ops/ids.h"
#include "rowkit/optim.h"

#include <math.h>
#include <stdlib.h>

/* The inputs are the scalars, and then these for each parameter. A dense gradient has VALUES alone. */
enum { LR, EPS, NUM_SCALARS };
enum { PARAM, STATE, INDICES, VALUES, OUTLINE, PER_PARAM };

static int count_params(const rki_call *call) {
    return (call->num_inputs - NUM_SCALARS) / PER_PARAM;
}

static rk_tensor *const *inputs_of(const rki_call *call, int index) {
    return call->inputs + NUM_SCALARS + (ptrdiff_t)index * PER_PARAM;
}

static rk_status check_like_param(const char *name, const char *role, int index, const rk_tensor *param, rk_dtype dtype,
                                  const rk_tensor *shaped) {
    if (dtype != param->dtype)
        return RKI_FAIL(RK_ERROR_TYPE, "%s: parameter %d is %s, but its %s is %s", name, index,
                        rk_dtype_name(param->dtype), role, rk_dtype_name(dtype));
    RKI_TRY(rki_check_same_device(name, param, shaped));
    if (!RKI_SAME_SHAPE(shaped, param))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: parameter %d has shape %s, but its %s has %s", name, index,
                        RKI_SHAPE_TEXT(param), role, RKI_SHAPE_TEXT(shaped));
    return RK_OK;
}

static rk_status check_param(const char *name, int index, rk_tensor *const *own) {
    const rk_tensor *param = own[PARAM], *state = own[STATE];
    if (param->dtype != RK_FLOAT32 && param->dtype != RK_FLOAT64)
        return RKI_FAIL(RK_ERROR_TYPE, "%s: parameter %d is %s, not float32 or float64", name, index,
                        rk_dtype_name(param->dtype));
    RKI_TRY(rki_check_writable(name, "a parameter", param));
    if (state) {
        RKI_TRY(check_like_param(name, "state", index, param, state->dtype, state));
        RKI_TRY(rki_check_writable(name, "a parameter's state", state));
    }
    if (!own[VALUES])
        return RK_OK;
    return check_like_param(name, "gradient", index, param, own[VALUES]->dtype,
                            own[INDICES] ? own[OUTLINE] : own[VALUES]);
}

static rk_status check(const rki_call *call, rki_spec *spec) {
    (void)spec;
    RKI_TRY(rki_check_0d(call->op->name, "lr", call->inputs[LR]));
    RKI_TRY(rki_check_0d(call->op->name, "eps", call->inputs[EPS]));
    for (int index = 0; index < count_params(call); index++)
        RKI_TRY(check_param(call->op->name, index, inputs_of(call, index)));
    return RK_OK;
}

/* One parameter's update, with nothing left that can fail. */
typedef struct plan {
    rki_reduce_rows_job job;
    const void *dense_grad;
    rk_tensor *written[2]; /* for PARAM and STATE: the tensor itself, or a copy that a kernel can write */
} plan;

/* A gradient that shares memory with something that the step writes is read first. */
static rk_tensor *out_of_the_way(rki_scope *scope, const rki_call *call, rk_tensor *values) {
    for (int index = 0; index < count_params(call); index++) {
        rk_tensor *const *other = inputs_of(call, index);
        if (rki_may_overlap(values, other[PARAM]) || (other[STATE] && rki_may_overlap(values, other[STATE])))
            return rki_copy_of(scope, values, values->dtype);
    }
    return values;
}

static rk_status make_plan(rki_scope *scope, const rki_call *call, rk_tensor *const *own, plan *p) {
    rk_tensor *param = own[PARAM], *values = out_of_the_way(scope, call, own[VALUES]);
    const int row_axes = own[INDICES] ? 1 : 0;
    p->written[PARAM] = rki_with_slab(scope, param, 0, row_axes, &p->job.target);
    p->written[STATE] = rki_with_slab(scope, own[STATE], 0, row_axes, &p->job.update.state);
    if (!own[INDICES]) {
        p->dense_grad = rki_data(rki_contiguous(scope, values, param->dtype));
        return scope->status;
    }
    const rki_indexing indexing = {
        call->op->name, "a gradient's indices", {.has_padding = own[INDICES]->is_padded, RKI_SKIPPED}};
    rki_id_reader reader;
    rki_groups groups;
    RKI_TRY(rki_open_ids(scope, &indexing, own[INDICES], 0, param->shape[0], &reader));
    RKI_TRY(rki_group(scope, &reader, &groups));
    rki_with_slab(scope, values, 0, 1, &p->job.terms.source);
    p->job.terms.lists = rki_group_lists(&groups, reader.ids.count);
    p->job.terms.rows = groups.positions;
    p->job.sink = RKI_SINK_UPDATE;
    p->job.target_rows = groups.rows;
    rki_prepare_reduce(scope, param->backend, &p->job);
    return scope->status;
}

static rk_status carry_out(rk_tensor *const *own, const plan *p) {
    const rki_backend *backend = own[PARAM]->backend;
    RKI_TRY(rki_before_writing_on(backend));
    RKI_TRY(own[INDICES] ? backend->reduce_rows(&p->job)
                         : backend->update_dense(&p->job.update, &p->job.target, p->dense_grad));
    for (int role = PARAM; role <= STATE && own[role]; role++) {
        if (p->written[role] != own[role])
            RKI_TRY(rki_copy(own[role], p->written[role]));
        rki_touch(own[role]);
    }
    return RK_OK;
}

static rk_status read_rate(const char *name, const char *role, const rk_tensor *tensor, double *value) {
    if (tensor)
        RKI_TRY(rki_read_number(tensor, value));
    if (!isfinite(*value) || *value < 0)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %s is %g, but must be finite and not negative", name, role, *value);
    return RK_OK;
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *result) {
    (void)result;
    const int count = count_params(call);
    rki_update update = {.rule = *(const rki_update_rule *)call->attrs, .eps = 1e-10};
    RKI_TRY(read_rate(call->op->name, "lr", call->inputs[LR], &update.lr));
    RKI_TRY(read_rate(call->op->name, "eps", call->inputs[EPS], &update.eps));
    plan *plans = malloc((size_t)(count + 1) * sizeof *plans);
    if (!plans)
        return RKI_OUT_OF_MEMORY();
    for (int index = 0; index < count; index++) {
        plans[index] = (plan){.job.update = update};
        if (inputs_of(call, index)[VALUES])
            RKI_STEP(scope, make_plan(scope, call, inputs_of(call, index), &plans[index]));
    }
    for (int index = 0; index < count; index++)
        if (inputs_of(call, index)[VALUES])
            RKI_STEP(scope, carry_out(inputs_of(call, index), &plans[index]));
    free(plans);
    return scope->status;
}

static bool takes_padding(const rki_call *call, int input) {
    const int role = (input - NUM_SCALARS) % PER_PARAM;
    return role == INDICES || (role == VALUES && call->inputs[input - VALUES + INDICES]);
}

typedef struct step {
    const rki_op *op;
    rki_update_rule rule;
    rk_tensor *const *params, *const *states, *const *grads;
    int count;
    rk_tensor *lr, *eps;
} step;

static rk_status list_inputs(const step *s, rk_tensor **inputs) {
    inputs[LR] = s->lr;
    inputs[EPS] = s->eps;
    for (int index = 0; index < s->count; index++) {
        rk_tensor **own = inputs + NUM_SCALARS + (ptrdiff_t)index * PER_PARAM, *grad = s->grads[index];
        RKI_TRY(rki_require(s->op->name, own[PARAM] = s->params[index]));
        if (s->states)
            RKI_TRY(rki_require(s->op->name, own[STATE] = s->states[index]));
        own[VALUES] = grad;
        if (grad && rki_is_rows(grad)) {
            own[INDICES] = grad->parts[RKI_INDICES];
            own[VALUES] = grad->parts[RKI_VALUES];
            own[OUTLINE] = grad->parts[RKI_OUTLINE];
        }
    }
    return RK_OK;
}

static rk_status apply_step(const step *s) {
    if (s->count < 0 || s->count > INT32_MAX / (2 * PER_PARAM))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %d is not a number of parameters", s->op->name, s->count);
    if (s->count > 0 && (!s->params || !s->grads || (s->rule != RKI_SGD && !s->states)))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: an array of tensors is NULL", s->op->name);
    const int num_inputs = NUM_SCALARS + s->count * PER_PARAM;
    rk_tensor **inputs = calloc((size_t)num_inputs, sizeof(rk_tensor *));
    if (!inputs)
        return RKI_OUT_OF_MEMORY();
    rk_status status = list_inputs(s, inputs);
    if (status == RK_OK)
        status = rki_apply(&(rki_call){s->op, &s->rule, inputs, num_inputs, NULL}, NULL);
    free(inputs);
    return status;
}

rk_status rk_sgd_update(rk_tensor *const *params, rk_tensor *const *grads, int count, rk_tensor *lr,
                        const rk_sgd_options *options) {
    static const rki_op op = {
        "sgd", sizeof(rki_update_rule),       RKI_NO_RESULT | RKI_ANY_DEVICES, ~RKI_INPUT(LR), .check = check,
        run,   .takes_padding = takes_padding};
    if (options)
        RKI_TRY(RKI_CHECK_RESERVED(op.name, options));
    return apply_step(&(step){&op, RKI_SGD, params, NULL, grads, count, lr, NULL});
}

rk_status rk_adagrad_update(rk_tensor *const *params, rk_tensor *const *accumulators, rk_tensor *const *grads,
                            int count, rk_tensor *lr, const rk_adagrad_options *options) {
    static const rki_op op = {
        "adagrad", sizeof(rki_update_rule),       RKI_NO_RESULT | RKI_ANY_DEVICES, ~RKI_INPUT(LR), .check = check,
        run,       .takes_padding = takes_padding};
    if (options)
        RKI_TRY(RKI_CHECK_RESERVED(op.name, options));
    return apply_step(&(step){&op, RKI_ADAGRAD, params, accumulators, grads, count, lr, options ? options->eps : NULL});
}
