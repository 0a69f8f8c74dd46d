/* The functions of rowkit/embed.h, other than the monitor's and the two that are ops. */
#include "rowkit/embed.h"

#include "core/loans.h"
#include "core/mapping.h"
#include "core/pool.h"
#include "dispatch/operands.h"
#include "dispatch/unfilled.h"

void rk_set_long_job_hook(void (*hook)(void)) {
    rki_on_long_job = hook;
}

bool rk_cuda_is_loaded(void) {
    return rki_num_gpus > 0;
}

rk_status rk_join_stream(const char *caller, rk_device device, void **stream) {
    const rki_backend *backend;
    RKI_TRY(rki_require_result(caller, stream));
    RKI_TRY(rki_find_backend(caller, device, &backend));
    if (rki_is_gpu(backend))
        return backend->queue->join_stream(stream);
    *stream = NULL;
    return RK_OK;
}

void *rk_tensor_owner(const rk_tensor *tensor, void (*release)(void *owner), int64_t *offset) {
    const rki_block *block = rki_is_rows(tensor) ? NULL : &tensor->storage->block;
    if (!block || !block->data || !block->loan || block->loan->release != release)
        return NULL;
    *offset = tensor->data - (char *)block->data;
    return block->loan->owner;
}

rk_status rk_tensor_adopt_allocator(rk_tensor *tensor) {
    RKI_TRY(rki_require_dense("adopt_allocator", tensor));
    rki_storage *storage = tensor->storage;
    if (!storage->release || !rki_is_gpu(tensor->backend) || !rki_has_allocator(tensor->backend->device))
        return RK_OK;
    RKI_TRY(rki_begin_loan(tensor->backend, storage->release, storage->context, &storage->block.loan));
    storage->release = NULL;
    return RK_OK;
}

rk_status rk_tensor_allocate(const char *caller, rk_dtype dtype, int ndim, const int64_t *shape, void **data,
                             rk_tensor **result) {
    rki_spec spec;
    RKI_TRY(rki_require_result(caller, data ? result : NULL));
    RKI_TRY(rki_read_spec(caller, RK_CPU, dtype, ndim, shape, &spec));
    RKI_TRY(rki_tensor_new(caller, &spec, result));
    *data = (*result)->data;
    return RK_OK;
}

rk_status rk_map_bytes(int file, int64_t offset, int64_t count, rk_tensor **result) {
    rki_spec spec = {.dtype = RK_UINT8, .ndim = 1, .shape = {count}};
    RKI_TRY(rki_require_result("map_file", result));
    if (count < 1)
        return RKI_FAIL(RK_ERROR_VALUE, "map_file: count is %lld, but must be at least 1", (long long)count);
    RKI_TRY(rki_find_backend("map_file", RK_CPU, &spec.backend));
    return rki_map_tensor(&spec, file, offset, result);
}

rk_status rk_tensor_alias(rk_tensor *tensor, rk_dtype dtype, bool read_only, rk_tensor **result) {
    RKI_TRY(rki_require_dense("alias", tensor));
    RKI_TRY(rki_require_result("alias", result));
    dtype = dtype == RK_DTYPE_DEFAULT ? tensor->dtype : dtype;
    if (rk_dtype_size(dtype) != rk_dtype_size(tensor->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "alias: %s does not have the same size as %s", rk_dtype_name(dtype),
                        rk_dtype_name(tensor->dtype));
    RKI_TRY(rki_fill(tensor));
    RKI_TRY(rki_tensor_alias(tensor, result));
    (*result)->dtype = dtype;
    (*result)->read_only |= read_only;
    return RK_OK;
}

rk_status rk_tensor_rewrap(rk_tensor *tensor, void (*release)(void *context), void *context, rk_tensor **result) {
    RKI_TRY(rki_require_dense("rewrap", tensor));
    RKI_TRY(rki_require_result("rewrap", result));
    RKI_TRY(rki_fill(tensor));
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
