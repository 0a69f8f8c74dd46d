/* embedding_features, and its backward pass. Each feature is a task that runs the code of a single bag. */
#include "rowkit/features.h"

#include "core/number.h"
#include "dispatch/bundle.h"
#include "dispatch/tasks.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"
#include "ops/index/coalesce.h"
#include "ops/index/feature_inputs.h"
#include "ops/index/feature_lookups.h"
#include "ops/index/live_count.h"

#include <inttypes.h>
#include <string.h>

#define NAME "embedding_features"

static unsigned input_flags(const void *attrs, int input) {
    (void)attrs;
    if (input < NUM_COMMON_INPUTS)
        return input == SETTINGS ? 0 : RKI_OPTIONAL | (input == DOUT ? RKI_DIFFERENTIABLE : 0);
    const int role = (input - NUM_COMMON_INPUTS) % PER_FEATURE;
    return role == RKI_BAG_TABLE ? RKI_DIFFERENTIABLE | RKI_KEYED
                                 : RKI_OPTIONAL | (role == RKI_BAG_WEIGHTS ? RKI_DIFFERENTIABLE : 0);
}

static unsigned backward_input_flags(const void *attrs, int input) {
    const bool is_table = input >= NUM_COMMON_INPUTS && (input - NUM_COMMON_INPUTS) % PER_FEATURE == RKI_BAG_TABLE;
    return is_table ? RKI_SHAPE_ONLY | RKI_KEYED : input_flags(attrs, input);
}

/* ---- Checks ---- */

/* Describes the feature's own result. A matrix of ids is checked as if each of its rows were a bag. */
static rk_status check_feature(const rki_call *call, int feature, rki_spec *spec) {
    rk_tensor *inputs[PER_FEATURE];
    memcpy(inputs, inputs_of(call, feature), sizeof inputs);
    inputs[RKI_BAG_IDS] = ids_of(call, feature);
    for (int role = 0; role < PER_FEATURE; role++)
        if (inputs[role])
            RKI_TRY(rki_check_same_device(NAME, inputs_of(call, 0)[RKI_BAG_TABLE], inputs[role]));
    if (inputs[RKI_BAG_TABLE]->ndim != 2)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the table must have two axes, but has shape %s",
                        RKI_SHAPE_TEXT(inputs[RKI_BAG_TABLE]));
    *spec = rki_spec_of(inputs[RKI_BAG_TABLE]);
    return rki_check_bag(&(rki_call){.attrs = &settings_of(call, feature)->bag, .inputs = inputs}, spec);
}

static rk_status check_agreement(const rki_spec *own, const rki_spec *first) {
    if (own->shape[0] != first->shape[0])
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": has %" PRId64 " examples, but feature 0 has %" PRId64, own->shape[0],
                        first->shape[0]);
    if (own->dtype != first->dtype)
        return RKI_FAIL(RK_ERROR_TYPE, NAME ": the table is %s, but that of feature 0 is %s; give a dtype",
                        rk_dtype_name(own->dtype), rk_dtype_name(first->dtype));
    return RK_OK;
}

static rk_status check(const rki_call *call, rki_spec *spec) {
    const rk_tensor *matrix = call->inputs[MATRIX];
    if (matrix && (matrix->ndim != 2 || matrix->shape[1] != count_features(call)))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": ids have shape %s, but need a column for each of %d features",
                        RKI_SHAPE_TEXT(matrix), count_features(call));
    for (int feature = 0; feature < count_features(call); feature++) {
        rki_spec own;
        rki_begin_feature(feature);
        const rk_status status = check_feature(call, feature, &own);
        RKI_TRY(rki_end_feature(status == RK_OK && feature > 0 ? check_agreement(&own, spec) : status));
        if (feature == 0)
            *spec = own;
        else if (__builtin_add_overflow(spec->shape[1], own.shape[1], &spec->shape[1]))
            return RKI_FAIL(RK_ERROR_VALUE, NAME ": the result would be too wide");
    }
    return RK_OK;
}

