#include "graph/blocks.h"

#include "core/number.h"
#include "core/tuning.h"
#include "graph/flat_rows.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/reduce.h"
#include "ops/index/gather_scatter.h"
#include "ops/index/groups.h"
#include "ops/index/segment_argmax.h"

/* A block with this many columns uses the whole of each cache line that it reads. */
#define FAST_COLUMNS 16

/* ---- Blocks of columns ---- */

static int64_t count_affordable_columns(const rk_tensor *lazy, int64_t most_elements) {
    return most_elements / rki_max(rki_tallest_column(lazy), 1);
}

bool rki_needs_blocks(const rk_tensor *lazy) {
    return count_affordable_columns(lazy, rki_tuning.message_block_elements) < lazy->shape[lazy->ndim - 1];
}

/* Narrow blocks are slow, so only a tensor that would otherwise have fewer than four gets them. A column on its own
 * would be summed in another order. */
static int64_t count_block_columns(const rk_tensor *lazy, int64_t most_elements) {
    const int64_t width = lazy->shape[lazy->ndim - 1], affordable = count_affordable_columns(lazy, most_elements);
    if (affordable >= width)
        return width;
    if (affordable >= FAST_COLUMNS)
        return affordable / FAST_COLUMNS * FAST_COLUMNS;
    return rki_max(rki_max(affordable, rki_min(width / 4, FAST_COLUMNS)), 2);
}

typedef void column_function(rki_scope *scope, rk_tensor *block, const rki_columns *columns, const void *context);

/* Computes each block, and hands it to the function. Even an empty tensor has one, so that its ids are checked. */
static void for_each_column_block(rki_scope *scope, rk_tensor *lazy, int64_t most_elements, column_function *function,
                                  const void *context) {
    if (scope->status)
        return;
    const int64_t width = lazy->shape[lazy->ndim - 1], step = count_block_columns(lazy, most_elements);
    if (step < width)
        lazy = rki_prepare_columns(scope, lazy);
    rki_columns columns = {0};
    do {
        columns.count = width - columns.first <= step + 1 ? width - columns.first : step;
        const rki_columns *own = columns.count == width ? NULL : &columns;
        rki_scope inner;
        rki_scope_open(&inner);
        rk_tensor *block = scope->status ? NULL : RKI_DO(&inner, rki_compute_columns, lazy, own);
        if (block)
            function(&inner, block, own, context);
        rki_scope_check(scope, rki_scope_close(&inner, RK_OK));
        columns.first += columns.count;
    } while (columns.first < width && !scope->status);
}

/* ---- Blocks of groups ---- */

/* Some neighbouring groups, as a smaller problem whose ids count them from 0. */
typedef struct group_block {
    int64_t first, count;
    rk_tensor *rows;      /* the row that each group's ids name */
    rk_tensor *positions; /* of its terms among all */
    rk_tensor *terms;     /* lazy, in the order of the groups */
    rk_tensor *ids, *packed;
} group_block;

typedef void group_function(rki_scope *scope, const group_block *block, const void *context);

/* More blocks of rows mean no more passes over the ids, so they are smaller, and their temporaries stay in the cache.
 */
static int64_t row_block_elements(void) {
    return rki_tuning.message_block_elements / 4;
}

static int64_t count_block_rows(const rk_tensor *flat) {
    return rki_max(row_block_elements() / rki_max(rki_product(flat->shape, 1, flat->ndim), 1), 1);
}

/* A view of the packed groups that starts at one of their arrays. */
static rk_tensor *view_of(rki_scope *scope, const rk_tensor *packed, const int64_t *array, int ndim, int64_t length) {
    const rki_spec spec = {.backend = packed->backend, .dtype = RK_INT64, .ndim = ndim, .shape = {length}};
    return RKI_DO(scope, rki_tensor_view, packed, &spec, NULL, (const char *)array - packed->data);
}

static void fill_in_block(rki_scope *scope, rk_tensor *flat, const rk_tensor *packed, group_block *block) {
    const rki_groups all = rki_unpack_groups(packed);
    const int64_t *offsets = all.offsets + block->first, num_terms = offsets[block->count] - offsets[0];
    block->rows = view_of(scope, packed, all.rows + block->first, 1, block->count);
    block->positions = view_of(scope, packed, all.positions + offsets[0], 1, num_terms);
    block->terms = rki_pick_flat_rows(scope, flat, block->positions);
    block->ids = rki_vector(scope, packed->backend, RK_INT64, num_terms);
    block->packed = block->ids ? rki_new_packed_groups(scope, "graph", block->ids) : NULL;
    if (scope->status)
        return;
    const rki_groups own = rki_unpack_groups(block->packed);
    int64_t *ids = rki_data(block->ids), term = 0;
    for (int64_t group = 0; group < block->count; group++) {
        own.rows[group] = group;
        for (own.offsets[group] = term; term < offsets[group + 1] - offsets[0]; term++) {
            own.positions[term] = term;
            ids[term] = group;
        }
    }
    own.offsets[block->count] = num_terms;
    *own.count = block->count;
}

