#include "ops/index/picked_rows.h"

#include "core/mapping.h"
#include "core/number.h"
#include "dispatch/frozen.h"
#include "dispatch/strided.h"
#include "ops/dense/elementwise.h"
#include "ops/dense/views.h"
#include "ops/index/groups.h"

/* ---- Views ---- */

/* Gives a contiguous tensor that shape. */
static rk_tensor *view_as(rki_scope *scope, const rk_tensor *tensor, int ndim, const int64_t *shape) {
    if (scope->status)
        return NULL;
    rki_spec spec = {.backend = tensor->backend, .dtype = tensor->dtype, .ndim = ndim};
    for (int axis = 0; axis < ndim; axis++)
        spec.shape[axis] = shape[axis];
    return RKI_DO(scope, rki_tensor_view, tensor, &spec, NULL, 0);
}

/* A contiguous vector of the elements of `tensor` when it is broadcast to the first `ndim` axes of `shape`. */
static rk_tensor *broadcast_flat(rki_scope *scope, rk_tensor *tensor, int ndim, const int64_t *shape) {
    if (scope->status)
        return NULL;
    rki_spec spec = {.backend = tensor->backend, .dtype = tensor->dtype, .ndim = ndim};
    int64_t strides[RK_MAX_NDIM];
    for (int axis = 0; axis < ndim; axis++)
        spec.shape[axis] = shape[axis];
    rki_broadcast_strides(tensor, ndim, strides);
    rk_tensor *whole = rki_contiguous(scope, RKI_DO(scope, rki_tensor_view, tensor, &spec, strides, 0), spec.dtype);
    return view_as(scope, whole, 1, &(int64_t){rki_product(shape, 0, ndim)});
}

rk_tensor *rki_without_repeats(rki_scope *scope, const rk_tensor *tensor, int ndim, int count) {
    rki_spec spec = {.backend = tensor->backend, .dtype = tensor->dtype, .ndim = ndim};
    int64_t strides[RK_MAX_NDIM];
    rki_broadcast_strides(tensor, ndim, strides);
    for (int axis = 0; axis < ndim; axis++) {
        const int own = axis - (ndim - tensor->ndim);
        const int64_t length = own < 0 ? 1 : tensor->shape[own];
        spec.shape[axis] = axis < count && strides[axis] == 0 ? rki_min(length, 1) : length;
    }
    return RKI_DO(scope, rki_tensor_view, tensor, &spec, strides, 0);
}

rk_tensor *rki_count_up(rki_scope *scope, const rki_backend *backend, int64_t count, int64_t repeats) {
    rk_tensor *numbers = rki_vector(scope, backend, RK_INT64, count * repeats);
    RKI_STEP(scope,
             backend->label_terms(&(rki_segments){.count = count, .num_terms = count * repeats}, rki_data(numbers)));
    return numbers;
}

/* ---- Factors ---- */

rk_tensor *rki_factor_values(rki_scope *scope, rki_factor factor) {
    const rk_gather_options options = {.bounds = RK_BOUNDS_SKIP};
    return factor.rows ? RKI_DO(scope, rk_gather, factor.source, factor.rows, &options) : factor.source;
}

rki_factor rki_pick_rows(rki_scope *scope, const rki_indexing *indexing, rk_tensor *table, rk_tensor *ids) {
    rki_id_reader reader;
    if (rki_open_ids(scope, indexing, ids, 0, table->shape[0], &reader) != RK_OK)
        return (rki_factor){0};
    const rki_factor picked = {.source = table,
                               .rows = view_as(scope, rki_shared_rows(scope, &reader), ids->ndim, ids->shape),
                               .has_skips = indexing->rule.bounds == RK_BOUNDS_SKIP};
    const rki_strided_rows strided = {.tensor = table, .end = 1, .count = ids->size};
    const bool is_at_hand =
        !rki_is_mapped(table) && (rki_as_slab(table, 0, 1, &(rki_slab){0}) || rki_is_worth_copying(&strided));
    return is_at_hand ? picked : (rki_factor){.source = rki_factor_values(scope, picked)};
}