static rk_status check_backward(const rki_call *call, rki_spec *specs) {
    const rk_tensor *dout = call->inputs[DOUT];
    RKI_TRY(check(call, specs));
    RKI_TRY(rki_check_same_device(NAME, inputs_of(call, 0)[RKI_BAG_TABLE], dout));
    if (!RKI_SAME_SHAPE(dout, specs))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": dout has shape %s, but the result has %s", RKI_SHAPE_TEXT(dout),
                        RKI_SHAPE_TEXT(specs));
    return RK_OK;
}

/* ---- A task for each feature ---- */

typedef struct feature_tasks {
    const rki_call *call;
    rk_tensor *whole;       /* the result, or its gradient */
    int64_t *first_columns; /* of each feature there */
    /* Does a feature's work on its own columns of `whole`. */
    rk_status (*run)(rki_scope *scope, const struct feature_tasks *tasks, int feature, rk_tensor *ids,
                     rk_tensor *columns);
    rk_tensor **grads; /* the backward pass sets references here */
} feature_tasks;

/* A view of a matrix's columns from `first` on: `count` of them if `ndim` is 2, and one if it is 1. */
static rk_tensor *columns_of(rki_scope *scope, const rk_tensor *matrix, int ndim, int64_t first, int64_t count) {
    const rki_spec spec = {
        .backend = matrix->backend, .dtype = matrix->dtype, .ndim = ndim, .shape = {matrix->shape[0], count}};
    return RKI_DO(scope, rki_tensor_view, matrix, &spec, matrix->strides,
                  matrix->size ? first * matrix->strides[1] : 0);
}

static int64_t weigh_feature(void *context, int feature) {
    const feature_tasks *tasks = context;
    const rki_call *call = tasks->call;
    const int64_t num_ids = call->inputs[MATRIX] ? tasks->whole->shape[0] : ids_of(call, feature)->size;
    return rki_weigh_rows(num_ids, width_of(call, feature) * rki_itemsize(tasks->whole->dtype));
}

static rk_status run_feature(void *context, int feature) {
    const feature_tasks *tasks = context;
    const rki_call *call = tasks->call;
    rki_scope scope;
    rki_scope_open(&scope);
    rki_begin_feature(feature);
    rk_tensor *ids =
        call->inputs[MATRIX] ? columns_of(&scope, call->inputs[MATRIX], 1, feature, 1) : ids_of(call, feature);
    rk_tensor *columns = columns_of(&scope, tasks->whole, 2, tasks->first_columns[feature], width_of(call, feature));
    RKI_STEP(&scope, tasks->run(&scope, tasks, feature, ids, columns));
    return rki_end_feature(rki_scope_close(&scope, RK_OK));
}

static rk_status run_features(rki_scope *scope, feature_tasks *tasks) {
    const int count = count_features(tasks->call);
    tasks->first_columns = rki_data(rki_vector(scope, tasks->call->inputs[SETTINGS]->backend, RK_INT64, count));
    RKI_TRY(scope->status);
    for (int feature = 0; feature < count; feature++)
        tasks->first_columns[feature] =
            feature ? tasks->first_columns[feature - 1] + width_of(tasks->call, feature - 1) : 0;
    return rki_run_tasks(&(rki_tasks){.count = count,
                                      .backend = tasks->whole->backend,
                                      .weigh = weigh_feature,
                                      .run = run_feature,
                                      .context = tasks});
}

static rk_status read_feature(rki_scope *scope, const feature_tasks *tasks, int feature, rk_tensor *ids,
                              rk_tensor *columns) {
    rk_tensor *inputs[RKI_NUM_BAG_INPUTS];
    memcpy(inputs, inputs_of(tasks->call, feature), sizeof inputs);
    inputs[RKI_BAG_IDS] = ids;
    return rki_run_bag(scope, &(rki_call){.attrs = &settings_of(tasks->call, feature)->bag, .inputs = inputs},
                       &columns);
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    if (rki_try_plain_lookups(scope, call, results[0]))
        return RK_OK;
    return run_features(scope, &(feature_tasks){.call = call, .whole = results[0], .run = read_feature});
}

