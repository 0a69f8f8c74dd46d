#include "ops/optim/update.h"

#include "core/number.h"
#include "core/overlap.h"
#include "core/pieces.h"
#include "dispatch/bundle.h"
#include "dispatch/strided.h"
#include "dispatch/tasks.h"
#include "ops/index/groups.h"
#include "ops/index/ids.h"
#include "ops/index/picked_rows.h"
#include "ops/keyed/writing.h"
#include "ops/optim/held_updates.h"
#include "ops/optim/keyed_params.h"

/* The number of a parameter's inputs that are written: the parameter itself and its states, which come first. */
#define NUM_WRITTEN (RKI_FIRST_STATE + RKI_MAX_STATES)

#define NO_PARAM INT32_MAX

static int count_params(const rki_call *call) {
    return rki_count_params(call->attrs, call->num_inputs);
}

static rk_tensor *const *inputs_of(const rki_call *call, int index) {
    return call->inputs + rki_first_input_of_param(call->attrs, index);
}

unsigned rki_update_input_flags(const void *attrs, int input) {
    if (input < RKI_NUM_SCALARS)
        return input == RKI_LR ? 0 : RKI_OPTIONAL | (input == RKI_STEP_COUNT ? RKI_WRITTEN : 0);
    const int role = (input - RKI_NUM_SCALARS) % ((const rki_update_attrs *)attrs)->inputs_per_param;
    return RKI_OPTIONAL | (role < NUM_WRITTEN ? RKI_WRITTEN | RKI_KEYED : role == RKI_GRAD_META ? RKI_KEYED : 0);
}

/* ---- Checks ---- */

/* Checks that a state or a gradient is on its parameter's device, and has the first `ndim` of its axes. */
static rk_status check_layout(const char *name, int index, const rk_tensor *param, const char *role,
                              const rk_tensor *tensor, int ndim) {
    RKI_TRY(rki_check_same_device(name, param, tensor));
    if (tensor->ndim != ndim || !rki_same_lengths(tensor->shape, param->shape, ndim))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: parameter %d has shape %s, but its %s has %s", name, index,
                        RKI_SHAPE_TEXT(param), role, RKI_SHAPE_TEXT(tensor));
    return RK_OK;
}

static rk_status refuse_dtype(const char *name, int index, const rk_tensor *param, const char *role, rk_dtype dtype) {
    return RKI_FAIL(RK_ERROR_TYPE, "%s: parameter %d is %s, but its %s is %s", name, index, rk_dtype_name(param->dtype),
                    role, rk_dtype_name(dtype));
}