rki_factor rki_without_skips(rki_scope *scope, rki_factor factor) {
    if (!factor.has_skips || scope->status)
        return factor;
    const int64_t num_rows = factor.source->shape[0];
    if (factor.rows->size <= num_rows)
        return (rki_factor){.source = rki_factor_values(scope, factor)};
    /* Gathering one row too many puts a row of zeros after the others. */
    const rki_factor padded = {.source = factor.source,
                               .rows = rki_count_up(scope, factor.rows->backend, num_rows + 1, 1)};
    return (rki_factor){.source = rki_factor_values(scope, padded),
                        .rows = RKI_DO(scope, rk_where, rki_against_zero(scope, RK_LESS, factor.rows),
                                       RKI_DO(scope, rk_scalar_int, num_rows, RK_INT64), factor.rows)};
}

bool rki_has_whole_rows(rki_factor factor, const rki_product_spec *product) {
    const rk_tensor *source = factor.source;
    const int row_ndim = product->spec.ndim - product->leading;
    return (factor.rows ? source->ndim == row_ndim + 1 : source->ndim >= row_ndim) &&
           rki_same_lengths(source->shape + source->ndim - row_ndim, product->spec.shape + product->leading, row_ndim);
}

/* The row of a dense factor that each row of the product reads, or NULL if that is the row of the same number. */
static rk_tensor *broadcast_labels(rki_scope *scope, const rk_tensor *source, const rki_product_spec *product) {
    const int leading = product->leading;
    const int64_t *shape = product->spec.shape, count = rki_product(source->shape, 0, leading);
    int same = 0;
    while (same < leading && source->shape[same] == shape[same])
        same++;
    if (same == leading)
        return NULL;
    if (rki_product(source->shape, same, leading) == 1)
        return rki_count_up(scope, source->backend, count, rki_product(shape, same, leading));
    rk_tensor *numbers = view_as(scope, rki_count_up(scope, source->backend, count, 1), leading, source->shape);
    return broadcast_flat(scope, numbers, leading, shape);
}

/* The same elements as a source with one axis of rows, and with NULL or a vector for its rows. */
static rki_factor flatten(rki_scope *scope, rki_factor factor, const rki_product_spec *product) {
    if (factor.rows) {
        factor.rows = broadcast_flat(scope, factor.rows, product->leading, product->spec.shape);
        return factor;
    }
    rk_tensor *source =
        scope->status ? NULL : rki_without_repeats(scope, factor.source, product->spec.ndim, product->leading);
    if (!source)
        return (rki_factor){0};
    return (rki_factor){.source = rki_merge_leading(scope, source, product->leading),
                        .rows = broadcast_labels(scope, source, product)};
}

void rki_split_heads(rki_slab *slab, int64_t heads) {
    slab->outer = heads;
    slab->width = heads ? slab->width / heads : 0;
    slab->outer_stride = slab->width * rki_itemsize(slab->dtype);
}

rk_status rki_dot_factors(rki_scope *scope, rki_factor a, rki_factor b, const rki_product_spec *product,
                          rk_tensor *result) {
    if (scope->status || result->size == 0)
        return scope->status;
    a = flatten(scope, a, product);
    b = flatten(scope, b, product);
    rki_dot_rows_job job = {.count = rki_product(product->spec.shape, 0, product->leading),
                            .a_rows = rki_data(a.rows),
                            .b_rows = rki_data(b.rows),
                            .dtype = result->dtype,
                            .out = result->data};
    rki_with_slab(scope, a.source, 0, 1, &job.a);
    rki_with_slab(scope, b.source, 0, 1, &job.b);
    RKI_TRY(scope->status);
    rki_split_heads(&job.a, result->size / job.count);
    rki_split_heads(&job.b, result->size / job.count);
    return result->backend->dot_rows(&job);
}

/* ---- The sum of a whole product ---- */

/* reduce_flat adds the sums of such blocks from left to right in float64, and so does one run of reduce_rows. */
#define BLOCK ((int64_t)RKI_LANES * RKI_RUN)
/* The product is computed in pieces of this many blocks, which stay in the cache. */
#define BLOCKS_AT_ONCE 64
_Static_assert(BLOCKS_AT_ONCE <= RKI_RUN, "a piece's sums must be one run");