/* ---- The backward op. It gives the indices and the values of each table's gradient. ---- */

static rk_embedding_bag_options options_of(const rki_bag_attrs *attrs, rk_tensor *table, rk_tensor *weights) {
    const rk_table described = rki_table_of(table, attrs->format);
    return (rk_embedding_bag_options){.weights = weights,
                                      .mode = attrs->mode,
                                      .bounds = attrs->indexing.rule.bounds,
                                      .dtype = attrs->dtype,
                                      .has_padding_id = attrs->indexing.rule.has_padding_id,
                                      .padding_id = attrs->indexing.rule.padding_id,
                                      .quantization = rk_table_quantization(&described)};
}

static rk_status sum_gradient(rki_scope *scope, const feature_tasks *tasks, int feature, rk_tensor *ids,
                              rk_tensor *dout) {
    const settings *own = settings_of(tasks->call, feature);
    rk_tensor *const *inputs = inputs_of(tasks->call, feature), *table = inputs[RKI_BAG_TABLE], *rows;
    if (own->is_frozen)
        return RK_OK;
    dout = rki_as(scope, dout, rki_accumulator(table->dtype));
    const rk_embedding_bag_options options = options_of(&own->bag, table, inputs[RKI_BAG_WEIGHTS]);
    if (own->bag.has_single_ids)
        rows = rki_sum_by_id(scope, &own->bag.indexing, ids, table, dout, NULL, NULL);
    else
        rows = RKI_DO(scope, rk_embedding_bag_backward, dout, table->shape[0], ids, inputs[RKI_BAG_OFFSETS],
                      inputs[ARGMAX], &options);
    tasks->grads[feature] = rk_tensor_retain(rows);
    return RK_OK;
}

static void make_gradients(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    const int count = count_features(call);
    rk_tensor **grads = rki_tensor_list(scope, count);
    if (!grads)
        return;
    memset(grads, 0, (size_t)count * sizeof(rk_tensor *));
    const bool has_bundle = rki_begin_bundle(call->inputs[DOUT]->backend);
    rki_keep_live_counts(true);
    RKI_STEP(scope,
             run_features(scope, &(feature_tasks){
                                     .call = call, .whole = call->inputs[DOUT], .run = sum_gradient, .grads = grads}));
    rki_keep_live_counts(false);
    for (int feature = 0; feature < count; feature++) {
        scope->incoming = grads[feature];
        grads[feature] = rki_scope_adopt(scope, RK_OK);
    }
    rki_trim_all(scope, grads, count);
    rki_scope_check(scope, rki_end_bundle(has_bundle, RK_OK));
    for (ptrdiff_t feature = 0; feature < count && !scope->status; feature++) {
        const rk_tensor *rows = grads[feature];
        for (int part = RKI_INDICES; part <= RKI_VALUES; part++)
            results[2 * feature + part] = rows ? rows->parts[part] : rki_vector(scope, specs->backend, RK_INT64, 0);
    }
}

static int count_gradient_parts(const rki_call *call) {
    return 2 * count_features(call);
}

static const rki_op backward_op = {.name = NAME "_backward",
                                   .flags = RKI_ANY_DEVICES | RKI_SIZED_BY_DATA,
                                   .input_flags = backward_input_flags,
                                   .count_results = count_gradient_parts,
                                   .check = check_backward,
                                   .make = make_gradients};

/* Applies it, and gives a tensor on the host that holds pointers to its results. */
static rk_tensor *find_gradients(rki_scope *scope, rk_tensor *const *inputs, int num_inputs) {
    const rki_call call = {.op = &backward_op, .inputs = inputs, .num_inputs = num_inputs};
    rk_tensor *list =
        scope->status ? NULL : rki_vector(scope, inputs[SETTINGS]->backend, RK_UINT64, count_gradient_parts(&call));
    if (list)
        rki_apply_in(scope, &call, rki_data(list));
    return scope->status ? NULL : list;
}

