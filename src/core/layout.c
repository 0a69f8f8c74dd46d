#include "core/layout.h"

static int64_t length_from_end(int ndim, const int64_t *shape, int distance) {
    return distance <= ndim ? shape[ndim - distance] : 1;
}

rk_status rki_broadcast(const char *name, const rk_tensor *tensor, rki_spec *spec) {
    rki_spec wider = *spec;
    wider.ndim = tensor->ndim > spec->ndim ? tensor->ndim : spec->ndim;
    for (int distance = 1; distance <= wider.ndim; distance++) {
        const int64_t a = length_from_end(spec->ndim, spec->shape, distance);
        const int64_t b = length_from_end(tensor->ndim, tensor->shape, distance);
        if (a != b && a != 1 && b != 1)
            return RKI_FAIL(RK_ERROR_VALUE, "%s: shapes %s and %s do not broadcast", name, RKI_SHAPE_TEXT(spec),
                            RKI_SHAPE_TEXT(tensor));
        wider.shape[wider.ndim - distance] = a == 1 ? b : a;
    }
    *spec = wider;
    return RK_OK;
}

void rki_broadcast_strides(const rk_tensor *tensor, int ndim, int64_t *strides) {
    for (int axis = 0; axis < ndim; axis++) {
        const int own = axis - (ndim - tensor->ndim);
        strides[axis] = own >= 0 && tensor->shape[own] != 1 ? tensor->strides[own] : 0;
    }
}

/* Finds the one stride that steps through axes [begin, end). Leaves *stride alone if they hold a single position. */
static bool merge_axes(const rk_tensor *tensor, int begin, int end, int64_t *stride) {
    int64_t length = 1;
    for (int axis = end - 1; axis >= begin; axis--) {
        int64_t expected;
        if (tensor->shape[axis] == 1)
            continue;
        if (length == 1)
            *stride = tensor->strides[axis];
        else if (__builtin_mul_overflow(*stride, length, &expected) || tensor->strides[axis] != expected)
            return false;
        length *= tensor->shape[axis];
    }
    return true;
}

bool rki_as_unaligned_slab(const rk_tensor *tensor, int begin, int end, rki_slab *slab) {
    const int64_t itemsize = rki_itemsize(tensor->dtype);
    slab->data = tensor->data;
    slab->dtype = tensor->dtype;
    slab->outer = rki_product(tensor->shape, 0, begin);
    slab->rows = rki_product(tensor->shape, begin, end);
    slab->width = rki_product(tensor->shape, end, tensor->ndim);
    slab->row_stride = slab->width * itemsize;
    slab->outer_stride = slab->rows * slab->row_stride;
    if (tensor->size == 0)
        return true;
    int64_t element_stride = itemsize;
    return merge_axes(tensor, end, tensor->ndim, &element_stride) && element_stride == itemsize &&
           merge_axes(tensor, begin, end, &slab->row_stride) && merge_axes(tensor, 0, begin, &slab->outer_stride);
}

bool rki_as_slab(const rk_tensor *tensor, int begin, int end, rki_slab *slab) {
    if (!rki_as_unaligned_slab(tensor, begin, end, slab))
        return false;
    const int64_t address_bits = (int64_t)(intptr_t)slab->data | slab->row_stride | slab->outer_stride;
    return tensor->size == 0 || (address_bits & (rki_itemsize(slab->dtype) - 1)) == 0;
}

bool rki_is_contiguous(const rk_tensor *tensor) {
    int64_t expected = rki_itemsize(tensor->dtype);
    if (tensor->size == 0)
        return true;
    if ((intptr_t)tensor->data & (expected - 1))
        return false;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] != 1 && tensor->strides[axis] != expected)
            return false;
        expected *= tensor->shape[axis];
    }
    return true;
}

bool rki_same_elements(const rk_tensor *a, const rk_tensor *b) {
    if (a->data != b->data || a->dtype != b->dtype || a->backend != b->backend || !RKI_SAME_SHAPE(a, b))
        return false;
    for (int axis = 0; axis < a->ndim; axis++)
        if (a->shape[axis] != 1 && a->strides[axis] != b->strides[axis])
            return false;
    return true;
}

rki_extent rki_extent_of(const rk_tensor *tensor) {
    rki_extent bytes = {(uintptr_t)tensor->data, (uintptr_t)tensor->data + (uintptr_t)rki_itemsize(tensor->dtype)};
    for (int axis = 0; axis < tensor->ndim; axis++) {
        const int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis];
        *(reach < 0 ? &bytes.begin : &bytes.end) += (uintptr_t)reach;
    }
    return bytes;
}

bool rki_may_overlap(const rk_tensor *a, const rk_tensor *b) {
    for (rk_tensor *const *member = a->storage->members; member && *member; member++)
        if (rki_may_overlap(*member, b))
            return true;
    if (a->storage->members || a->size <= 0 || b->size <= 0 || a->backend != b->backend)
        return false;
    if (a->storage != b->storage && a->storage->block.data && b->storage->block.data)
        return false;
    const rki_extent first = rki_extent_of(a), second = rki_extent_of(b);
    return first.begin < second.end && second.begin < first.end;
}
