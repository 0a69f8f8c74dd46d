/* The optimizer update. One op serves all of a step's parameters, so that it can check them all before it writes. */
#include "ops/optim/update.h"

#include "core/number.h"
#include "core/overlap.h"
#include "core/pieces.h"
#include "dispatch/strided.h"

#include <stdlib.h>

#define NUM_WRITTEN (RKI_SECOND_STATE + 1)

static int count_params(const rki_call *call) {
    return (call->num_inputs - RKI_NUM_SCALARS) / RKI_PER_PARAM;
}

static rk_tensor *const *inputs_of(const rki_call *call, int index) {
    return call->inputs + RKI_NUM_SCALARS + (ptrdiff_t)index * RKI_PER_PARAM;
}

/* ---- Checks ---- */

/* Something that goes with a parameter. */
typedef struct companion {
    const char *role;
    rk_dtype dtype;
    bool has_right_dtype;
    const rk_tensor *shaped;
    int ndim; /* how many of the parameter's axes it has */
} companion;

static rk_status check_companion(const char *name, int index, const rk_tensor *param, companion c) {
    if (!c.has_right_dtype)
        return RKI_FAIL(RK_ERROR_TYPE, "%s: parameter %d is %s, but its %s is %s", name, index,
                        rk_dtype_name(param->dtype), c.role, rk_dtype_name(c.dtype));
    RKI_TRY(rki_check_same_device(name, param, c.shaped));
    if (c.shaped->ndim != c.ndim || !rki_same_lengths(c.shaped->shape, param->shape, c.ndim))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: parameter %d has shape %s, but its %s has %s", name, index,
                        RKI_SHAPE_TEXT(param), c.role, RKI_SHAPE_TEXT(c.shaped));
    return RK_OK;
}

