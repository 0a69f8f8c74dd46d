/* The functions of rowkit/embed.h, other than the monitor's. */
#include "rowkit/embed.h"

#include "core/mapping.h"
#include "core/pool.h"
#include "dispatch/operands.h"
#include "ops/index/rows.h"

void rk_set_long_job_hook(void (*hook)(void)) {
    rki_on_long_job = hook;
}

bool rk_cuda_is_loaded(void) {
    return rki_num_gpus > 0;
}

static rk_status require_result(const char *name, const void *result) {
    return result ? RK_OK : RKI_FAIL(RK_ERROR_VALUE, "%s: a result pointer is NULL", name);
}

rk_status rk_join_stream(const char *caller, rk_device device, void **stream) {
    const rki_backend *backend;
    RKI_TRY(require_result(caller, stream));
    RKI_TRY(rki_find_backend(caller, device, &backend));
    if (rki_is_gpu(backend))
        return backend->queue->join_stream(stream);
    *stream = NULL;
    return RK_OK;
}

rk_status rk_tensor_allocate(const char *caller, rk_dtype dtype, int ndim, const int64_t *shape, void **data,
                             rk_tensor **result) {
    rki_spec spec = {.dtype = dtype, .ndim = ndim};
    if (!data || !result || (ndim > 0 && !shape))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: the shape or a result pointer is NULL", caller);
    for (int axis = 0; axis < ndim && axis < RK_MAX_NDIM; axis++)
        spec.shape[axis] = shape[axis];
    RKI_TRY(rki_find_backend(caller, RK_CPU, &spec.backend));
    RKI_TRY(rki_tensor_new(caller, &spec, result));
    *data = (*result)->data;
    return RK_OK;
}

rk_status rk_map_bytes(int file, int64_t offset, int64_t count, rk_tensor **result) {
    rki_spec spec = {.dtype = RK_UINT8, .ndim = 1, .shape = {count}};
    RKI_TRY(require_result("map_file", result));
    if (count < 1)
        return RKI_FAIL(RK_ERROR_VALUE, "map_file: count is %lld, but must be at least 1", (long long)count);
    RKI_TRY(rki_find_backend("map_file", RK_CPU, &spec.backend));
    return rki_map_tensor(&spec, file, offset, result);
}

rk_status rk_tensor_alias(rk_tensor *tensor, rk_dtype dtype, bool read_only, rk_tensor **result) {
    RKI_TRY(rki_require_dense("alias", tensor));
    RKI_TRY(require_result("alias", result));
    dtype = dtype == RK_DTYPE_DEFAULT ? tensor->dtype : dtype;
    if (rk_dtype_size(dtype) != rk_dtype_size(tensor->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "alias: %s does not have the same size as %s", rk_dtype_name(dtype),
                        rk_dtype_name(tensor->dtype));
    RKI_TRY(rki_tensor_alias(tensor, result));
    (*result)->dtype = dtype;
    (*result)->read_only |= read_only;
    return RK_OK;
}

rk_status rk_tensor_rewrap(rk_tensor *tensor, void (*release)(void *context), void *context, rk_tensor **result) {
    RKI_TRY(rki_require_dense("rewrap", tensor));
    RKI_TRY(require_result("rewrap", result));
    const rki_spec spec = rki_spec_of(tensor);
    const rk_wrap_options options = {
        .strides = tensor->strides, .release = release, .context = context, .read_only = tensor->read_only};
    return rki_tensor_borrow(&spec, tensor->data, &options, result);
}

void rk_tensor_detach(rk_tensor *tensor) {
    tensor->lineage = tensor->id;
}

void rk_tensor_inherit_detachment(rk_tensor *tensor, const rk_tensor *base) {
    tensor->lineage = base->lineage;
}

rk_tensor_layout rk_tensor_peek_layout(const rk_tensor *tensor) {
    return (rk_tensor_layout){
        .shape = tensor->shape, .strides = tensor->strides, .num_bytes = tensor->size * rki_itemsize(tensor->dtype)};
}

rk_status rk_tensor_check_mapping(const char *caller, const rk_tensor *tensor) {
    RKI_TRY(rki_require_dense(caller, tensor));
    return rki_check_mapping(caller, tensor);
}

void rk_tensor_note_read(const rk_tensor *tensor) {
    rki_notify(RKI_VALUE_READ, tensor);
}

uint64_t rk_tensor_write_count(const rk_tensor *tensor) {
    return tensor->storage->version;
}

bool rk_tensor_is_exposed(const rk_tensor *tensor) {
    return rki_is_exposed(tensor);
}

rk_status rk_binary_as(rk_binary_op op, rk_tensor *a, rk_tensor *b, rk_dtype dtype, rk_tensor **result) {
    if (!a || !b || (unsigned)op > RK_DIVIDE)
        return RKI_FAIL(RK_ERROR_VALUE, "binary_as: needs two tensors, and an op from RK_ADD to RK_DIVIDE");
    if (!rk_dtype_is_float(dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "binary_as: dtype is %s, not a float type", rk_dtype_name(dtype));
    return rki_binary_as(op, a, b, dtype, result);
}