static bool has_group_blocks(const rk_tensor *lazy, int row_ndim) {
    return !rki_is_gpu(lazy->backend) && rki_needs_blocks(lazy) && rki_can_flatten(lazy, row_ndim);
}

static void for_each_group_block(rki_scope *scope, rk_tensor *lazy, int row_ndim, const rk_tensor *packed,
                                 group_function *function, const void *context) {
    rk_tensor *flat = rki_flatten_lazy(scope, lazy, row_ndim);
    if (scope->status)
        return;
    const rki_groups all = rki_unpack_groups(packed);
    const int64_t most = count_block_rows(flat);
    for (int64_t first = 0, end = 1; first < *all.count && !scope->status; first = end++) {
        while (end < *all.count && all.offsets[end + 1] - all.offsets[first] <= most)
            end++;
        group_block block = {.first = first, .count = end - first};
        rki_scope inner;
        rki_scope_open(&inner);
        fill_in_block(&inner, flat, packed, &block);
        if (!inner.status)
            function(&inner, &block, context);
        rki_scope_check(scope, rki_scope_close(&inner, RK_OK));
    }
}

/* ---- Calls ---- */

/* A scatter starts from input 0, and its terms come after its ids. */
static int input_of_terms(const rki_call *call) {
    return call->op->fusion == RKI_SCATTERS ? 2 : 0;
}

static void apply_to_columns(rki_scope *scope, rk_tensor *block, const rki_columns *columns, const void *context) {
    const rki_call *whole = context;
    rki_call call = *whole;
    call.out = rki_view_columns(scope, whole->out, columns);
    rki_replace_input(scope, whole, &call, 0, call.out);
    rki_replace_input(scope, whole, &call, input_of_terms(whole), block);
    RKI_STEP(scope, rki_apply(&call, NULL));
}

/* `call->out` has a row for each of the block's groups. */
static void apply_to_block(rki_scope *scope, const group_block *block, const rki_call *call) {
    rki_grouping grouping = {.groups = rk_tensor_retain(block->packed), .limit = block->count};
    rki_call changed = *call;
    changed.grouping = &grouping;
    rki_replace_input(scope, call, &changed, 1, block->ids);
    for_each_column_block(scope, block->terms, row_block_elements(), apply_to_columns, &changed);
    rk_tensor_release(grouping.groups);
}

static void apply_to_groups(rki_scope *scope, const group_block *block, const void *context) {
    const rki_call *whole = context;
    rki_call call = *whole;
    rki_segment_attrs attrs;
    if (whole->op->fusion == RKI_SCATTERS) {
        call.out = rki_take(scope, whole->out, block->rows);
    } else {
        attrs = *(const rki_segment_attrs *)whole->attrs;
        rki_spec spec = rki_spec_of(whole->out);
        spec.shape[0] = attrs.num_segments = block->count;
        call.attrs = &attrs;
        call.out = RKI_DO(scope, rki_tensor_new, call.op->name, &spec);
    }
    apply_to_block(scope, block, &call);
    rk_tensor *reduced = rki_finds_winners(call.op) ? rki_take(scope, block->positions, call.out) : call.out;
    RKI_DO(scope, rk_scatter, whole->out, block->rows, reduced, &(rk_scatter_options){.out = whole->out});
}

static void add_to_copied_rows(rki_scope *scope, const group_block *block, const void *context) {
    rki_call call = *(const rki_call *)context;
    call.out = rki_slice_rows(scope, call.out, block->first, block->count);
    apply_to_block(scope, block, &call);
}

/* Any block may run out of memory, so they add to a copy of the groups' rows, which one op then writes back. */
static void add_in_place(rki_scope *scope, const rki_call *call, const rk_tensor *packed) {
    const rki_groups groups = rki_unpack_groups(packed);
    rk_tensor *rows = view_of(scope, packed, groups.rows, 1, *groups.count);
    rki_call copied = *call;
    copied.out = rki_take(scope, call->out, rows);
    for_each_group_block(scope, call->inputs[input_of_terms(call)], call->out->ndim - 1, packed, add_to_copied_rows,
                         &copied);
    RKI_DO(scope, rk_scatter, call->out, rows, copied.out, &(rk_scatter_options){.out = call->out});
}

