/* aggregate, and its backward pass. */
#include "rowkit/edges.h"

#include "ops/dense/elementwise.h"
#include "ops/index/gather_dot.h"
#include "ops/index/groups.h"
#include "ops/index/messages.h"

#include <inttypes.h>

enum { X, SOURCE, TARGET, WEIGHTS, DOUT };
#define NAME "aggregate"

typedef struct aggregate_attrs {
    rki_segment_attrs to_targets;
    int64_t num_sources;
    bool is_for_weights; /* in the backward pass */
} aggregate_attrs;

static const rki_indexing of_sources = {.name = NAME, .noun = "source"};

static rk_status check_weights(const rk_tensor *x, const rk_tensor *weights, int64_t num_edges) {
    const bool has_heads = weights->ndim == 2 && x->ndim == 3 && weights->shape[1] == x->shape[1];
    if ((weights->ndim != 1 && !has_heads) || weights->shape[0] != num_edges)
        return RKI_FAIL(RK_ERROR_VALUE,
                        NAME ": weights have shape %s, but need (edges,), or (edges, heads) for an x of (nodes, heads, "
                             "width); there are %" PRId64 " edges, and x has shape %s",
                        RKI_SHAPE_TEXT(weights), num_edges, RKI_SHAPE_TEXT(x));
    return RK_OK;
}

static rk_status check(const rki_call *call, rki_spec *spec) {
    const aggregate_attrs *attrs = call->attrs;
    const rk_tensor *x = call->inputs[X], *source = call->inputs[SOURCE], *target = call->inputs[TARGET];
    RKI_TRY(rki_check_ids(&of_sources, source));
    RKI_TRY(rki_check_ids(&attrs->to_targets.indexing, target));
    if (source->ndim != 1 || !RKI_SAME_SHAPE(source, target))
        return RKI_FAIL(RK_ERROR_VALUE,
                        NAME ": source and target must be 1-D and equally long, but have shapes %s and %s",
                        RKI_SHAPE_TEXT(source), RKI_SHAPE_TEXT(target));
    if (x->ndim == 0 || x->shape[0] != attrs->num_sources)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": x has shape %s, but needs a row for each of the %" PRId64 " sources",
                        RKI_SHAPE_TEXT(x), attrs->num_sources);
    if (call->inputs[WEIGHTS]) {
        RKI_TRY(check_weights(x, call->inputs[WEIGHTS], source->size));
        RKI_TRY(rki_promote(NAME, x->dtype, call->inputs[WEIGHTS]->dtype, &spec->dtype));
    }
    spec->shape[0] = attrs->to_targets.num_segments;
    return rki_check_segment_mode(NAME, attrs->to_targets.mode, spec->dtype);
}

static rki_messages messages_of(const rki_call *call) {
    return (rki_messages){.x = call->inputs[X],
                          .source = call->inputs[SOURCE],
                          .target = call->inputs[TARGET],
                          .weights = call->inputs[WEIGHTS],
                          .to_targets = ((const aggregate_attrs *)call->attrs)->to_targets};
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const rki_messages m = messages_of(call);
    const rk_segment_mode mode = m.to_targets.mode;
    const bool has_kernel =
        m.weights ? rki_is_linear(mode) && rki_is_float(m.x->dtype) : rki_is_linear(mode) || rki_is_extreme(mode);
    if (!has_kernel)
        return rki_reduce_messages(scope, &m, results[0]);
    const rki_factor picked = rki_pick_rows(scope, &of_sources, m.x, m.source);
    rki_id_reader reader;
    RKI_TRY(rki_open_ids(scope, &m.to_targets.indexing, m.target, 0, m.to_targets.num_segments, &reader));
    const rki_scaled_rows terms = {.source = picked.source, .labels = picked.rows, .weights = m.weights};
    return rki_reduce_groups(scope, rki_find_groups(scope, &reader, NULL), terms, mode, false, results[0]);
}

