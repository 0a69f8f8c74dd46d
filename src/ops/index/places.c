#include "ops/index/places.h"

#include "core/number.h"

#include <inttypes.h>

static rk_status check_batch(const rki_indexing *indexing, const rk_tensor *x, const rk_tensor *ids, int64_t most) {
    const int64_t batch_dims = indexing->batch_dims;
    if (batch_dims < 0 || batch_dims > most)
        return RKI_FAIL(RK_ERROR_VALUE,
                        "%s: batch_dims is %" PRId64 ", but %sshapes %s and %s allow only 0 to %" PRId64,
                        indexing->name, batch_dims, indexing->form == RKI_ON_AXIS ? "the axis and " : "",
                        RKI_SHAPE_TEXT(x), RKI_SHAPE_TEXT(ids), most);
    if (!rki_same_lengths(x->shape, ids->shape, (int)batch_dims))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: with batch_dims %" PRId64 ", shapes %s and %s must begin alike",
                        indexing->name, batch_dims, RKI_SHAPE_TEXT(x), RKI_SHAPE_TEXT(ids));
    return RK_OK;
}

static rk_status axis_shape(const rki_indexing *indexing, const rk_tensor *x, const rk_tensor *ids, rki_spec *spec) {
    int axis;
    RKI_TRY(rki_resolve_axis(indexing->name, indexing->axis, x->ndim, &axis));
    RKI_TRY(check_batch(indexing, x, ids, rki_min(axis, ids->ndim)));
    RKI_TRY(rki_check_ndim(indexing->name, x->ndim - 1 + ids->ndim - indexing->batch_dims));
    spec->ndim = 0;
    for (int i = 0; i < axis; i++)
        spec->shape[spec->ndim++] = x->shape[i];
    for (int i = (int)indexing->batch_dims; i < ids->ndim; i++)
        spec->shape[spec->ndim++] = ids->shape[i];
    for (int i = axis + 1; i < x->ndim; i++)
        spec->shape[spec->ndim++] = x->shape[i];
    return RK_OK;
}

static rk_status element_shape(const rki_indexing *indexing, const rk_tensor *x, const rk_tensor *ids, rki_spec *spec) {
    int axis;
    RKI_TRY(rki_resolve_axis(indexing->name, indexing->axis, x->ndim, &axis));
    bool fits = ids->ndim == x->ndim;
    for (int i = 0; fits && i < x->ndim; i++)
        fits = i == axis || ids->shape[i] <= x->shape[i];
    if (!fits)
        return RKI_FAIL(RK_ERROR_VALUE,
                        "%s: ids of shape %s must have the rank of x's shape %s, and be no longer on any axis but %d",
                        indexing->name, RKI_SHAPE_TEXT(ids), RKI_SHAPE_TEXT(x), axis);
    spec->ndim = ids->ndim;
    memcpy(spec->shape, ids->shape, sizeof spec->shape);
    return RK_OK;
}

static rk_status tuple_shape(const rki_indexing *indexing, const rk_tensor *x, const rk_tensor *ids, rki_spec *spec) {
    if (ids->ndim == 0)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: ids are 0-d, but need a last axis to hold their tuples", indexing->name);
    RKI_TRY(check_batch(indexing, x, ids, rki_min(x->ndim, ids->ndim - 1)));
    const int64_t depth = ids->shape[ids->ndim - 1], end = indexing->batch_dims + rki_min(depth, RK_MAX_NDIM + 1);
    if (end > x->ndim)
        return RKI_FAIL(RK_ERROR_VALUE,
                        "%s: ids of shape %s hold tuples of %" PRId64 ", but x of shape %s has only %d axes for them",
                        indexing->name, RKI_SHAPE_TEXT(ids), depth, RKI_SHAPE_TEXT(x),
                        x->ndim - (int)indexing->batch_dims);
    if (depth != indexing->depth)
        return RKI_FAIL(RK_ERROR_VALUE,
                        "%s: ids hold tuples of %" PRId64 ", but the graph was recorded with tuples of %d",
                        indexing->name, depth, indexing->depth);
    RKI_TRY(rki_check_ndim(indexing->name, ids->ndim - 1 + x->ndim - end));
    spec->ndim = 0;
    for (int i = 0; i < ids->ndim - 1; i++)
        spec->shape[spec->ndim++] = ids->shape[i];
    for (int i = (int)end; i < x->ndim; i++)
        spec->shape[spec->ndim++] = x->shape[i];
    return RK_OK;
}