static rk_tensor *gradient_in(rki_scope *scope, const rk_tensor *list, ptrdiff_t feature, rk_tensor *table) {
    if (scope->status)
        return NULL;
    rk_tensor *const *parts = (rk_tensor **)rki_data(list) + 2 * feature;
    return rki_assemble_rows(scope, parts[RKI_INDICES], parts[RKI_VALUES], rki_meta_like(scope, table), NULL);
}

/* ---- The gradient rule ---- */

static bool needs_argmax(const settings *own) {
    return own->bag.mode == RK_BAG_MAX && !own->bag.has_single_ids && !own->is_frozen;
}

static rk_tensor *find_saved_gradients(rki_scope *scope, const rki_backward *backward) {
    const rki_call *call = &backward->call;
    rk_tensor **inputs = rki_tensor_list(scope, call->num_inputs);
    if (!inputs)
        return NULL;
    for (int i = 0; i < call->num_inputs; i++)
        inputs[i] = backward_input_flags(NULL, i) & RKI_SHAPE_ONLY ? call->inputs[i] : rki_saved(scope, backward, i);
    inputs[DOUT] = backward->dout;
    for (int feature = 0; feature < count_features(call); feature++) {
        rk_tensor **own = inputs + input_of(feature, 0);
        const rk_embedding_bag_options options = options_of(&settings_of(call, feature)->bag, own[RKI_BAG_TABLE], NULL);
        if (needs_argmax(settings_of(call, feature)))
            own[ARGMAX] =
                RKI_DO(scope, rk_embedding_bag_argmax, rki_saved(scope, backward, input_of(feature, RKI_BAG_TABLE)),
                       own[RKI_BAG_IDS], own[RKI_BAG_OFFSETS], &options);
    }
    return find_gradients(scope, inputs, call->num_inputs);
}

/* The attribute is the feature whose columns of DOUT it gives. */
static void make_columns(rki_scope *scope, const rki_call *call, const rki_spec *specs, rk_tensor **results) {
    (void)specs;
    const int feature = *(const int *)call->attrs;
    int64_t first = 0;
    for (int earlier = 0; earlier < feature; earlier++)
        first += width_of(call, earlier);
    rk_tensor *columns = columns_of(scope, call->inputs[DOUT], 2, first, width_of(call, feature));
    results[0] = columns ? rki_copy_of(scope, columns, columns->dtype) : NULL;
}

static rk_tensor *weights_gradient(rki_scope *scope, const rki_backward *backward, int feature) {
    static const rki_op columns_op = {.name = "feature_columns",
                                      .attrs_bytes = sizeof feature,
                                      .flags = RKI_ANY_DEVICES,
                                      .input_flags = backward_input_flags,
                                      .make = make_columns};
    rki_call call = backward->call;
    call.op = &columns_op;
    call.attrs = &feature;
    rki_replace_input(scope, &backward->call, &call, DOUT, backward->dout);
    rk_tensor *dout = RKI_DO(scope, rki_apply, &call), *own[RKI_NUM_BAG_INPUTS];
    for (int role = 0; role < RKI_NUM_BAG_INPUTS; role++)
        own[role] = rki_saved(scope, backward, input_of(feature, role));
    if (scope->status)
        return NULL;
    const rk_embedding_bag_options options =
        options_of(&settings_of(&call, feature)->bag, own[RKI_BAG_TABLE], own[RKI_BAG_WEIGHTS]);
    return RKI_DO(scope, rk_embedding_bag_weights_backward, dout, own[RKI_BAG_TABLE], own[RKI_BAG_IDS],
                  own[RKI_BAG_OFFSETS], &options);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const int feature = (input - NUM_COMMON_INPUTS) / PER_FEATURE;
    if (input == input_of(feature, RKI_BAG_WEIGHTS))
        return weights_gradient(scope, backward, feature);
    const rki_bag_attrs *attrs = &settings_of(&backward->call, feature)->bag;
    rk_tensor *table = backward->call.inputs[input];
    RKI_STEP(scope, rki_check_table_gradient(NAME, table, attrs->format, attrs->dtype));
    if (!*backward->shared)
        *backward->shared = find_saved_gradients(scope, backward);
    return gradient_in(scope, *backward->shared, feature, table);
}