static rk_status check_param(const rki_call *call, int index) {
    const char *name = rki_rule_name(call);
    const bool is_rowwise = ((const rki_update_attrs *)call->attrs)->options.rowwise;
    rk_tensor *const *own = inputs_of(call, index);
    const rk_tensor *param = own[RKI_PARAM], *values = own[RKI_GRAD_VALUES];
    const rk_dtype type = rki_accumulator(param->dtype);
    if (!rki_is_float(param->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: parameter %d is %s, not a float", name, index, rk_dtype_name(param->dtype));
    if (rki_is_keyed(param))
        RKI_TRY(rki_check_keyed_param(name, index, own, NUM_WRITTEN));
    RKI_TRY(rki_check_writable(name, "a parameter", param));
    for (int role = RKI_FIRST_STATE; role < NUM_WRITTEN && own[role]; role++) {
        const rk_dtype dtype = own[role]->dtype;
        const bool is_allowed = dtype == type || (dtype == param->dtype && !is_rowwise);
        if (!is_allowed || dtype != own[RKI_FIRST_STATE]->dtype)
            return refuse_dtype(name, index, param, "state", dtype);
        RKI_TRY(check_layout(name, index, param, "state", own[role], is_rowwise && param->ndim > 0 ? 1 : param->ndim));
        RKI_TRY(rki_check_writable(name, "a parameter's state", own[role]));
    }
    if (!values)
        return RK_OK;
    /* In a replay, 16-bit rows may stand for a float32 gradient. */
    const bool may_be_half = rki_is_half(param->dtype) || call->op == &rki_backward_and_update_op;
    if (type != (may_be_half ? rki_accumulator(values->dtype) : values->dtype))
        return refuse_dtype(name, index, param, "gradient", values->dtype);
    return check_layout(name, index, param, "gradient", own[RKI_GRAD_META] ? own[RKI_GRAD_META] : values, param->ndim);
}

rk_status rki_check_update(const rki_call *call, rki_spec *specs) {
    (void)specs;
    RKI_TRY(rki_check_update_options(call));
    for (int index = 0; index < count_params(call); index++)
        RKI_TRY(check_param(call, index));
    return RK_OK;
}

/* ---- Running ---- */

/* One parameter's update, with everything checked and allocated, so that carrying it out cannot fail. */
typedef struct plan {
    const rki_call *call;            /* the update that the parameter is in */
    rk_tensor *const *own;           /* the parameter's inputs of that call */
    rki_scope scope;                 /* holds what the plan refers to */
    rk_tensor *values;               /* the gradient's values, or a copy that the step will not overwrite */
    rki_reduce_rows_job sums;        /* sums the duplicate rows of a row tensor */
    rki_update_rows_job rows;        /* not run if `sums` applies the update itself */
    rk_tensor *written[NUM_WRITTEN]; /* each tensor itself, or a copy that a kernel can write */
    /* The gradient's rows, if kernels work on copies of just those instead of on `written`. Otherwise `end` is 0. */
    rki_strided_rows staged;
    rki_keyed_step keyed; /* zero unless the parameter is a keyed table with a gradient */
    bool is_overwritten;  /* the step writes to the gradient's memory before it has read it all */
    bool sums_first;      /* the terms are rows of a table that the step writes, so they are summed before any write */
    bool has_written_weights; /* the step may write to the memory of the terms' weights */
} plan;

/* The memory that the step writes, sorted by address. */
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

/* Parameters without a gradient are listed too, so that a step without gradients can check a model for overlaps. */
static rk_status list_targets(const plan *plans, int count, targets *written) {
    for (int index = 0; index < count; index++) {
        for (int role = RKI_PARAM; role < NUM_WRITTEN; role++) {
            const rk_tensor *tensor = plans[index].own[role];
            if (tensor && tensor->size > 0)
                written->regions[written->count++] = rki_region_of(tensor, index * NUM_WRITTEN + role);
        }
    }
    int labels[2];
    const bool overlaps = rki_sort_and_find_overlap(written->regions, written->count, labels);
    return overlaps ? refuse_overlap(rki_rule_name(plans->call), labels) : RK_OK;
}

/* The first parameter whose update may write to a gradient's memory, or NO_PARAM. */
static int first_to_overwrite(const targets *written, const rk_tensor *values) {
    int at, end, first = NO_PARAM;
    if (values->storage->members) {
        for (rk_tensor *const *member = values->storage->members; *member; member++)
            first = (int)rki_min(first, first_to_overwrite(written, *member));
        return first;
    }
    for (rki_find_candidates(written->regions, written->count, values, &at, &end); at < end; at++)
        first = (int)rki_min(first, written->regions[at].label / NUM_WRITTEN);
    return first;
}

/* One of the inputs that only "backward and update" has, or NULL. */
static rk_tensor *fused_input(const rki_call *call, rk_tensor *const *own, int role) {
    return role < ((const rki_update_attrs *)call->attrs)->inputs_per_param ? own[role] : NULL;
}

/* Whether indices name distinct rows, and none is skipped. On the host, that is known if they ascend. */
static bool are_coalesced(rk_tensor *const *own, const rki_ids *indices, const rki_backend *backend) {
    const int64_t *rows = indices->data, count = indices->count;
    if (rki_is_gpu(backend))
        return own[RKI_GRAD_PROMISE] && count > 0 && count <= indices->limit &&
               indices->rule.bounds != RK_BOUNDS_SKIP && !indices->rule.has_padding_id;
    if (indices->dtype != RK_INT64 || count == 0 || rows[0] < 0 || rows[count - 1] >= indices->limit)
        return false;
    int64_t at = 1;
    while (at < count && rows[at - 1] < rows[at])
        at++;
    return at == count;
}

static rk_status take_groups(rki_scope *scope, const rk_tensor *packed, rk_tensor *labels, rk_tensor *weights,
                             plan *p) {
    return (p->has_written_weights ? rki_take_groups : rki_take_groups_in_place)(scope, packed, labels, weights,
                                                                                 &p->sums);
}

static rk_status find_terms(rki_scope *scope, const rki_call *call, rk_tensor *const *own, plan *p) {
    rki_reduce_rows_job *job = &p->sums;
    rk_tensor *indices = own[RKI_GRAD_INDICES];
    /* The dout of a lookup has all the axes of its ids before those of a row. */
    const int leading = p->values->ndim - own[RKI_PARAM]->ndim + 1;
    rki_scaled_rows terms = {.source = p->values, .labels = fused_input(call, own, RKI_GRAD_LABELS)};
    /* That of a lookup whose rows were summed is a broadcast, whose repeats are labelled and not copied. */
    const bool may_repeat = !terms.labels && leading > 1 && !rki_is_contiguous(p->values);
    if (may_repeat)
        rki_scale_rows(scope, (rki_factor){.source = p->values}, NULL,
                       &(rki_product_spec){.spec = rki_spec_of(p->values), .leading = leading}, false, &terms);
    rki_give_source(scope, terms.source, may_repeat ? 1 : leading, &job->terms);
    rk_tensor *labels = terms.labels, *weights = fused_input(call, own, RKI_GRAD_WEIGHTS);
    if (!indices)
        return take_groups(scope, own[RKI_GRAD_GROUPS], labels, weights, p);
    const rki_id_rule rule = {.bounds = ((const rki_update_attrs *)call->attrs)->bounds,
                              .has_padding_id = own[RKI_GRAD_LIVE_COUNT] != NULL,
                              .padding_id = RKI_SKIPPED};
    const rki_indexing indexing = {rki_rule_name(call), "a gradient's indices", rule};
    rki_id_reader reader;
    RKI_TRY(rki_open_ids(scope, &indexing, indices, 0, own[RKI_PARAM]->shape[0], &reader));
    if (labels || weights || rki_is_keyed(own[RKI_PARAM]) || !are_coalesced(own, &reader.ids, indices->backend))
        return take_groups(scope, rki_find_groups(scope, &reader, NULL), labels, weights, p);
    /* Another thread may be changing the indices, so the kernel gets a copy that was checked without any skips. */
    if (!rki_is_gpu(indices->backend))
        reader.ids.rule = (rki_id_rule){0};
    job->target_rows = rki_data(rki_resolved(scope, &reader));
    job->terms.segments = (rki_segments){.count = indices->size, .num_terms = indices->size};
    return scope->status;
}

/* Makes the job store its sums in `count` rows of scratch memory, from which the update then reads them. */
static void sum_into_scratch(rki_scope *scope, const rki_call *call, const rk_tensor *param, int64_t count, plan *p) {
    const rki_spec spec = {.backend = param->backend,
                           .dtype = rki_accumulator(param->dtype),
                           .ndim = 2,
                           .shape = {count, p->rows.param.width}};
    void *grads = rki_data(RKI_DO(scope, rki_tensor_new, rki_rule_name(call), &spec));
    p->rows.count = count;
    p->rows.live_count = p->sums.terms.segments.live_count;
    p->rows.grads = grads;
    p->sums.target = rki_matrix(grads, spec.dtype, count, spec.shape[1]);
    p->sums.target_rows = NULL;
}

/* A row-wise rule needs all of a row's gradient before it changes the row, so wide rows are summed into scratch. */
static rk_status plan_sums(rki_scope *scope, const rki_call *call, rk_tensor *const *own, plan *p) {
    const rki_backend *backend = own[RKI_PARAM]->backend;
    RKI_TRY(find_terms(scope, call, own, p));
    if (rki_is_keyed(own[RKI_PARAM]))
        RKI_TRY(rki_plan_keyed_step(scope, own, call->inputs[RKI_ROW_START], &p->sums, &p->rows, &p->keyed));
    const bool decodes_on_gpu = p->sums.terms.code_bits && rki_is_gpu(backend);
    if (p->sums_first || decodes_on_gpu ||
        (p->rows.update.is_rowwise && p->rows.param.width > backend->widest_rowwise_sink)) {
        p->rows.rows = p->sums.target_rows;
        const rki_segments *sums = &p->sums.terms.segments;
        const int64_t count = rki_is_gpu(backend) ? sums->count : live_segments(sums);
        sum_into_scratch(scope, call, own[RKI_PARAM], rki_min(count, p->rows.param.rows), p);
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

/* True if the parameter or a state is not a slab, and the gradient has too few rows to justify copying all of it. */
static bool needs_staging(rk_tensor *const *own) {
    if (!own[RKI_GRAD_META])
        return false;
    bool are_slabs = true;
    for (int role = RKI_PARAM; role < NUM_WRITTEN && own[role]; role++)
        are_slabs &= rki_as_slab(own[role], 0, 1, &(rki_slab){0});
    const int64_t count =
        own[RKI_GRAD_INDICES] ? own[RKI_GRAD_INDICES]->size : rki_count_grouped_ids(own[RKI_GRAD_GROUPS]);
    return !are_slabs && !rki_is_worth_copying(&(rki_strided_rows){.tensor = own[RKI_PARAM], .end = 1, .count = count});
}

/* Copies the gradient's rows of the parameter and its states to scratch, and sums the gradient beside them. */
static rk_status plan_staged(rki_scope *scope, const rki_call *call, rk_tensor *const *own, plan *p) {
    RKI_TRY(find_terms(scope, call, own, p));
    const rki_segments *segments = &p->sums.terms.segments;
    p->staged = (rki_strided_rows){
        .end = 1, .count = segments->count, .rows = p->sums.target_rows, .live_count = segments->live_count};
    for (int role = RKI_PARAM; role < NUM_WRITTEN && own[role]; role++) {
        p->staged.tensor = own[role];
        rki_stage_strided(scope, &p->staged, slab_of(&p->rows, role));
    }
    p->rows.update.original_rows = p->staged.rows;
    sum_into_scratch(scope, call, own[RKI_PARAM], p->staged.count, p);
    rki_prepare_reduce(scope, own[RKI_PARAM]->backend, &p->sums);
    return scope->status;
}

static rk_status make_plan(rki_scope *scope, const rki_call *call, rk_tensor *const *own, plan *p) {
    if (rki_is_keyed(own[RKI_PARAM])) {
        memcpy(p->written, own, sizeof p->written);
        return plan_sums(scope, call, own, p);
    }
    if (needs_staging(own))
        return plan_staged(scope, call, own, p);
    const int row_axes = own[RKI_PARAM]->ndim > 0 && (own[RKI_GRAD_META] || p->rows.update.is_rowwise);
    for (int role = RKI_PARAM; role < NUM_WRITTEN; role++)
        p->written[role] = rki_with_slab(scope, own[role], 0, row_axes, slab_of(&p->rows, role));
    if (own[RKI_GRAD_META])
        return plan_sums(scope, call, own, p);
    p->rows.count = p->rows.param.rows;
    p->rows.grads = rki_data(rki_contiguous(scope, p->values, rki_accumulator(own[RKI_PARAM]->dtype)));
    return scope->status;
}

/* Makes the plan, and saves what it needs of a gradient that the step would overwrite before it had read it all. */
static void read_gradient(rki_scope *scope, const rki_call *call, rk_tensor *const *own, plan *p) {
    rk_tensor *values = own[RKI_GRAD_VALUES];
    p->sums_first = p->is_overwritten && fused_input(call, own, RKI_GRAD_LABELS);
    p->values = p->is_overwritten && !p->sums_first ? rki_copy_of(scope, values, values->dtype) : values;
    RKI_STEP(scope, make_plan(scope, call, own, p));
    if (p->sums_first)
        RKI_STEP(scope, values->backend->reduce_rows(&p->sums));
}

static rk_status carry_out(rk_tensor *const *own, plan *p) {
    const rki_backend *backend = own[RKI_PARAM]->backend;
    RKI_TRY(rki_before_writing_on(backend));
    if (own[RKI_GRAD_META] && !p->sums_first)
        RKI_TRY(backend->reduce_rows(&p->sums));
    if (p->sums.sink != RKI_SINK_UPDATE)
        RKI_TRY(backend->update_rows(&p->rows));
    RKI_TRY(rki_write_step_back(&p->keyed));
    for (int role = RKI_PARAM; role < NUM_WRITTEN && own[role]; role++) {
        p->staged.tensor = own[role];
        if (p->staged.end > 0)
            RKI_TRY(rki_write_strided(&p->staged, slab_of(&p->rows, role)->data));
        else if (p->written[role] != own[role])
            RKI_TRY(rki_copy(own[role], p->written[role]));
        rki_touch(own[role]);
    }
    return RK_OK;
}

/* ---- A task for each parameter ---- */

typedef struct step {
    plan *plans;
    int count;
    rki_written_tables keyed;
    const rki_consent *consent; /* may be NULL */
} step;

static int64_t weigh_param(void *context, int index) {
    const plan *p = &((const step *)context)->plans[index];
    rk_tensor *const *own = p->own;
    const rk_tensor *param = own[RKI_PARAM], *groups = fused_input(p->call, own, RKI_GRAD_GROUPS);
    if (!own[RKI_GRAD_VALUES])
        return 0;
    /* A row is read, read again and written, and so is a row of state. */
    const int64_t element_bytes = 3 * rki_itemsize(param->dtype);
    if (!own[RKI_GRAD_META])
        return rki_weigh_rows(1, rki_min(param->size, INT32_MAX) * element_bytes);
    return rki_weigh_rows(groups ? rki_count_grouped_ids(groups) : own[RKI_GRAD_INDICES]->size,
                          rki_min(rki_product(param->shape, 1, param->ndim), INT32_MAX) * element_bytes);
}

static rk_status plan_param(void *context, int index) {
    const step *s = context;
    plan *p = &s->plans[index];
    if (p->own[RKI_GRAD_VALUES])
        read_gradient(&p->scope, p->call, p->own, p);
    return p->scope.status ? RKI_FAIL(p->scope.status, "%s", p->scope.message) : RK_OK;
}

static rk_status update_param(void *context, int index) {
    plan *p = &((const step *)context)->plans[index];
    return p->own[RKI_GRAD_VALUES] ? carry_out(p->own, p) : RK_OK;
}

/* The callback may run any ops, so it is called as a program would be: with no check waiting and no table locked. */
static rk_status ask_for_consent(step *s) {
    RKI_TRY(rki_settle_checks());
    const int depth = rki_pause_deferring();
    rki_pause_writing(&s->keyed);
    const bool agrees = s->consent->agrees(s->consent->context);
    rki_resume_writing(&s->keyed);
    rki_go_on_deferring(depth);
    return agrees ? RK_OK : RKI_FAIL(RK_ERROR_STATE, "update: the step was called off");
}

/* Plans every update, and only then carries them out. */
static rk_status take_step(step *s, const targets *written) {
    rki_tasks tasks = {.count = s->count, .weigh = weigh_param, .run = plan_param, .context = s};
    for (int index = 0; index < tasks.count; index++) {
        rk_tensor *const *own = s->plans[index].own;
        const int writer = own[RKI_GRAD_VALUES] ? first_to_overwrite(written, own[RKI_GRAD_VALUES]) : NO_PARAM;
        const rk_tensor *weights = fused_input(s->plans[index].call, own, RKI_GRAD_WEIGHTS);
        s->plans[index].is_overwritten = writer <= index;
        s->plans[index].has_written_weights = weights && first_to_overwrite(written, weights) != NO_PARAM;
        tasks.backend = s->plans[0].own[RKI_PARAM]->backend;
        tasks.keeps_order |= (writer > index && writer != NO_PARAM) || own[RKI_PARAM]->backend != tasks.backend;
    }
    const bool shares_launches = tasks.count > 1 && !tasks.keeps_order;
    bool has_bundle = shares_launches && rki_begin_bundle(tasks.backend);
    rk_status status = rki_run_tasks(&tasks);
    tasks.run = update_param;
    if (s->consent) {
        /* The plan's kernels may need memory, and nothing may fail once others have agreed. */
        RKI_TRY(rki_end_bundle(has_bundle, status));
        RKI_TRY(ask_for_consent(s));
        has_bundle = shares_launches && rki_begin_bundle(tasks.backend);
    }
    /* Other threads would not know of the checks that this one has queued on a GPU. */
    if (status == RK_OK && tasks.count > 0)
        status = s->keyed.count > 0 ? rki_settle_checks() : rki_before_writing_on(tasks.backend);
    if (status == RK_OK)
        status = rki_run_tasks(&tasks);
    RKI_TRY(rki_end_bundle(has_bundle, status));
    RKI_TRY(rki_flush_bundle());
    for (int index = 0; s->keyed.count > 0 && index < tasks.count; index++)
        if (s->plans[index].keyed.write.table)
            rki_commit_write(&s->plans[index].keyed.write);
    return RK_OK;
}

static rk_status take_step_under_locks(step *s, const targets *written) {
    RKI_TRY(rki_lock_tables(&s->keyed));
    const rk_status status = take_step(s, written);
    rki_unlock_tables(&s->keyed);
    return status;
}

/* Begins a plan for each of a call's parameters. */
static rk_status add_plans(step *s, const rki_call *call) {
    rki_update update;
    RKI_TRY(rki_read_update_factors(call, &update));
    for (int index = 0; index < count_params(call); index++) {
        plan *p = &s->plans[s->count++];
        *p = (plan){.call = call, .own = inputs_of(call, index), .rows.update = update};
        p->rows.update.key = rki_mix_key(update.key, (uint64_t)index);
        rki_scope_open(&p->scope);
    }
    return RK_OK;
}

rk_status rki_run_updates(rki_scope *scope, const rki_call *calls, int num_calls, const rki_consent *consent) {
    size_t count = 0;
    for (int at = 0; at < num_calls; at++)
        count += (size_t)count_params(&calls[at]);
    step s = {.plans = rki_take_piece((count + 1) * (sizeof(plan) + NUM_WRITTEN * sizeof(rki_region))),
              .consent = consent};
    if (!s.plans)
        return RKI_OUT_OF_MEMORY();
    for (int at = 0; at < num_calls; at++)
        RKI_STEP(scope, add_plans(&s, &calls[at]));
    targets written = {.regions = (rki_region *)(s.plans + count)};
    RKI_STEP(scope, list_targets(s.plans, s.count, &written));
    s.keyed = rki_list_keyed_params(scope, calls, num_calls);
    RKI_STEP(scope, s.keyed.count > 0 ? take_step_under_locks(&s, &written) : take_step(&s, &written));
    for (int at = 0; at < num_calls; at++)
        if (calls[at].inputs[RKI_STEP_COUNT])
            RKI_STEP(scope, rki_count_unless_failed(calls[at].inputs[RKI_STEP_COUNT]));
    for (int index = 0; index < s.count; index++)
        (void)rki_scope_close(&s.plans[index].scope, RK_OK);
    rki_return_piece(s.plans);
    return scope->status;
}

rk_status rki_run_update(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    (void)results;
    const bool is_one_of_several = ((const rki_update_attrs *)call->attrs)->num_groups > 0;
    return is_one_of_several ? rki_hold_update(call) : rki_run_updates(scope, call, 1, NULL);
}

const rki_op rki_backward_and_update_op = RKI_UPDATE_OP("backward_and_update");