/* Blocks of columns add to a copy of the whole target, for the same reason. */
static void add_columns_in_place(rki_scope *scope, const rki_call *call) {
    rki_call copied = *call;
    copied.out = rki_copy_of(scope, call->out, call->out->dtype);
    for_each_column_block(scope, call->inputs[input_of_terms(call)], rki_tuning.message_block_elements,
                          apply_to_columns, &copied);
    RKI_STEP(scope, rki_before_writing_on(call->out->backend));
    RKI_STEP(scope, rki_copy(call->out, copied.out));
}

bool rki_is_worth_adding_in_blocks(const rk_tensor *lazy, const rk_tensor *out) {
    return !rki_needs_blocks(lazy) || has_group_blocks(lazy, out->ndim - 1) || out->size < lazy->size;
}

/* The same elements, through a handle whose writes leave the tensor's version alone. A tape must see the whole call
 * before the version rises. On a GPU only replays go by blocks, and they have no tape. */
static rk_tensor *without_version(rki_scope *scope, rk_tensor *out) {
    if (rki_is_gpu(out->backend))
        return out;
    const rki_spec spec = rki_spec_of(out);
    return RKI_DO(scope, rki_tensor_borrow, &spec, out->data, &(rk_wrap_options){.strides = out->strides});
}

rk_tensor *rki_reduce_in_blocks(rki_scope *scope, const rki_call *call, const rki_spec *spec) {
    rk_tensor *terms = call->inputs[input_of_terms(call)];
    const bool adds = call->op->fusion == RKI_SCATTERS;
    rki_grouping own = {0};
    rki_call whole = *call;
    whole.grouping = call->grouping ? call->grouping : &own;
    whole.out = call->out ? without_version(scope, call->out) : RKI_DO(scope, rki_tensor_new, call->op->name, spec);
    rki_id_reader reader;
    const bool goes_by_groups = !scope->status && has_group_blocks(terms, spec->ndim - 1) &&
                                rki_open_ids(scope, call->attrs, call->inputs[1], 0, spec->shape[0], &reader) == RK_OK;
    const rk_tensor *packed = goes_by_groups ? rki_find_groups(scope, &reader, call->grouping) : NULL;
    if (adds && !scope->status && !rki_same_elements(whole.out, call->inputs[0]))
        RKI_STEP(scope, rki_copy(whole.out, call->inputs[0]));
    if (packed && !adds)
        RKI_STEP(scope, rki_zero_new(whole.out));
    if (packed && call->out)
        add_in_place(scope, &whole, packed);
    else if (packed)
        for_each_group_block(scope, terms, spec->ndim - 1, packed, apply_to_groups, &whole);
    else if (call->out && !scope->status && rki_needs_blocks(terms))
        add_columns_in_place(scope, &whole);
    else
        for_each_column_block(scope, terms, rki_tuning.message_block_elements, apply_to_columns, &whole);
    rk_tensor_release(own.groups);
    return call->out ? call->out : whole.out;
}

/* ---- Sums over axes ---- */

/* `flat` has the terms of each row of `sums` in a row of its own. The block gets the terms' rank back, as the mask and
 * the call's attributes need. */
static rk_status sum_rows(const rki_call *call, unsigned mask, rk_tensor *flat, rk_tensor *rows, rk_tensor *sums) {
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    rki_spec spec = rki_spec_of(call->inputs[0]);
    for (int axis = 0; axis <= spec.ndim - flat->ndim; axis++)
        spec.shape[axis] = axis == 0 ? rows->size : 1;
    rk_tensor *block = RKI_DO(s, rki_compute_columns, rki_pick_flat_rows(s, flat, rows), NULL);
    block = RKI_DO(s, rk_reshape, block, spec.ndim, spec.shape);
    rk_tensor *own =
        call->op->fusion == RKI_SUMS ? RKI_EMIT(s, call->op, call->attrs, block) : rki_sum_axes(s, block, mask);
    own = RKI_DO(s, rk_reshape, own, sums->ndim, sums->shape);
    RKI_STEP(s, rki_copy(sums, own));
    return rki_scope_close(s, RK_OK);
}

static void sum_by_rows(rki_scope *scope, const rki_call *call, unsigned mask, int row_ndim, rk_tensor *result) {
    rk_tensor *flat = rki_flatten_lazy(scope, call->inputs[0], row_ndim);
    if (scope->status)
        return;
    const int64_t count = flat->shape[0], step = count_block_rows(flat);
    const rk_tensor *rows = rki_count_up(scope, flat->backend, count, 1);
    const rk_tensor *sums = RKI_DO(scope, rk_reshape, result, 2, ((int64_t[]){count, result->size / count}));
    for (int64_t first = 0; first < count && !scope->status; first += step) {
        rki_scope inner;
        rki_scope_open(&inner);
        rk_tensor *own_rows = rki_slice_rows(&inner, rows, first, rki_min(step, count - first));
        rk_tensor *own_sums = rki_slice_rows(&inner, sums, first, rki_min(step, count - first));
        RKI_STEP(&inner, sum_rows(call, mask, flat, own_rows, own_sums));
        rki_scope_check(scope, rki_scope_close(&inner, RK_OK));
    }
}

