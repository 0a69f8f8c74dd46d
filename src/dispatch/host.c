/* Where tensors meet the program's own memory. rowkit/tensor.h declares these. */
#include "core/mapping.h"
#include "core/number.h"
#include "dispatch/operands.h"
#include "dispatch/unfilled.h"

/* Every byte offset within the tensor must be representable. */
static bool strides_fit(const rki_spec *spec, const int64_t *strides) {
    int64_t span = rki_itemsize(spec->dtype), reach;
    for (int axis = 0; strides && axis < spec->ndim; axis++)
        if (strides[axis] == INT64_MIN ||
            __builtin_mul_overflow(strides[axis] < 0 ? -strides[axis] : strides[axis], spec->shape[axis], &reach) ||
            __builtin_add_overflow(span, reach, &span))
            return false;
    return true;
}

rk_status rk_tensor_wrap(void *data, rk_dtype dtype, int ndim, const int64_t *shape, const rk_wrap_options *options,
                         rk_tensor **result) {
    RKI_READ_OPTIONS("tensor", options);
    rki_spec spec;
    RKI_TRY(rki_require_result("tensor", result));
    RKI_TRY(rki_read_spec("tensor", options->device, dtype, ndim, shape, &spec));
    if (!strides_fit(&spec, options->strides))
        return RKI_FAIL(RK_ERROR_VALUE, "tensor: the strides are too large");
    if (!data && rki_product(spec.shape, 0, ndim) > 0)
        return RKI_FAIL(RK_ERROR_VALUE, "tensor: data is NULL");
    /* Work on other streams must come after whatever the caller has queued on this one to fill the memory. */
    void *stream;
    if (rki_is_gpu(spec.backend))
        RKI_TRY(spec.backend->queue->join_stream(&stream));
    static int64_t nothing;
    return rki_tensor_borrow(&spec, data ? data : &nothing, options, result);
}

rk_status rk_map_file(const rk_tensor_spec *asked, int file, int64_t offset, rk_tensor **result) {
    if (!asked || !result)
        return RKI_FAIL(RK_ERROR_VALUE, "map_file: spec or the result pointer is NULL");
    RKI_TRY(RKI_CHECK_RESERVED("map_file", asked));
    if (asked->device != RK_CPU)
        return RKI_FAIL(RK_ERROR_VALUE, "map_file: a file can be mapped only on the CPU");
    rki_spec spec;
    RKI_TRY(rki_read_spec("map_file", RK_CPU, asked->dtype, asked->ndim, asked->shape, &spec));
    if (rki_product(spec.shape, 0, spec.ndim) == 0)
        return rki_tensor_new("map_file", &spec, result);
    const rk_status status = rki_map_tensor(&spec, file, offset, result);
    return status == RK_ERROR_MEMORY ? rki_read_tensor(&spec, file, offset, result) : status;
}

rk_dtype rk_tensor_dtype(const rk_tensor *tensor) {
    return tensor->dtype;
}

rk_device rk_tensor_device(const rk_tensor *tensor) {
    return tensor->backend->device;
}

int rk_tensor_ndim(const rk_tensor *tensor) {
    return tensor->ndim;
}

bool rk_tensor_is_read_only(const rk_tensor *tensor) {
    return tensor->read_only;
}

static const rk_tensor *reading_size(const rk_tensor *tensor) {
    rki_notify(RKI_SIZE_READ, rki_is_rows(tensor) ? tensor->parts[RKI_META] : tensor);
    return tensor;
}

const int64_t *rk_tensor_shape(const rk_tensor *tensor) {
    return reading_size(tensor)->shape;
}

int64_t rk_tensor_size(const rk_tensor *tensor) {
    return reading_size(tensor)->size;
}

const int64_t *rk_tensor_strides(const rk_tensor *tensor) {
    return reading_size(tensor)->strides;
}

void *rk_tensor_data(const rk_tensor *tensor) {
    if (rki_fill(tensor) != RK_OK)
        return NULL;
    if (!tensor->read_only) {
        atomic_store_explicit(&tensor->storage->is_exported, true, memory_order_relaxed);
        if (!tensor->lineage)
            atomic_store_explicit(&tensor->storage->is_exported_attached, true, memory_order_relaxed);
    }
    rki_notify(RKI_VALUE_READ, tensor);
    return tensor->data;
}

rk_status rk_tensor_read(rk_tensor *tensor, void *buffer, size_t bytes) {
    RKI_TRY(rki_require_dense("read", tensor));
    RKI_TRY(rki_fill(tensor));
    const size_t needed = (size_t)(tensor->size * rki_itemsize(tensor->dtype));
    rki_notify(RKI_VALUE_READ, tensor);
    if (bytes != needed || (bytes && !buffer))
        return RKI_FAIL(RK_ERROR_VALUE, "read: the tensor has %zu bytes, but the buffer has %zu", needed,
                        buffer ? bytes : 0);
    rki_scope scope;
    rki_scope_open(&scope);
    RKI_STEP(&scope, rki_begin_mapped_access("read", &tensor, 1));
    const void *data = rki_data(rki_contiguous(&scope, tensor, tensor->dtype));
    if (bytes)
        RKI_STEP(&scope, rki_download(tensor->backend, buffer, data, bytes));
    return rki_end_mapped_access("read", &tensor, 1, rki_scope_close(&scope, RK_OK));
}