/* Rows [first, first + count) of a flattened factor. */
static rk_tensor *some_rows(rki_scope *scope, rki_factor factor, int64_t first, int64_t count) {
    rk_tensor **whole = factor.rows ? &factor.rows : &factor.source;
    rki_spec spec = rki_spec_of(*whole);
    spec.shape[0] = count;
    *whole = RKI_DO(scope, rki_tensor_view, *whole, &spec, (*whole)->strides, first * (*whole)->strides[0]);
    return scope->status ? NULL : rki_factor_values(scope, factor);
}

/* Adds the sums of the blocks in elements [begin, end) of the product to a float64 total. */
static rk_status add_blocks(rki_factor a, rki_factor b, int64_t begin, int64_t end, rk_tensor *total) {
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    const rki_backend *backend = total->backend;
    const rk_dtype type = rki_compute_type(a.source->dtype);
    const int64_t width = rki_product(a.source->shape, 1, a.source->ndim), size = rki_itemsize(type);
    const int64_t first = begin / width, count = rki_ceil_div(end, width) - first;
    const int64_t num_whole = (end - begin) / BLOCK, rest = (end - begin) % BLOCK, num_blocks = num_whole + (rest > 0);
    const rk_tensor *products =
        rki_contiguous(s, rki_times(s, some_rows(s, a, first, count), some_rows(s, b, first, count)), type);
    rk_tensor *sums = rki_vector(s, backend, type, num_blocks);
    if (s->status)
        return rki_scope_close(s, RK_OK);
    const char *data = products->data + (begin - first * width) * size;
    if (num_whole > 0)
        RKI_STEP(s, backend->reduce_flat(&(rki_reduce_flat_job){
                        .dtype = type, .count = num_whole, .length = BLOCK, .data = data, .out = sums->data}));
    if (rest > 0)
        RKI_STEP(s, backend->reduce_flat(&(rki_reduce_flat_job){.dtype = type,
                                                                .count = 1,
                                                                .length = rest,
                                                                .data = data + num_whole * BLOCK * size,
                                                                .out = sums->data + num_whole * size}));
    rki_reduce_rows_job job = {.terms.segments = {.count = 1, .num_terms = num_blocks},
                               .terms.source =
                                   rki_matrix(rki_data(rki_contiguous(s, sums, RK_FLOAT64)), RK_FLOAT64, num_blocks, 1),
                               .sink = RKI_SINK_ADD,
                               .target = rki_matrix(total->data, RK_FLOAT64, 1, 1)};
    RKI_STEP(s, rki_reduce_rows(s, backend, &job));
    return rki_scope_close(s, RK_OK);
}

rk_status rki_sum_whole_product(rki_scope *scope, rki_factor a, rki_factor b, const rki_product_spec *product,
                                rk_tensor *result) {
    const int64_t size = rki_product(product->spec.shape, 0, product->spec.ndim), step = BLOCKS_AT_ONCE * BLOCK;
    a = flatten(scope, a, product);
    b = flatten(scope, b, product);
    rk_tensor *total = rki_temporary(scope, result, RK_FLOAT64);
    RKI_STEP(scope, rki_zero_new(total));
    for (int64_t begin = 0; begin < size; begin += step)
        RKI_STEP(scope, add_blocks(a, b, begin, rki_min(begin + step, size), total));
    RKI_STEP(scope, rki_copy(result, rki_contiguous(scope, total, rki_compute_type(result->dtype))));
    return scope->status;
}

/* ---- Scaled rows ---- */

/* A span may have the addresses of another source, but it holds and stands for its own members alone. */
bool rki_share_source(const rki_scaled_rows *parts, int count) {
    const rk_tensor *first = parts[0].source;
    for (int i = 1; i < count; i++)
        if (!rki_same_elements(parts[i].source, first) || parts[i].source->storage->members != first->storage->members)
            return false;
    return true;
}