rk_tensor *rki_sum_in_blocks(rki_scope *scope, const rki_call *call, unsigned mask, const rki_spec *spec) {
    rk_tensor *lazy = call->inputs[0];
    int leading = mask && lazy->size > 0 && rki_needs_blocks(lazy) ? __builtin_ctz(mask) : 0;
    while (leading > 0 && !rki_can_flatten(lazy, lazy->ndim - leading))
        leading--;
    const bool keeps_columns = call->op->fusion == RKI_SUMS && !(mask >> (lazy->ndim - 1));
    const bool has_long_rows = rki_product(lazy->shape, leading, lazy->ndim) > rki_tuning.message_block_elements;
    if (leading == 0 && !keeps_columns)
        return NULL;
    rki_call whole = *call;
    whole.out = RKI_DO(scope, rki_tensor_new, call->op->name, spec);
    if (leading == 0 || (keeps_columns && has_long_rows))
        for_each_column_block(scope, lazy, rki_tuning.message_block_elements, apply_to_columns, &whole);
    else
        sum_by_rows(scope, call, mask, lazy->ndim - leading, whole.out);
    return whole.out;
}

/* ---- Gradients ---- */

typedef struct coalescing {
    const rk_tensor *packed;
    rk_tensor *factor, *sums;
} coalescing;

static void coalesce_columns(rki_scope *scope, rk_tensor *block, const rki_columns *columns, const void *context) {
    const coalescing *c = context;
    rk_tensor *place = rki_view_columns(scope, c->sums, columns), *sums = place;
    rki_reduce_rows_job job = {0};
    if (c->factor) {
        rk_tensor *weights = rki_vector(scope, block->backend, c->sums->dtype, rki_count_grouped_ids(c->packed));
        RKI_STEP(scope, rki_copy(weights, c->factor));
        job.terms.weights = rki_data(weights);
    }
    if (place && !rki_as_slab(place, 0, 1, &job.target))
        sums = rki_with_slab(scope, rki_temporary(scope, place, place->dtype), 0, 1, &job.target);
    rki_with_slab(scope, block, 0, block->ndim - c->sums->ndim + 1, &job.terms.source);
    rki_give_groups(c->packed, &job);
    job.target_rows = NULL;
    RKI_STEP(scope, rki_reduce_rows(scope, block->backend, &job));
    if (sums != place)
        RKI_STEP(scope, rki_copy(place, sums));
}

static void coalesce_groups(rki_scope *scope, const group_block *block, const void *context) {
    const coalescing *whole = context;
    const coalescing own = {.packed = block->packed,
                            .factor = whole->factor,
                            .sums = rki_slice_rows(scope, whole->sums, block->first, block->count)};
    for_each_column_block(scope, block->terms, row_block_elements(), coalesce_columns, &own);
}

rki_term_rows rki_coalesce_in_blocks(rki_scope *scope, rk_tensor *values, rk_tensor *factor, const rk_tensor *packed,
                                     rk_tensor *meta) {
    if (scope->status)
        return (rki_term_rows){0};
    const rki_groups groups = rki_unpack_groups(packed);
    /* A GPU need not wait for the count if there is room for as many groups as there could be. */
    const bool has_live_count = rki_is_gpu(values->backend) && !rki_is_keyed(meta);
    rki_spec spec = rki_spec_of(meta);
    spec.backend = values->backend;
    spec.dtype = rki_accumulator(values->dtype);
    if (has_live_count)
        spec.shape[0] = rki_min(rki_count_grouped_ids(packed), meta->shape[0]);
    else
        RKI_STEP(scope, rki_download(spec.backend, &spec.shape[0], groups.count, sizeof(int64_t)));
    const coalescing c = {.packed = packed, .factor = factor, .sums = RKI_DO(scope, rki_tensor_new, "graph", &spec)};
    if (has_group_blocks(values, spec.ndim - 1))
        for_each_group_block(scope, values, spec.ndim - 1, packed, coalesce_groups, &c);
    else
        for_each_column_block(scope, values, rki_tuning.message_block_elements, coalesce_columns, &c);
    return (rki_term_rows){.terms.source = c.sums,
                           .indices = view_of(scope, packed, groups.rows, 1, spec.shape[0]),
                           .meta = meta,
                           .live_count = has_live_count ? view_of(scope, packed, groups.count, 0, 0) : NULL};
}