static rk_status check_param(const rki_call *call, int index) {
    const char *name = call->op->name;
    const bool is_rowwise = ((const rki_update_attrs *)call->attrs)->is_rowwise;
    rk_tensor *const *own = inputs_of(call, index);
    const rk_tensor *param = own[RKI_PARAM], *values = own[RKI_GRAD_VALUES];
    const rk_dtype type = rki_accumulator(param->dtype);
    if (!rki_is_float(param->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: parameter %d is %s, not a float", name, index, rk_dtype_name(param->dtype));
    RKI_TRY(rki_check_writable(name, "a parameter", param));
    for (int role = RKI_FIRST_STATE; role <= RKI_SECOND_STATE && own[role]; role++) {
        const rk_dtype dtype = own[role]->dtype;
        const bool fits =
            (dtype == type || (dtype == param->dtype && !is_rowwise)) && dtype == own[RKI_FIRST_STATE]->dtype;
        RKI_TRY(
            check_companion(name, index, param,
                            (companion){"state", dtype, fits, own[role], is_rowwise ? param->ndim > 0 : param->ndim}));
        RKI_TRY(rki_check_writable(name, "a parameter's state", own[role]));
    }
    if (!values)
        return RK_OK;
    const bool fits = rki_is_half(param->dtype) ? rki_accumulator(values->dtype) == type : values->dtype == type;
    return check_companion(name, index, param,
                           (companion){"gradient", values->dtype, fits,
                                       own[RKI_GRAD_OUTLINE] ? own[RKI_GRAD_OUTLINE] : values, param->ndim});
}

static rk_status check(const rki_call *call, rki_spec *spec) {
    (void)spec;
    RKI_TRY(rki_check_update_options(call));
    for (int index = 0; index < count_params(call); index++)
        RKI_TRY(check_param(call, index));
    return RK_OK;
}

/* ---- Running ---- */

/* One parameter's update, with nothing left that can fail. */
typedef struct plan {
    rk_tensor *values;               /* the gradient's, or a copy that the step will not overwrite */
    rki_reduce_rows_job sums;        /* for a row tensor */
    rki_update_rows_job rows;        /* unless the sums go straight to the update */
    rk_tensor *written[NUM_WRITTEN]; /* the tensor itself, or a copy that a kernel can write */
    /* If only the gradient's rows are copied, which ones; `written` is then unused. Otherwise `end` is 0. */
    rki_strided_rows staged;
} plan;

/* What the step writes, sorted by address. */
typedef struct targets {
    rki_region *regions;
    int count;
} targets;

static rk_status refuse_overlap(const char *name, const int labels[2]) {
    const int first = labels[0] / NUM_WRITTEN, second = labels[1] / NUM_WRITTEN;
    const bool is_param[] = {labels[0] % NUM_WRITTEN == RKI_PARAM, labels[1] % NUM_WRITTEN == RKI_PARAM};
    if (is_param[0] && is_param[1])
        return RKI_FAIL(RK_ERROR_VALUE,
                        "update: parameters %d and %d share memory, which would be updated twice; list it once", first,
                        second);
    return RKI_FAIL(RK_ERROR_VALUE, "%s: %sparameter %d and %sparameter %d share memory, which would be written twice",
                    name, is_param[0] ? "" : "a state of ", first, is_param[1] ? "" : "a state of ", second);
}

/* Parameters without a gradient count too, so that a step without any checks a list of them. */
static rk_status list_targets(const rki_call *call, targets *written) {
    for (int index = 0; index < count_params(call); index++) {
        for (int role = RKI_PARAM; role < NUM_WRITTEN; role++) {
            const rk_tensor *tensor = inputs_of(call, index)[role];
            if (tensor && tensor->size > 0)
                written->regions[written->count++] = rki_region_of(tensor, index * NUM_WRITTEN + role);
        }
    }
    int labels[2];
    const bool overlaps = rki_sort_and_find_overlap(written->regions, written->count, labels);
    return overlaps ? refuse_overlap(call->op->name, labels) : RK_OK;
}

/* A gradient that shares memory with something that the step writes is read first. */
static rk_tensor *out_of_the_way(rki_scope *scope, const targets *written, rk_tensor *values) {
    int first, end;
    rki_find_candidates(written->regions, written->count, values, &first, &end);
    return first < end ? rki_copy_of(scope, values, values->dtype) : values;
}

static rk_status find_terms(rki_scope *scope, const rki_call *call, rk_tensor *const *own, plan *p) {
    rki_reduce_rows_job *job = &p->sums;
    rk_tensor *indices = own[RKI_GRAD_INDICES];
    rki_with_slab(scope, p->values, 0, 1, &job->terms.source);
    if (!indices)
        return rki_take_groups(scope, own[RKI_GRAD_GROUPS], own[RKI_GRAD_LABELS], own[RKI_GRAD_WEIGHTS], job);
    const rki_id_rule rule = {((const rki_update_attrs *)call->attrs)->bounds, indices->is_padded, RKI_SKIPPED};
    const rki_indexing indexing = {call->op->name, "a gradient's indices", rule};
    rki_id_reader reader;
    RKI_TRY(rki_open_ids(scope, &indexing, indices, 0, own[RKI_PARAM]->shape[0], &reader));
    return rki_group_terms(scope, &reader, NULL, job);
}

/* A row-wise rule needs a whole row's gradient before it changes any of it, so that may go through scratch. */
static rk_status plan_sums(rki_scope *scope, const rki_call *call, rk_tensor *const *own, plan *p) {
    const rki_backend *backend = own[RKI_PARAM]->backend;
    RKI_TRY(find_terms(scope, call, own, p));
    if (p->rows.update.is_rowwise && p->rows.param.width > backend->widest_rowwise_sink) {
        const rki_spec spec = {backend,
                               rki_accumulator(own[RKI_PARAM]->dtype),
                               2,
                               {rki_min(p->sums.terms.segments.count, p->rows.param.rows), p->rows.param.width}};
        void *grads = rki_data(RKI_DO(scope, rki_tensor_new, call->op->name, &spec));
        p->rows =
            (rki_update_rows_job){p->rows.update,      p->rows.param, spec.shape[0], p->sums.terms.segments.live_count,
                                  p->sums.target_rows, grads};
        p->sums.target = rki_matrix(grads, spec.dtype, spec.shape[0], spec.shape[1]);
        p->sums.target_rows = NULL;
    } else {
        p->sums.sink = RKI_SINK_UPDATE;
        p->sums.target = p->rows.param;
        p->sums.update = p->rows.update;
    }
    rki_prepare_reduce(scope, backend, &p->sums);
    return scope->status;
}

static rki_slab *slab_of(rki_update_rows_job *job, int role) {
    return role == RKI_PARAM ? &job->param : &job->update.states[role - RKI_FIRST_STATE];
}

/* Whether some tensor's rows are out of the kernels' reach, and the gradient has too few to copy it whole. */
static bool needs_staging(rk_tensor *const *own) {
    if (!own[RKI_GRAD_OUTLINE])
        return false;
    bool are_slabs = true;
    for (int role = RKI_PARAM; role < NUM_WRITTEN && own[role]; role++)
        are_slabs &= rki_as_slab(own[role], 0, 1, &(rki_slab){0});
    /* A graph's groups have a column for each id. */
    const int64_t count = own[RKI_GRAD_INDICES] ? own[RKI_GRAD_INDICES]->size : own[RKI_GRAD_GROUPS]->shape[1];
    return !are_slabs && !rki_is_worth_copying(&(rki_strided_rows){.table = own[RKI_PARAM], .end = 1, .count = count});
}

/* Copies the gradient's rows of the parameter and its states to scratch, and sums the gradient beside them. */
static rk_status plan_staged(rki_scope *scope, const rki_call *call, rk_tensor *const *own, plan *p) {
    RKI_TRY(find_terms(scope, call, own, p));
    const rki_segments *segments = &p->sums.terms.segments;
    p->staged = (rki_strided_rows){
        .end = 1, .count = segments->count, .rows = p->sums.target_rows, .live_count = segments->live_count};
    for (int role = RKI_PARAM; role < NUM_WRITTEN && own[role]; role++) {
        p->staged.table = own[role];
        rki_stage_strided(scope, &p->staged, slab_of(&p->rows, role));
    }
    const rki_spec spec = {.backend = own[RKI_PARAM]->backend,
                           .dtype = rki_accumulator(own[RKI_PARAM]->dtype),
                           .ndim = 2,
                           .shape = {segments->count, p->rows.param.width}};
    void *grads = rki_data(RKI_DO(scope, rki_tensor_new, call->op->name, &spec));
    p->rows.count = segments->count;
    p->rows.live_count = segments->live_count;
    p->rows.grads = grads;
    p->sums.target = rki_matrix(grads, spec.dtype, spec.shape[0], spec.shape[1]);
    p->sums.target_rows = NULL;
    rki_prepare_reduce(scope, spec.backend, &p->sums);
    return scope->status;
}

/* Stochastic rounding goes by a row's place in its table. So each staged row gets a job of its own, which names that
 * place, in slabs whose rows all lie at the staged one. On a GPU, those past the live count are never written back. */
static rk_status update_each_staged_row(const rki_backend *backend, const plan *p) {
    const int64_t count = rki_is_gpu(backend) ? p->staged.count : *p->staged.live_count;
    for (int64_t i = 0; i < count; i++) {
        rki_update_rows_job job = p->rows;
        job.count = 1;
        job.live_count = NULL;
        job.rows = p->staged.rows + i;
        job.grads = (const float *)job.grads + i * job.param.width;
        for (int role = RKI_PARAM; role < NUM_WRITTEN && slab_of(&job, role)->data; role++) {
            rki_slab *slab = slab_of(&job, role);
            slab->data += i * slab->row_stride;
            slab->row_stride = 0;
        }
        RKI_TRY(backend->update_rows(&job));
    }
    return RK_OK;
}

static rk_status update_staged(rk_tensor *const *own, plan *p) {
    const rki_backend *backend = own[RKI_PARAM]->backend;
    const bool rounds_randomly = p->rows.update.rounds_randomly && rki_is_half(own[RKI_PARAM]->dtype);
    RKI_TRY(rounds_randomly ? update_each_staged_row(backend, p) : backend->update_rows(&p->rows));
    for (int role = RKI_PARAM; role < NUM_WRITTEN && own[role]; role++) {
        p->staged.table = own[role];
        RKI_TRY(rki_write_strided(&p->staged, slab_of(&p->rows, role)->data));
        rki_touch(own[role]);
    }
    return RK_OK;
}

static rk_status make_plan(rki_scope *scope, const rki_call *call, rk_tensor *const *own, plan *p) {
    if (needs_staging(own))
        return plan_staged(scope, call, own, p);
    const int row_axes = own[RKI_PARAM]->ndim > 0 && (own[RKI_GRAD_OUTLINE] || p->rows.update.is_rowwise);
    for (int role = RKI_PARAM; role < NUM_WRITTEN; role++)
        p->written[role] = rki_with_slab(scope, own[role], 0, row_axes, slab_of(&p->rows, role));
    if (own[RKI_GRAD_OUTLINE])
        return plan_sums(scope, call, own, p);
    p->rows.count = p->rows.param.rows;
    p->rows.grads = rki_data(rki_contiguous(scope, p->values, rki_accumulator(own[RKI_PARAM]->dtype)));
    return scope->status;
}

static rk_status carry_out(rk_tensor *const *own, plan *p) {
    const rki_backend *backend = own[RKI_PARAM]->backend;
    RKI_TRY(rki_before_writing_on(backend));
    if (own[RKI_GRAD_OUTLINE])
        RKI_TRY(backend->reduce_rows(&p->sums));
    if (p->staged.end)
        return update_staged(own, p);
    if (p->sums.sink != RKI_SINK_UPDATE)
        RKI_TRY(backend->update_rows(&p->rows));
    for (int role = RKI_PARAM; role < NUM_WRITTEN && own[role]; role++) {
        if (p->written[role] != own[role])
            RKI_TRY(rki_copy(own[role], p->written[role]));
        rki_touch(own[role]);
    }
    return RK_OK;
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *result) {
    (void)result;
    const int count = count_params(call);
    rki_update update;
    RKI_TRY(rki_read_update_factors(call, &update));
    plan *plans = rki_take_piece((size_t)(count + 1) * (sizeof *plans + NUM_WRITTEN * sizeof(rki_region)));
    if (!plans)
        return RKI_OUT_OF_MEMORY();
    targets written = {.regions = (rki_region *)(plans + count)};
    RKI_STEP(scope, list_targets(call, &written));
    for (int index = 0; index < count; index++) {
        plans[index] = (plan){.rows.update = update};
        plans[index].rows.update.key = rki_mix_key(update.key, (uint64_t)index);
        rk_tensor *const *own = inputs_of(call, index);
        if (own[RKI_GRAD_VALUES] && !scope->status) {
            plans[index].values = out_of_the_way(scope, &written, own[RKI_GRAD_VALUES]);
            RKI_STEP(scope, make_plan(scope, call, own, &plans[index]));
        }
    }
    for (int index = 0; index < count; index++)
        if (inputs_of(call, index)[RKI_GRAD_VALUES])
            RKI_STEP(scope, carry_out(inputs_of(call, index), &plans[index]));
    if (call->inputs[RKI_STEP_COUNT])
        RKI_STEP(scope, rki_count_unless_failed(call->inputs[RKI_STEP_COUNT]));
    rki_return_piece(plans);
    return scope->status;
}

static bool takes_padding(const rki_call *call, int input) {
    const int role = (input - RKI_NUM_SCALARS) % RKI_PER_PARAM;
    return role == RKI_GRAD_INDICES ||
           (role == RKI_GRAD_VALUES && call->inputs[input - RKI_GRAD_VALUES + RKI_GRAD_INDICES]);
}

/* ---- The public function ---- */

#define UPDATE_OP(name)                                                                                                \
    {name,                                                                                                             \
     .attrs_bytes = sizeof(rki_update_attrs),                                                                          \
     .flags = RKI_NO_RESULT | RKI_ANY_DEVICES,                                                                         \
     .optional = ~RKI_INPUT(RKI_LR),                                                                                   \
     .check = check,                                                                                                   \
     .run = run,                                                                                                       \
     .takes_padding = takes_padding,                                                                                   \
     .traits.role = RKI_UPDATES}

static const rki_op ops[] = {
    [RK_SGD] = UPDATE_OP("sgd"),
    [RK_ADAGRAD] = UPDATE_OP("adagrad"),
    [RK_ADAM] = UPDATE_OP("adam"),
    [RK_FTRL] = UPDATE_OP("ftrl"),
    [RK_PROXIMAL_ADAGRAD] = UPDATE_OP("proximal_adagrad"),
};

static rk_status check_arrays(rk_optimizer optimizer, rk_tensor *const *params, rk_tensor *const *grads, int count,
                              const rk_update_options *options) {
    const char *name = ops[optimizer].name;
    const bool has_momentum = options->states[0] || options->momentum || options->dampening || options->nesterov;
    const int num_states = optimizer == RK_SGD ? has_momentum : optimizer == RK_ADAM || optimizer == RK_FTRL ? 2 : 1;
    if (count > INT32_MAX / (2 * RKI_PER_PARAM) || (count > 0 && !grads))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: grads is not an array of %d tensors", name, count);
    RKI_TRY(rki_require_all(name, "params", params, count));
    for (int i = 0; i < 2; i++) {
        if (i < num_states)
            RKI_TRY(rki_require_all(name, i ? "states[1]" : "states[0]", options->states[i], count));
        else if (options->states[i])
            return RKI_FAIL(RK_ERROR_VALUE, "%s: has no use for states[%d]", name, i);
    }
    return RK_OK;
}

static void list_param(rk_tensor *param, rk_tensor *grad, const rk_update_options *options, int index,
                       rk_tensor **own) {
    own[RKI_PARAM] = param;
    for (int i = 0; i < 2; i++)
        own[RKI_FIRST_STATE + i] = options->states[i] ? options->states[i][index] : NULL;
    own[RKI_GRAD_VALUES] = grad;
    if (grad && rki_is_rows(grad)) {
        own[RKI_GRAD_INDICES] = grad->parts[RKI_INDICES];
        own[RKI_GRAD_VALUES] = grad->parts[RKI_VALUES];
        own[RKI_GRAD_OUTLINE] = grad->parts[RKI_OUTLINE];
    }
}

rk_status rk_update(rk_optimizer optimizer, rk_tensor *const *params, rk_tensor *const *grads, int count, rk_tensor *lr,
                    const rk_update_options *options) {
    static const rk_update_options defaults;
    const rk_update_options *o = options ? options : &defaults;
    if ((unsigned)optimizer > RK_PROXIMAL_ADAGRAD)
        return RKI_FAIL(RK_ERROR_VALUE, "update: %d is not an optimizer", (int)optimizer);
    RKI_TRY(RKI_CHECK_RESERVED(ops[optimizer].name, o));
    RKI_TRY(check_arrays(optimizer, params, grads, count, o));
    const rki_update_attrs attrs = {optimizer,  o->decoupled_weight_decay, o->nesterov,
                                    o->rowwise, o->keep_accumulator,       o->bounds};
    rk_tensor *const scalars[RKI_NUM_SCALARS] = {lr,     o->step,  o->seed,  o->weight_decay, o->momentum, o->dampening,
                                                 o->eps, o->beta1, o->beta2, o->l1,           o->l2,       o->lr_power};
    const int num_inputs = RKI_NUM_SCALARS + count * RKI_PER_PARAM;
    rk_tensor **inputs = calloc((size_t)num_inputs, sizeof(rk_tensor *));
    if (!inputs)
        return RKI_OUT_OF_MEMORY();
    memcpy(inputs, scalars, sizeof scalars);
    for (int index = 0; index < count; index++)
        list_param(params[index], grads[index], o, index, inputs + RKI_NUM_SCALARS + (ptrdiff_t)index * RKI_PER_PARAM);
    const rk_status status = rki_apply(&(rki_call){&ops[optimizer], &attrs, inputs, num_inputs, NULL}, NULL);
    free(inputs);
    return status;
}
