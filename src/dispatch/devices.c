/* Naming devices, and moving tensors between them. */
#include "cpu/select.h"
#include "dispatch/operands.h"
#include "ops/dense/compose.h"

#include <stdio.h>

rk_status rki_find_backend(const char *name, rk_device device, const rki_backend **result) {
    if (device < RK_CPU)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %d is not a device", name, device);
    return device == RK_CPU ? rki_cpu_backend(result) : rki_find_gpu(name, device - RK_CUDA(0), result);
}

rk_status rk_device_name(rk_device device, const char **name) {
    const rki_backend *backend;
    if (!name)
        return RKI_FAIL(RK_ERROR_VALUE, "device_name: name is NULL");
    RKI_TRY(rki_find_backend("device_name", device, &backend));
    *name = backend->name;
    return RK_OK;
}

rk_status rk_synchronize(rk_device device) {
    const rki_backend *backend;
    RKI_TRY(rki_find_backend("synchronize", device, &backend));
    return backend->queue ? backend->queue->wait() : RK_OK;
}

rk_status rk_tensor_share(rk_tensor *tensor, void *stream) {
    RKI_TRY(rki_require_dense("share", tensor));
    return tensor->backend->queue ? tensor->backend->queue->share(&tensor->storage->block, stream) : RK_OK;
}

static rki_text device_text(const rk_tensor *tensor) {
    rki_text name = {"cpu"};
    if (rki_is_gpu(tensor->backend))
        snprintf(name.text, sizeof name.text, "cuda:%d", tensor->backend->device - RK_CUDA(0));
    return name;
}

rk_status rki_check_same_device(const char *name, const rk_tensor *a, const rk_tensor *b) {
    if (a->backend != b->backend)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: one tensor is on %s and another on %s; move one with `to`", name,
                        device_text(a).text, device_text(b).text);
    return RK_OK;
}

static rk_status transfer(rki_scope *scope, rk_tensor *target, rk_tensor *source) {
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
    RKI_STEP(scope, transfer(scope, copy, tensor));
    return scope->status ? NULL : copy;
}

static rk_status check(const rki_call *call, rki_spec *spec) {
    return rki_find_backend("to", *(const rk_device *)call->attrs, &spec->backend);
}

static rk_status run(rki_scope *scope, const rki_call *call, rk_tensor *result) {
    return transfer(scope, result, call->inputs[0]);
}

static rk_tensor *gradient(rki_scope *scope, const rki_backward *backward, int input) {
    return RKI_DO(scope, rk_to_device, backward->dout, backward->call.inputs[input]->backend->device);
}

rk_status rk_to_device(rk_tensor *x, rk_device device, rk_tensor **result) {
    static const rki_op op = {"to",
                              .attrs_bytes = sizeof device,
                              .flags = RKI_ANY_DEVICES,
                              .differentiable = RKI_INPUT(0),
                              .check = check,
                              .run = run,
                              .gradient = gradient};
    RKI_TRY(rki_require(op.name, x));
    if (x->backend->device != device && !rki_is_rows(x))
        return rki_apply(RKI_CALL(&op, &device, x), result);
    rki_scope scope;
    rki_scope_open(&scope);
    return rki_scope_return(&scope, x->backend->device == device ? x : rki_rows_to_device(&scope, x, device), result);
}