/* ---- Gradients ---- */

/* Refuses what the forward call would, and a dout that cannot belong to its result. */
static rk_status check_backward(const rki_call *call, rki_spec *spec) {
    const rk_tensor *dout = call->inputs[DOUT];
    RKI_TRY(check(call, spec));
    if (!RKI_SAME_SHAPE(dout, spec))
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": dout has shape %s, but the result has %s", RKI_SHAPE_TEXT(dout),
                        RKI_SHAPE_TEXT(spec));
    *spec = rki_spec_of(call->inputs[((const aggregate_attrs *)call->attrs)->is_for_weights ? WEIGHTS : X]);
    return RK_OK;
}

static rk_status run_backward(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    const rki_messages messages = messages_of(call);
    const bool is_for_weights = ((const aggregate_attrs *)call->attrs)->is_for_weights;
    return rki_messages_gradient(scope, &messages, call->inputs[DOUT], is_for_weights, results[0]);
}

static const rki_op aggregate_op;

/* The operands have the result's dtype. The gradient of a sum is another one, along the reversed edges. */
static rk_tensor *differentiate(rki_scope *scope, const aggregate_attrs *attrs, rk_tensor *dout,
                                const rki_messages *m) {
    static const rki_op blocks_op = {
        .name = "aggregate_backward",
        .attrs_bytes = sizeof *attrs,
        .inputs =
            {[X] = RKI_DIFFERENTIABLE, [WEIGHTS] = RKI_OPTIONAL | RKI_DIFFERENTIABLE, [DOUT] = RKI_DIFFERENTIABLE},
        .check = check_backward,
        .run = run_backward};
    const rki_segment_attrs *to_targets = &attrs->to_targets;
    if (!rki_is_linear(to_targets->mode))
        return RKI_EMIT(scope, &blocks_op, attrs, m->x, m->source, m->target, m->weights, dout);
    if (to_targets->mode == RK_SEGMENT_MEAN)
        dout = rki_divide_by_counts(scope, to_targets, dout, m->target);
    if (scope->status)
        return NULL;
    if (attrs->is_for_weights && !rki_is_float(dout->dtype))
        return RKI_EMIT(scope, &blocks_op, attrs, m->x, m->source, m->target, m->weights, dout);
    if (attrs->is_for_weights)
        return rki_gather_dot(scope, RK_BOUNDS_RAISE, dout, m->target, m->x, m->source, m->weights->ndim == 2);
    const aggregate_attrs reversed = {.to_targets = {.indexing = of_sources, .num_segments = attrs->num_sources},
                                      .num_sources = to_targets->num_segments};
    return RKI_EMIT(scope, &aggregate_op, &reversed, dout, m->target, m->source, m->weights);
}

static bool saves(const rki_call *call, int input, int saved) {
    const bool is_linear = rki_is_linear(((const aggregate_attrs *)call->attrs)->to_targets.mode);
    return (saved == X || saved == WEIGHTS) && (saved != input || !is_linear);
}

static rki_picks picks(const rki_call *call, int table) {
    (void)call;
    return (rki_picks){.count = table == X, .ids = {SOURCE}, .indexing = of_sources};
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    const rki_call *call = &backward->call;
    aggregate_attrs attrs = *(const aggregate_attrs *)call->attrs;
    attrs.is_for_weights = input == WEIGHTS;
    const rki_messages messages = {.x = saves(call, input, X) ? rki_saved(scope, backward, X) : call->inputs[X],
                                   .source = rki_saved(scope, backward, SOURCE),
                                   .target = rki_saved(scope, backward, TARGET),
                                   .weights = saves(call, input, WEIGHTS) ? rki_saved(scope, backward, WEIGHTS)
                                                                          : call->inputs[WEIGHTS]};
    return differentiate(scope, &attrs, backward->dout, &messages);
}