rk_status rki_gather_shape(const rki_indexing *indexing, const rk_tensor *x, const rk_tensor *ids, rki_spec *spec) {
    RKI_TRY(rki_check_ids(indexing, ids));
    switch (indexing->form) {
    case RKI_ON_AXIS: return axis_shape(indexing, x, ids, spec);
    case RKI_BY_ELEMENT: return element_shape(indexing, x, ids, spec);
    default: return tuple_shape(indexing, x, ids, spec);
    }
}

int rki_read_depth(const rk_tensor *ids) {
    if (!ids || ids->ndim == 0)
        return 0;
    rki_notify(RKI_DEPTH_READ, ids);
    return (int)rki_min(ids->shape[ids->ndim - 1], RK_MAX_NDIM + 1);
}

/* The row, in axes [0, end) of `x`, of each element's or tuple's place. */
static rk_tensor *locate(rki_scope *scope, const rki_indexing *indexing, const rk_tensor *x, rk_tensor *ids,
                         const rki_places *places) {
    const bool by_tuple = indexing->form == RKI_BY_TUPLE;
    const int first = by_tuple ? (int)indexing->batch_dims : rki_axis_of(indexing, x);
    rki_locate_job job = {.depth = by_tuple ? indexing->depth : 1, .ndim = places->end_in_slices};
    for (int part = 0; part < job.depth; part++) {
        job.limits[part] = x->shape[first + part];
        job.steps[part] = rki_product(x->shape, first + part + 1, places->end);
    }
    for (int axis = 0; axis < job.ndim; axis++) {
        job.shape[axis] = ids->shape[axis];
        const bool is_shared_with_x = by_tuple ? axis < first : axis != first;
        job.strides[axis] = is_shared_with_x ? rki_product(x->shape, axis + 1, places->end) : 0;
    }
    job.count = rki_product(job.shape, 0, job.ndim);
    rk_tensor *rows = rki_vector(scope, x->backend, RK_INT64, job.count);
    rki_id_reader reader;
    if (rki_open_tuples(scope, indexing, ids, first, job.limits, job.depth, &reader) != RK_OK)
        return NULL;
    job.ids = reader.ids;
    job.rows = rki_data(rows);
    RKI_STEP(scope, rki_explain_ids(&reader, x->backend->locate(&job)));
    return rows;
}

rk_status rki_open_places(rki_scope *scope, const rki_indexing *indexing, const rk_tensor *x, rk_tensor *ids,
                          rki_places *places) {
    if (indexing->form == RKI_ON_AXIS) {
        places->begin = rki_axis_of(indexing, x);
        places->end = places->begin + 1;
        places->end_in_slices = places->begin + ids->ndim;
        return rki_open_ids(scope, indexing, ids, places->begin, x->shape[places->begin], &places->reader);
    }
    const bool by_tuple = indexing->form == RKI_BY_TUPLE;
    places->begin = 0;
    places->end = by_tuple ? (int)indexing->batch_dims + indexing->depth : x->ndim;
    places->end_in_slices = by_tuple ? ids->ndim - 1 : ids->ndim;
    rk_tensor *rows = locate(scope, indexing, x, ids, places);
    RKI_TRY(scope->status);
    const rki_indexing located = rki_ids_of(indexing->name, RK_BOUNDS_SKIP);
    return rki_open_ids(scope, &located, rows, 0, rki_product(x->shape, 0, places->end), &places->reader);
}
