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

rk_tensor *rki_copy_without_repeats(rki_scope *scope, const rk_tensor *tensor, rk_dtype dtype) {
    rki_spec spec = rki_spec_of(tensor);
    spec.dtype = dtype;
    const rk_tensor *copy = rki_copy_of(scope, rki_without_repeats(scope, tensor, spec.ndim, spec.ndim), spec.dtype);
    if (!copy)
        return NULL;
    int64_t strides[RK_MAX_NDIM];
    rki_broadcast_strides(copy, spec.ndim, strides);
    return RKI_DO(scope, rki_tensor_view, copy, &spec, strides, 0);
}

rk_tensor *rki_count_up(rki_scope *scope, const rki_backend *backend, int64_t count, int64_t repeats) {
    rk_tensor *numbers = rki_vector(scope, backend, RK_INT64, count * repeats);
    RKI_STEP(scope,
             backend->label_terms(&(rki_segments){.count = count, .num_terms = count * repeats}, rki_data(numbers)));
    return numbers;
}

/* ---- Factors ---- */

rk_tensor *rki_factor_values(rki_scope *scope, rki_factor factor) {
    rk_tensor *codes = rki_codes_of(factor.source);
    if (codes) {
        const rk_embedding_lookup_options options = {.bounds = RK_BOUNDS_SKIP,
                                                     .quantization = rki_quantization_of(factor.source)};
        return RKI_DO(scope, rk_embedding_lookup, codes, factor.rows, &options);
    }
    const rk_gather_options options = {.bounds = RK_BOUNDS_SKIP};
    return factor.rows ? RKI_DO(scope, rk_gather, factor.source, factor.rows, &options) : factor.source;
}

rk_tensor *rki_distinct(rki_scope *scope, rk_tensor *ids, rk_tensor **places) {
    rk_tensor *inverse = NULL;
    /* Each of the two orders is the cheaper one on its device. */
    const rk_unique_options options = {.keep_order = !rki_is_gpu(ids->backend), .inverse = &inverse};
    rk_tensor *distinct = RKI_DO(scope, rk_unique, ids, &options);
    *places = RKI_DO(scope, rki_tensor_alias, inverse);
    rk_tensor_release(inverse);
    return distinct;
}

/* Most rows of a span, or of its decoded view, must not be read. */
static bool is_span(const rk_tensor *source) {
    const rk_tensor *codes = rki_codes_of(source);
    return (codes ? codes : source)->storage->members != NULL;
}

rki_factor rki_copy_rows(rki_scope *scope, rki_factor factor) {
    if (scope->status)
        return (rki_factor){0};
    const rki_backend *backend = factor.rows->backend;
    rk_tensor *rows = factor.rows;
    rki_factor wanted = {.source = factor.source}, copy = {0};
    if (!rki_is_gpu(backend)) {
        wanted.rows = rki_distinct(scope, rows, &copy.rows);
    } else if (rows->size > factor.source->shape[0] && !is_span(factor.source)) {
        /* Gathering one row too many puts a row of zeros after the others, for the skips. */
        const int64_t num_rows = factor.source->shape[0];
        wanted.rows = rki_count_up(scope, backend, num_rows + 1, 1);
        copy.rows = RKI_DO(scope, rk_where, rki_against_zero(scope, RK_LESS, rows),
                           RKI_DO(scope, rk_scalar_int, num_rows, RK_INT64), rows);
    } else {
        wanted.rows = view_as(scope, rows, 1, &rows->size);
        copy.rows = view_as(scope, rki_count_up(scope, backend, rows->size, 1), rows->ndim, rows->shape);
    }
    copy.source = rki_factor_values(scope, wanted);
    return copy;
}

rki_factor rki_convert_factor(rki_scope *scope, rki_factor factor, rk_dtype dtype) {
    if (scope->status || factor.source->dtype == dtype)
        return factor;
    if (!factor.rows)
        return (rki_factor){.source = rki_copy_without_repeats(scope, factor.source, dtype)};
    const rki_factor copy = rki_copy_rows(scope, factor);
    return (rki_factor){.source = rki_as(scope, copy.source, dtype), .rows = copy.rows};
}

rki_factor rki_pick_rows(rki_scope *scope, const rki_indexing *indexing, rk_tensor *table, rk_tensor *ids) {
    rki_id_reader reader;
    if (rki_open_ids(scope, indexing, ids, 0, table->shape[0], &reader) != RK_OK)
        return (rki_factor){0};
    const rki_factor picked = {.source = table,
                               .rows = view_as(scope, rki_shared_rows(scope, &reader), ids->ndim, ids->shape),
                               .has_skips = indexing->rule.bounds == RK_BOUNDS_SKIP};
    rki_slab slab;
    if (rki_as_slab(table, 0, 1, &slab)) {
        if (picked.rows && rki_is_mapped(table))
            rki_request_rows(table, &slab, rki_data(picked.rows), ids->size);
        return picked;
    }
    const rki_strided_rows strided = {.tensor = table, .end = 1, .count = ids->size};
    return rki_is_worth_copying(&strided) ? picked : rki_copy_rows(scope, picked);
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

rki_factor rki_flatten_factor(rki_scope *scope, rki_factor factor, const rki_product_spec *product) {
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

/* ---- Scaled rows ---- */

/* A span may have the addresses of another source, but it holds and stands for its own members alone. */
static bool are_one_source(const rk_tensor *a, const rk_tensor *b) {
    if (!rki_same_elements(a, b) || a->storage->code_bits != b->storage->code_bits)
        return false;
    return rki_codes_of(a) ? are_one_source(rki_codes_of(a), rki_codes_of(b))
                           : a->storage->members == b->storage->members;
}

bool rki_share_source(const rki_scaled_rows *parts, int count) {
    for (int i = 1; i < count; i++)
        if (!are_one_source(parts[i].source, parts[0].source))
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
    rows = rki_flatten_factor(scope, rows, product);
    terms->source = rows.source;
    terms->labels = rows.rows;
    return scope->status == RK_OK;
}

rki_scaled_rows rki_decode_terms(rki_scope *scope, rki_scaled_rows terms) {
    if (!rki_codes_of(terms.source))
        return terms;
    const rki_factor copy = rki_copy_rows(scope, (rki_factor){.source = terms.source, .rows = terms.labels});
    return (rki_scaled_rows){.source = copy.source, .labels = copy.rows, .weights = terms.weights};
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

static void give_addends(rki_scope *scope, const rk_tensor *labels, rk_tensor *weights, rki_reduce_rows_job *job) {
    if (scope->status)
        return;
    job->terms.rows = NULL;
    job->terms.addends =
        (rki_addends){.count = labels->shape[1],
                      .rows = rki_data(labels),
                      .weights = rki_data(rki_contiguous(scope, weights, rki_accumulator(job->terms.source.dtype)))};
}

void rki_give_terms(rki_scope *scope, const rk_tensor *labels, rk_tensor *weights, rki_reduce_rows_job *job) {
    if (labels && labels->ndim == 2) {
        give_addends(scope, labels, weights, job);
        return;
    }
    job->terms.rows = rki_data(labels);
    give_weights(scope, weights, job);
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
        give_addends(scope, in_group_order(scope, labels, true, packed), in_group_order(scope, weights, true, packed),
                     job);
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
                               .target = rki_matrix(result->data, result->dtype, outer * inner, width)};
    rki_give_source(scope, terms.source, 1, &job.terms);
    rki_give_terms(scope, terms.labels, terms.weights, &job);
    RKI_STEP(scope, rki_reduce_rows(scope, result->backend, &job));
    return true;
}
