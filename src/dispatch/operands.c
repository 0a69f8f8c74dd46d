#include "dispatch/operands.h"

#include "core/number.h"

int rki_merge_axes(const rk_tensor *like, rki_operand *operands, int num_operands, int64_t *shape) {
    int ndim = 0;
    for (int axis = 0; axis < like->ndim; axis++) {
        if (like->shape[axis] == 1)
            continue;
        bool merges = ndim > 0;
        for (int i = 0; i < num_operands && merges; i++)
            merges = operands[i].strides[ndim - 1] == operands[i].strides[axis] * like->shape[axis];
        if (!merges)
            shape[ndim++] = 1;
        shape[ndim - 1] *= like->shape[axis];
        for (int i = 0; i < num_operands; i++)
            operands[i].strides[ndim - 1] = operands[i].strides[axis];
    }
    return ndim;
}

rk_status rki_map_into(rk_tensor *out, rki_map_op op, rk_dtype compute, double exponent, rk_tensor *const *inputs,
                       int num_inputs) {
    if (out->size == 0)
        return RK_OK;
    rki_map_job job = {op, compute, exponent, .num_operands = num_inputs + 1};
    rki_scope scope;
    rki_scope_open(&scope);
    for (int i = 0; i <= num_inputs; i++) {
        rk_tensor *tensor = i == 0 ? out : inputs[i - 1];
        rki_operand *operand = &job.operands[i];
        operand->dtype = tensor->dtype;
        if (rki_is_gpu(out->backend) && !rki_is_gpu(tensor->backend) && tensor->size == 1) {
            operand->bits = rki_load(tensor->data, tensor->dtype).u64;
        } else if ((tensor = rki_on(&scope, tensor, out->backend))) {
            operand->data = tensor->data;
            rki_broadcast_strides(tensor, out->ndim, operand->strides);
        }
    }
    job.ndim = rki_merge_axes(out, job.operands, job.num_operands, job.shape);
    RKI_STEP(&scope, out->backend->map(&job));
    return rki_scope_close(&scope, RK_OK);
}

rk_status rki_copy(rk_tensor *target, rk_tensor *source) {
    return rki_map_into(target, RKI_MAP_COPY, target->dtype, 0, &source, 1);
}

rk_status rki_zero(rk_tensor *tensor) {
    rk_tensor *zero;
    RKI_TRY(rk_scalar_int(0, tensor->dtype, &zero));
    const rk_status status = rki_copy(tensor, zero);
    rk_tensor_release(zero);
    return status;
}

rk_status rki_zero_new(rk_tensor *tensor) {
    return tensor->storage->block.is_zero ? RK_OK : rki_zero(tensor);
}

rk_status rki_read_number(const rk_tensor *tensor, double *value) {
    rki_element element;
    RKI_TRY(rki_download(tensor->backend, &element, tensor->data, (size_t)rki_itemsize(tensor->dtype)));
    *value = rki_load_double(&element, tensor->dtype);
    return RK_OK;
}

rk_tensor *rki_temporary(rki_scope *scope, const rk_tensor *like, rk_dtype dtype) {
    if (scope->status)
        return NULL;
    rki_spec spec = rki_spec_of(like);
    spec.dtype = dtype;
    return RKI_DO(scope, rki_tensor_new, "scratch", &spec);
}

rk_tensor *rki_vector(rki_scope *scope, const rki_backend *backend, rk_dtype dtype, int64_t count) {
    const rki_spec spec = {backend, dtype, 1, {count}};
    return RKI_DO(scope, rki_tensor_new, "scratch", &spec);
}

void *rki_scratch(rki_scope *scope, size_t bytes) {
    const rki_backend *host = NULL;
    RKI_STEP(scope, rki_find_backend("scratch", RK_CPU, &host));
    return rki_data(rki_vector(scope, host, RK_UINT8, (int64_t)bytes));
}

rk_tensor **rki_tensor_list(rki_scope *scope, int64_t count) {
    return rki_scratch(scope, (size_t)count * sizeof(rk_tensor *));
}

rk_tensor *rki_slice_rows(rki_scope *scope, const rk_tensor *whole, int64_t first, int64_t count) {
    if (scope->status)
        return NULL;
    rki_spec spec = rki_spec_of(whole);
    spec.shape[0] = count;
    return RKI_DO(scope, rki_tensor_view, whole, &spec, whole->strides, first * whole->strides[0]);
}

rk_tensor *rki_copy_of(rki_scope *scope, rk_tensor *tensor, rk_dtype dtype) {
    rk_tensor *copy = rki_temporary(scope, tensor, dtype);
    RKI_STEP(scope, rki_copy(copy, tensor));
    return scope->status ? NULL : copy;
}

rk_tensor *rki_contiguous(rki_scope *scope, rk_tensor *tensor, rk_dtype dtype) {
    return !tensor || (tensor->dtype == dtype && rki_is_contiguous(tensor)) ? tensor
                                                                            : rki_copy_of(scope, tensor, dtype);
}

rk_tensor *rki_with_slab(rki_scope *scope, rk_tensor *tensor, int begin, int end, rki_slab *slab) {
    if (!tensor || rki_as_slab(tensor, begin, end, slab))
        return tensor;
    rk_tensor *copy = rki_copy_of(scope, tensor, tensor->dtype);
    if (copy)
        rki_as_slab(copy, begin, end, slab);
    return copy;
}

void rki_prepare_reduce(rki_scope *scope, const rki_backend *backend, rki_reduce_rows_job *job) {
    const rki_slab *source = &job->terms.source;
    const bool has_columns = source->width > 0 || job->norm != RKI_NO_NORM;
    const bool is_empty = job->terms.segments.num_terms == 0 || source->outer == 0 || !has_columns;
    const size_t bytes = scope->status || is_empty ? 0 : backend->reduce_rows_workspace(job);
    if (bytes)
        job->workspace = rki_data(rki_vector(scope, backend, RK_UINT8, bytes > INT64_MAX ? INT64_MAX : (int64_t)bytes));
}

rk_status rki_reduce_rows(rki_scope *scope, const rki_backend *backend, rki_reduce_rows_job *job) {
    rki_prepare_reduce(scope, backend, job);
    RKI_TRY(scope->status);
    return backend->reduce_rows(job);
}

rk_status rki_transfer(rki_scope *scope, rk_tensor *target, rk_tensor *source) {
    const size_t bytes = (size_t)(source->size * rki_itemsize(source->dtype));
    if (bytes == 0 || (source->size == 1 && !rki_is_gpu(source->backend)))
        return rki_copy(target, source);
    const void *data = rki_data(rki_contiguous(scope, source, source->dtype));
    RKI_TRY(scope->status);
    if (!rki_is_gpu(target->backend))
        return rki_download(source->backend, target->data, data, bytes);
    RKI_TRY(rki_before_writing_on(target->backend));
    return target->backend->queue->fetch(target->data, data, source->backend->device, bytes);
}

rk_tensor *rki_on(rki_scope *scope, rk_tensor *tensor, const rki_backend *backend) {
    if (!tensor || tensor->backend == backend)
        return tensor;
    rki_spec spec = rki_spec_of(tensor);
    spec.backend = backend;
    rk_tensor *copy = RKI_DO(scope, rki_tensor_new, "to", &spec);
    RKI_STEP(scope, rki_transfer(scope, copy, tensor));
    return scope->status ? NULL : copy;
}