static bool saves(const rki_call *call, int input, int saved) {
    if (saved < NUM_COMMON_INPUTS)
        return false;
    const int feature = (saved - NUM_COMMON_INPUTS) / PER_FEATURE, weights = input_of(feature, RKI_BAG_WEIGHTS);
    return saved == weights || input == weights || needs_argmax(settings_of(call, feature));
}

/* No gradient reads the tables of a matrix of ids. */
static rki_picks picks(const rki_call *call, int table) {
    const int feature = (table - NUM_COMMON_INPUTS) / PER_FEATURE;
    if (table != input_of(feature, RKI_BAG_TABLE) || call->inputs[MATRIX])
        return (rki_picks){0};
    return (rki_picks){
        .count = 1, .ids = {input_of(feature, RKI_BAG_IDS)}, .indexing = settings_of(call, feature)->bag.indexing};
}

/* ---- The public functions ---- */

static rk_status read_settings(const rk_feature *feature, const rk_embedding_features_options *options, settings *own) {
    RKI_TRY(RKI_CHECK_RESERVED(NAME, feature));
    if (options->ids && (feature->ids || feature->offsets || feature->weights))
        return RKI_FAIL(RK_ERROR_VALUE,
                        NAME ": with one matrix of ids, a feature has no ids, offsets or weights of its own");
    RKI_TRY(rki_require_dense(NAME, options->ids ? options->ids : feature->ids));
    const bool has_single_ids = options->ids || (feature->ids->ndim == 1 && !feature->offsets && !feature->weights);
    if (!feature->is_bag && !has_single_ids)
        return RKI_FAIL(RK_ERROR_VALUE,
                        NAME ": a lookup takes 1-D ids, and no offsets or weights; give a mode for bags");
    if (feature->missing == RK_MISSING_SKIP)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": cannot skip missing keys; use embedding_lookup or embedding_bag");
    const bool is_keyed = feature->table ? rki_is_keyed(feature->table) : feature->num_rows == RK_KEYED;
    *own = (settings){.bag = {.indexing = rki_ids_of(NAME, is_keyed ? RK_BOUNDS_RAISE : options->bounds),
                              .mode = feature->mode,
                              .dtype = options->dtype,
                              .has_single_ids = has_single_ids},
                      .is_frozen = feature->is_frozen};
    own->bag.indexing.rule.has_padding_id = feature->has_padding_id;
    own->bag.indexing.rule.padding_id = feature->padding_id;
    own->bag.indexing.missing = feature->missing;
    RKI_TRY(rki_format_of(NAME, feature->quantization, &own->bag.format));
    /* The maximum of one row is a copy of it, where a sum would lose the sign of a zero. Quantised lookups are sums. */
    if (!feature->is_bag)
        own->bag.mode = own->bag.format.kind == RKI_PLAIN ? RK_BAG_MAX : RK_BAG_SUM;
    return RK_OK;
}

static rk_tensor *meta_table(rki_scope *scope, const rk_feature *feature, const rk_tensor *dout) {
    const rki_spec spec = {
        .backend = dout->backend, .dtype = dout->dtype, .ndim = 2, .shape = {feature->num_rows, feature->width}};
    return RKI_DO(scope, rki_tensor_meta, NAME, &spec);
}

