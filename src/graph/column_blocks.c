#include "graph/column_blocks.h"

#include "core/number.h"
#include "core/tuning.h"
#include "dispatch/apply.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/reduce.h"
#include "ops/index/groups.h"

/* A block has a multiple of this many columns, so that it uses the whole of each cache line that it reads. */
#define FEWEST_COLUMNS 16

typedef void block_function(rki_scope *scope, rk_tensor *block, const rki_columns *columns, const void *context);

/* Computes each block, and hands it to the function. Even an empty tensor has one, so that its ids are checked. */
static void for_each_block(rki_scope *scope, rk_tensor *lazy, block_function *function, const void *context) {
    const int64_t width = lazy->shape[lazy->ndim - 1], height = rki_max(rki_tallest_column(lazy), 1);
    const int64_t step = rki_max(1, rki_tuning.message_block_elements / height / FEWEST_COLUMNS) * FEWEST_COLUMNS;
    if (step < width)
        lazy = rki_prepare_columns(scope, lazy);
    rki_columns columns = {0};
    do {
        /* A last column on its own would be summed in another order, so it joins the block before it. */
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

/* ---- Calls ---- */

typedef struct reduction {
    rki_call call;
    int terms;
    rk_tensor *result;
} reduction;

static void reduce_block(rki_scope *scope, rk_tensor *block, const rki_columns *columns, const void *context) {
    const reduction *r = context;
    rki_call call = r->call;
    call.out = rki_view_columns(scope, r->result, columns);
    rki_replace_input(scope, &r->call, &call, 0, call.out);
    rki_replace_input(scope, &r->call, &call, r->terms, block);
    RKI_STEP(scope, rki_apply(&call, NULL));
}

rk_tensor *rki_reduce_in_column_blocks(rki_scope *scope, const rki_call *call, int terms, const rki_spec *spec) {
    rki_grouping own = {0};
    reduction r = {.call = *call, .terms = terms, .result = call->out};
    r.call.grouping = call->grouping ? call->grouping : &own;
    if (!r.result)
        r.result = RKI_DO(scope, rki_tensor_new, call->op->name, spec);
    if (terms != 0 && r.result && !rki_same_elements(r.result, call->inputs[0]))
        RKI_STEP(scope, rki_copy(r.result, call->inputs[0]));
    for_each_block(scope, call->inputs[terms], reduce_block, &r);
    rk_tensor_release(own.groups);
    return r.result;
}

/* ---- Sums along rows ---- */

_Static_assert(FEWEST_COLUMNS % RKI_LANES == 0, "every block starts at the first lane");

typedef struct row_sums {
    int64_t width;
    rk_tensor *lanes, *totals; /* as reduce_flat keeps them for each row */
} row_sums;

static void add_to(rki_scope *scope, rk_tensor *sums, rk_tensor *terms) {
    RKI_STEP(scope, rki_map_into(sums, RKI_MAP_ADD, sums->dtype, 0, (rk_tensor *[]){sums, terms}, 2));
}

static void add_block_to_lanes(rki_scope *scope, rk_tensor *block, const rki_columns *columns, const void *context) {
    const row_sums *r = context;
    const rki_columns own = columns ? *columns : (rki_columns){.count = r->width};
    for (int64_t done = 0; done < own.count && !scope->status; done += RKI_LANES) {
        const int64_t count = rki_min(own.count - done, RKI_LANES), end = own.first + done + count;
        add_to(scope, rki_view_columns(scope, r->lanes, &(rki_columns){.count = count}),
               rki_view_columns(scope, block, &(rki_columns){.first = done, .count = count}));
        if (end == r->width || end % ((int64_t)RKI_LANES * RKI_RUN) == 0) {
            add_to(scope, r->totals, rki_sum_axes(scope, r->lanes, 1u << (r->lanes->ndim - 1)));
            RKI_STEP(scope, rki_copy(r->lanes, rki_number(scope, 0, r->lanes)));
        }
    }
}

rk_tensor *rki_sum_rows_in_column_blocks(rki_scope *scope, rk_tensor *lazy, const rki_spec *spec) {
    const int last = lazy->ndim - 1;
    const rk_dtype accumulator = rki_accumulator(lazy->dtype);
    rki_spec lanes = rki_spec_of(lazy), totals = lanes;
    lanes.shape[last] = RKI_LANES;
    totals.ndim = last;
    const row_sums r = {.width = lazy->shape[last],
                        .lanes = rki_zeros_like(scope, RKI_DO(scope, rki_tensor_meta, "graph", &lanes), accumulator),
                        .totals = rki_zeros_like(scope, RKI_DO(scope, rki_tensor_meta, "graph", &totals), RK_FLOAT64)};
    if (scope->status)
        return NULL;
    for_each_block(scope, lazy, add_block_to_lanes, &r);
    rk_tensor *sums = rki_as(scope, rki_as(scope, r.totals, accumulator), spec->dtype);
    return RKI_DO(scope, rk_reshape, sums, spec->ndim, spec->shape);
}

/* ---- Gradients ---- */

typedef struct coalescing {
    const rk_tensor *packed;
    rk_tensor *weights, *sums;
} coalescing;

static void coalesce_block(rki_scope *scope, rk_tensor *block, const rki_columns *columns, const void *context) {
    const coalescing *c = context;
    rk_tensor *place = rki_view_columns(scope, c->sums, columns), *sums = place;
    rki_reduce_rows_job job = {.terms.weights = rki_data(c->weights)};
    if (place && !rki_as_slab(place, 0, 1, &job.target))
        sums = rki_with_slab(scope, rki_temporary(scope, place, place->dtype), 0, 1, &job.target);
    rki_with_slab(scope, block, 0, block->ndim - c->sums->ndim + 1, &job.terms.source);
    rki_give_groups(c->packed, &job);
    job.target_rows = NULL;
    RKI_STEP(scope, rki_reduce_rows(scope, block->backend, &job));
    if (sums != place)
        RKI_STEP(scope, rki_copy(place, sums));
}

/* A view of the packed groups that starts at one of their arrays. */
static rk_tensor *view_of(rki_scope *scope, const rk_tensor *packed, const int64_t *array, int ndim, int64_t length) {
    const rki_spec spec = {.backend = packed->backend, .dtype = RK_INT64, .ndim = ndim, .shape = {length}};
    return RKI_DO(scope, rki_tensor_view, packed, &spec, NULL, (const char *)array - packed->data);
}

rki_term_rows rki_coalesce_in_column_blocks(rki_scope *scope, rk_tensor *values, rk_tensor *factor,
                                            const rk_tensor *packed, rk_tensor *meta) {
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
    coalescing c = {.packed = packed, .sums = RKI_DO(scope, rki_tensor_new, "graph", &spec)};
    if (factor) {
        c.weights = rki_vector(scope, spec.backend, spec.dtype, rki_count_grouped_ids(packed));
        RKI_STEP(scope, rki_copy(c.weights, factor));
    }
    for_each_block(scope, values, coalesce_block, &c);
    return (rki_term_rows){.terms.source = c.sums,
                           .indices = view_of(scope, packed, groups.rows, 1, spec.shape[0]),
                           .meta = meta,
                           .live_count = has_live_count ? view_of(scope, packed, groups.count, 0, 0) : NULL};
}