static const rki_op aggregate_op = {
    .name = NAME,
    .attrs_bytes = sizeof(aggregate_attrs),
    .inputs = {[X] = RKI_DIFFERENTIABLE, [WEIGHTS] = RKI_OPTIONAL | RKI_DIFFERENTIABLE | RKI_STEADY},
    .check = check,
    .run = run,
    .gradient = gradient,
    .saves = saves,
    .picks = picks};

/* ---- The public functions ---- */

/* Reads the arguments, and gives the dtype of the result. */
static rk_status read_call(rk_tensor *x, const rk_edges *edges, const rk_aggregate_options *options,
                           aggregate_attrs *attrs, rki_messages *messages, rk_dtype *dtype) {
    RKI_READ_OPTIONS(NAME, options);
    RKI_TRY(rki_require_dense(NAME, x));
    if (!edges)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the edges are NULL");
    *attrs = (aggregate_attrs){.to_targets = {.indexing = {.name = NAME, .noun = "target"},
                                              .mode = options->reduce,
                                              .num_segments = edges->num_targets},
                               .num_sources = edges->num_sources};
    *messages = (rki_messages){.x = x, .source = edges->source, .target = edges->target, .weights = options->weights};
    return rki_promote(NAME, x->dtype, options->weights ? options->weights->dtype : x->dtype, dtype);
}

static void convert(rki_scope *scope, rki_messages *messages, rk_dtype dtype, bool reads_x) {
    messages->x = reads_x ? rki_as(scope, messages->x, dtype) : messages->x;
    messages->weights = messages->weights ? rki_as(scope, messages->weights, dtype) : NULL;
}

rk_status rk_aggregate(rk_tensor *x, const rk_edges *edges, const rk_aggregate_options *options, rk_tensor **result) {
    aggregate_attrs attrs;
    rki_messages m;
    rk_dtype dtype;
    RKI_TRY(read_call(x, edges, options, &attrs, &m, &dtype));
    rki_scope scope;
    rki_scope_open(&scope);
    convert(&scope, &m, dtype, true);
    return rki_scope_return(&scope, RKI_EMIT(&scope, &aggregate_op, &attrs, m.x, m.source, m.target, m.weights),
                            result);
}

static rk_status go_backward(rk_tensor *dout, rk_tensor *x, const rk_edges *edges, const rk_aggregate_options *options,
                             bool is_for_weights, rk_tensor **result) {
    static const rki_op check_op = {.name = "aggregate_backward",
                                    .attrs_bytes = sizeof(aggregate_attrs),
                                    .inputs = {[WEIGHTS] = RKI_OPTIONAL},
                                    .count_results = rki_no_results,
                                    .check = check_backward};
    aggregate_attrs attrs;
    rki_messages m;
    rk_dtype dtype;
    RKI_TRY(read_call(x, edges, options, &attrs, &m, &dtype));
    if (is_for_weights && !m.weights)
        return RKI_FAIL(RK_ERROR_VALUE, NAME ": the gradient of the weights needs the weights");
    attrs.is_for_weights = is_for_weights;
    RKI_TRY(rki_apply(RKI_CALL(&check_op, &attrs, m.x, m.source, m.target, m.weights, dout), NULL));
    const rk_dtype wanted = is_for_weights ? m.weights->dtype : x->dtype;
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    convert(s, &m, dtype, is_for_weights || !rki_is_linear(attrs.to_targets.mode));
    return rki_scope_return(s, rki_as(s, differentiate(s, &attrs, rki_as(s, dout, dtype), &m), wanted), result);
}

rk_status rk_aggregate_backward(rk_tensor *dout, rk_tensor *x, const rk_edges *edges,
                                const rk_aggregate_options *options, rk_tensor **result) {
    return go_backward(dout, x, edges, options, false, result);
}

rk_status rk_aggregate_weights_backward(rk_tensor *dout, rk_tensor *x, const rk_edges *edges,
                                        const rk_aggregate_options *options, rk_tensor **result) {
    return go_backward(dout, x, edges, options, true, result);
}