bool rki_scale_rows(rki_scope *scope, rki_factor rows, rk_tensor *scale, const rki_product_spec *product,
                    bool may_have_heads, rki_scaled_rows *terms) {
    const int ndim = product->spec.ndim, leading = product->leading;
    *terms = (rki_scaled_rows){0};
    if (scope->status || !rki_has_whole_rows(rows, product))
        return false;
    if (scale) {
        scale = rki_without_repeats(scope, rki_on(scope, scale, product->spec.backend), ndim, ndim);
        if (!scale)
            return false;
        const bool has_heads = rki_product(scale->shape, leading, ndim) != 1;
        if (has_heads && (!may_have_heads || scale->shape[ndim - 1] != 1))
            return false;
        rki_spec spec = rki_spec_of(scale);
        spec.ndim = has_heads ? ndim - 1 : leading;
        const int64_t *shape = product->spec.shape;
        rk_tensor *flat =
            broadcast_flat(scope, RKI_DO(scope, rki_tensor_view, scale, &spec, scale->strides, 0), spec.ndim, shape);
        const int64_t by_head[] = {rki_product(shape, 0, leading), rki_product(shape, leading, spec.ndim)};
        terms->weights = has_heads ? view_as(scope, flat, 2, by_head) : flat;
    }
    rows = flatten(scope, rki_without_skips(scope, rows), product);
    terms->source = rows.source;
    terms->labels = rows.rows;
    return scope->status == RK_OK;
}

rki_scaled_rows rki_spell_out(rki_scope *scope, rki_scaled_rows terms) {
    if (scope->status)
        return (rki_scaled_rows){0};
    const rk_dtype dtype = terms.source->dtype;
    if (!terms.labels)
        terms.labels = rki_count_up(scope, terms.source->backend, terms.source->shape[0], 1);
    if (!terms.weights)
        terms.weights = RKI_DO(scope, rk_full_like, terms.labels, RKI_DO(scope, rk_scalar, 1, dtype), dtype);
    return terms;
}

/* The job has its source and target, and the weights are in the order of its terms. */
static void give_weights(rki_scope *scope, rk_tensor *weights, rki_reduce_rows_job *job) {
    if (!weights || scope->status)
        return;
    if (weights->ndim == 2) {
        rki_split_heads(&job->terms.source, weights->shape[1]);
        rki_split_heads(&job->target, weights->shape[1]);
        job->terms.has_heads = true;
    }
    job->terms.weights = rki_data(rki_contiguous(scope, weights, rki_accumulator(job->terms.source.dtype)));
    job->terms.rounds_products = rki_is_half(job->terms.source.dtype);
}

void rki_give_addends(rki_scope *scope, const rk_tensor *labels, rk_tensor *weights, rki_reduce_rows_job *job) {
    if (scope->status)
        return;
    job->terms.rows = NULL;
    job->terms.addends =
        (rki_addends){.count = labels->shape[1],
                      .rows = rki_data(labels),
                      .weights = rki_data(rki_contiguous(scope, weights, rki_accumulator(job->terms.source.dtype)))};
}

static bool are_frozen(const rk_tensor *values, const rk_tensor *packed) {
    return rki_is_frozen(values) && rki_is_frozen(packed);
}

/* The values of the terms, or their rows if `is_matrix`, in the order of the groups. */
static rk_tensor *in_group_order(rki_scope *scope, rk_tensor *values, bool is_matrix, const rk_tensor *packed) {
    const rki_memo_key key = {
        .kind = RKI_MEMO_IN_GROUP_ORDER, .limit = is_matrix ? values->shape[1] : -1, .other = packed->storage->id};
    rk_tensor *ordered = are_frozen(values, packed) ? rki_recall(scope, values, key) : NULL;
    if (ordered)
        return ordered;
    const rki_spec vector = {
        .backend = packed->backend, .dtype = RK_INT64, .ndim = 1, .shape = {rki_count_grouped_ids(packed)}};
    int64_t *positions = rki_unpack_groups(packed).positions;
    if (is_matrix)
        ordered = rki_factor_values(scope, (rki_factor){.source = values,
                                                        .rows = RKI_DO(scope, rki_tensor_view, packed, &vector, NULL,
                                                                       (char *)positions - packed->data)});
    else
        ordered = rki_permuted(scope, rki_contiguous(scope, values, values->dtype), positions, vector.shape[0]);
    return are_frozen(values, packed) ? rki_remember(scope, values, key, ordered) : ordered;
}