/* Gives the inputs of the forward op or, with `dout`, of the backward one. */
static rk_tensor **list_inputs(rki_scope *scope, const rk_feature *features, int count,
                               const rk_embedding_features_options *options, rk_tensor *dout) {
    const rki_backend *host = NULL;
    if (!features || count < 1 || count > (INT32_MAX - NUM_COMMON_INPUTS) / PER_FEATURE)
        RKI_STEP(scope, RKI_FAIL(RK_ERROR_VALUE, NAME ": needs at least one feature"));
    RKI_STEP(scope, rki_find_backend(NAME, RK_CPU, &host));
    rk_tensor **inputs = scope->status ? NULL : rki_tensor_list(scope, input_of(count, 0));
    rk_tensor *all_settings = rki_vector(scope, host, RK_UINT8, count * (int64_t)sizeof(settings));
    if (scope->status)
        return NULL;
    const rk_tensor *beside = dout ? dout : features[0].table;
    inputs[SETTINGS] = all_settings;
    inputs[MATRIX] = rki_ids_beside(scope, options->ids, beside);
    inputs[DOUT] = dout;
    for (int index = 0; index < count && !scope->status; index++) {
        const rk_feature *feature = &features[index];
        settings *own = (settings *)all_settings->data + index;
        rki_begin_feature(index);
        rki_scope_check(scope, rki_end_feature(read_settings(feature, options, own)));
        rk_tensor **its = inputs + input_of(index, 0);
        its[RKI_BAG_TABLE] = dout ? meta_table(scope, feature, dout) : feature->table;
        its[RKI_BAG_IDS] = rki_ids_beside(scope, feature->ids, beside);
        its[RKI_BAG_OFFSETS] = rki_ids_beside(scope, feature->offsets, beside);
        /* The weights may have the dtype of a table that is narrower than dout. */
        its[RKI_BAG_WEIGHTS] =
            dout && feature->weights ? rki_as(scope, feature->weights, rki_accumulator(dout->dtype)) : feature->weights;
        its[ARGMAX] = dout ? feature->argmax : NULL;
        if (!dout && feature->table)
            own->is_frozen = !rki_is_float(feature->table->dtype);
    }
    return scope->status ? NULL : inputs;
}

rk_status rk_embedding_features(const rk_feature *features, int count, const rk_embedding_features_options *options,
                                rk_tensor **result) {
    static const rki_op op = {.name = NAME,
                              .flags = RKI_ANY_DEVICES,
                              .input_flags = input_flags,
                              .check = check,
                              .run = run,
                              .gradient = gradient,
                              .saves = saves,
                              .picks = picks};
    RKI_READ_OPTIONS(NAME, options);
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor **inputs = list_inputs(&scope, features, count, options, NULL);
    RKI_STEP(&scope, rki_apply(&(rki_call){.op = &op, .inputs = inputs, .num_inputs = input_of(count, 0)}, result));
    return rki_scope_close(&scope, RK_OK);
}

rk_status rk_embedding_features_backward(rk_tensor *dout, const rk_feature *features, int count,
                                         const rk_embedding_features_options *options, rk_tensor **grads) {
    RKI_READ_OPTIONS(NAME, options);
    RKI_TRY(rki_require_dense(NAME, dout));
    RKI_TRY(rki_require_result(NAME, grads));
    rk_embedding_features_options as_dout = *options;
    as_dout.dtype = RK_DTYPE_DEFAULT;
    rki_scope scope;
    rki_scope_open(&scope);
    rk_tensor **inputs = list_inputs(&scope, features, count, &as_dout, dout);
    const rk_tensor *list = inputs ? find_gradients(&scope, inputs, input_of(count, 0)) : NULL;
    rk_tensor **found = list ? rki_tensor_list(&scope, count) : NULL;
    for (int index = 0; found && index < count; index++)
        found[index] =
            features[index].is_frozen ? NULL : gradient_in(&scope, list, index, inputs[input_of(index, RKI_BAG_TABLE)]);
    for (int index = 0; found && !scope.status && index < count; index++)
        grads[index] = rk_tensor_retain(found[index]);
    return rki_scope_close(&scope, RK_OK);
}
