#include "ops/index/messages.h"

#include "core/number.h"
#include "core/tuning.h"
#include "ops/dense/elementwise.h"

/* All tensors are seen as [nodes or edges, heads, columns]. */
typedef struct blocking {
    rki_messages messages; /* with x and the weights in that shape */
    int64_t heads, width, step;
    rk_tensor *dout, *result; /* `dout` is NULL in the forward pass */
    bool is_for_weights;
} blocking;

static rk_tensor *by_heads(rki_scope *scope, rk_tensor *tensor, int64_t heads, int64_t width) {
    return tensor ? RKI_DO(scope, rk_reshape, tensor, 3, ((int64_t[]){tensor->shape[0], heads, width})) : NULL;
}

static rk_tensor *columns_of(rki_scope *scope, const rk_tensor *tensor, int64_t first, int64_t most) {
    if (scope->status)
        return NULL;
    rki_spec spec = rki_spec_of(tensor);
    spec.shape[2] = rki_min(most, tensor->shape[2] - first);
    return RKI_DO(scope, rki_tensor_view, tensor, &spec, tensor->strides, first * tensor->strides[2]);
}

/* One at a time, so that the sums do not depend on the width of a block. */
static void add_columns(rki_scope *scope, rk_tensor *sums, const rk_tensor *products) {
    for (int64_t column = 0; !scope->status && column < products->shape[2]; column++) {
        rki_scope step;
        rki_scope_open(&step);
        rk_tensor *terms = columns_of(&step, products, column, 1);
        RKI_STEP(&step, rk_binary_in_place(RK_ADD, sums, terms));
        rki_scope_check(scope, rki_scope_close(&step, RK_OK));
    }
}

static rk_tensor *weighted(rki_scope *scope, const rki_messages *messages, rk_tensor *rows) {
    return messages->weights ? rki_times(scope, rows, messages->weights) : rows;
}

static void run_block(rki_scope *scope, const blocking *work, int64_t first) {
    const rki_messages *m = &work->messages;
    rki_segment_attrs to_sources = m->to_targets;
    to_sources.indexing.noun = "source";
    to_sources.num_segments = m->x->shape[0];
    rk_tensor *columns = rki_contiguous(scope, columns_of(scope, m->x, first, work->step), m->x->dtype);
    rk_tensor *rows = rki_spread(scope, &to_sources, columns, m->source), *messages = weighted(scope, m, rows), *block;
    if (work->dout) {
        rk_tensor *dmessages = rki_segment_gradient(
            scope, &m->to_targets, columns_of(scope, work->dout, first, work->step), messages, m->target);
        if (work->is_for_weights) {
            add_columns(scope, work->result, rki_times(scope, dmessages, rows));
            return;
        }
        block = rki_reduce_segments(scope, &to_sources, RK_SEGMENT_SUM, weighted(scope, m, dmessages), m->source);
    } else {
        block = rki_reduce_segments(scope, &m->to_targets, m->to_targets.mode, messages, m->target);
    }
    rk_tensor *place = columns_of(scope, work->result, first, work->step);
    RKI_STEP(scope, rki_copy(place, block));
}

/* Fills in the rest of `work`, and runs its blocks. The gradient of the weights is added to `result`. */
static rk_status run_blocks(rki_scope *scope, blocking *work, rk_tensor *result) {
    rki_messages *m = &work->messages;
    const int64_t num_edges = m->source->size;
    work->heads = m->weights && m->weights->ndim == 2 ? m->weights->shape[1] : 1;
    /* Without any column, one empty block still checks the ids. */
    work->width = rki_product(m->x->shape, 1, m->x->ndim) / rki_max(work->heads, 1);
    work->step =
        rki_max(1, rki_max(m->x->size, rki_tuning.message_block_elements) / rki_max(num_edges * work->heads, 1));
    m->source = rki_sorted_once(scope, m->source);
    m->target = rki_sorted_once(scope, m->target);
    m->x = by_heads(scope, m->x, work->heads, work->width);
    m->weights = by_heads(scope, m->weights, work->heads, 1);
    work->dout = by_heads(scope, work->dout, work->heads, work->width);
    work->result = by_heads(scope, result, work->heads, work->is_for_weights ? 1 : work->width);
    for (int64_t first = 0; first < rki_max(work->width, 1) && !scope->status; first += work->step) {
        rki_scope block;
        rki_scope_open(&block);
        run_block(&block, work, first);
        rki_scope_check(scope, rki_scope_close(&block, RK_OK));
    }
    return scope->status;
}

rk_status rki_reduce_messages(rki_scope *scope, const rki_messages *messages, rk_tensor *result) {
    return run_blocks(scope, &(blocking){.messages = *messages}, result);
}

rk_status rki_messages_gradient(rki_scope *scope, const rki_messages *messages, rk_tensor *dout, bool is_for_weights,
                                rk_tensor *result) {
    blocking work = {.messages = *messages, .dout = dout, .is_for_weights = is_for_weights};
    if (!is_for_weights)
        return run_blocks(scope, &work, result);
    rk_tensor *sums = RKI_DO(scope, rk_full_like, result, NULL, rki_accumulator(result->dtype));
    RKI_STEP(scope, run_blocks(scope, &work, sums));
    RKI_STEP(scope, rki_copy(result, sums));
    return scope->status;
}