rk_status rki_take_groups(rki_scope *scope, const rk_tensor *packed, rk_tensor *labels, rk_tensor *weights,
                          rki_reduce_rows_job *job) {
    RKI_TRY(scope->status);
    rki_give_groups(packed, job);
    if (labels && labels->ndim == 2) {
        rki_give_addends(scope, in_group_order(scope, labels, true, packed),
                         in_group_order(scope, weights, true, packed), job);
        return scope->status;
    }
    const bool has_heads = weights && weights->ndim == 2;
    if (labels && !has_heads && !are_frozen(labels, packed))
        job->terms.labels = rki_data(labels);
    else if (labels)
        job->terms.rows = rki_data(in_group_order(scope, labels, false, packed));
    if (weights)
        give_weights(scope, in_group_order(scope, weights, has_heads, packed), job);
    return scope->status;
}

rk_status rki_take_groups_in_place(rki_scope *scope, const rk_tensor *packed, rk_tensor *labels, rk_tensor *weights,
                                   rki_reduce_rows_job *job) {
    RKI_TRY(scope->status);
    const bool has_ordered_labels = labels && (labels->ndim == 2 || are_frozen(labels, packed));
    if (!rki_is_gpu(packed->backend) || !weights || weights->ndim != 1 || has_ordered_labels ||
        are_frozen(weights, packed))
        return rki_take_groups(scope, packed, labels, weights, job);
    RKI_TRY(rki_take_groups(scope, packed, labels, NULL, job));
    give_weights(scope, weights, job);
    job->terms.has_weights_by_row = true;
    return scope->status;
}

/* Takes labels or weights for [outer, length, inner] terms, and gives them for [outer, inner, length]. */
static rk_tensor *with_length_last(rki_scope *scope, rk_tensor *values, int64_t outer, int64_t length, int64_t inner) {
    if (!values)
        return NULL;
    const int64_t shape[] = {outer, length, inner, rki_product(values->shape, 1, values->ndim)}, axes[] = {0, 2, 1, 3};
    rk_tensor *swapped = RKI_DO(scope, rk_transpose, view_as(scope, values, 4, shape), 4, axes);
    return view_as(scope, rki_contiguous(scope, swapped, values->dtype), values->ndim, values->shape);
}

bool rki_sum_scaled_rows(rki_scope *scope, rki_scaled_rows terms, const rki_product_spec *product, unsigned mask,
                         rk_tensor *result) {
    const int64_t *shape = product->spec.shape, width = rki_product(shape, product->leading, product->spec.ndim);
    int64_t outer = 1, length = 1, inner = 1;
    for (int axis = 0; axis < product->spec.ndim; axis++) {
        const bool is_summed = mask >> axis & 1;
        if (is_summed && shape[axis] != 1 && (axis >= product->leading || inner != 1))
            return false;
        if (axis < product->leading)
            *(is_summed ? &length : length == 1 ? &outer : &inner) *= shape[axis];
    }
    /* rk_reduce sums contiguous elements in another order. */
    if (inner * width <= 1 || outer * length == 0)
        return false;
    if (inner > 1) {
        terms = rki_spell_out(scope, terms);
        terms.labels = with_length_last(scope, terms.labels, outer, length, inner);
        terms.weights = with_length_last(scope, terms.weights, outer, length, inner);
    }
    rki_reduce_rows_job job = {.terms.segments = {.count = outer * inner, .num_terms = outer * inner * length},
                               .terms.rows = rki_data(terms.labels),
                               .target = rki_matrix(result->data, result->dtype, outer * inner, width)};
    rki_with_slab(scope, terms.source, 0, 1, &job.terms.source);
    give_weights(scope, terms.weights, &job);
    RKI_STEP(scope, rki_reduce_rows(scope, result->backend, &job));
    return true;
}
