#include "dispatch/devices.h"

#include "core/gpus.h"
#include "core/layout.h"
#include "cpu/select.h"
#include "dispatch/arguments.h"

#include <stdio.h>

rk_status rki_find_backend(const char *name, rk_device device, const rki_backend **result) {
    if (device < RK_CPU)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %d is not a device", name, device);
    return device == RK_CPU ? rki_cpu_backend(result) : rki_find_gpu(name, device - RK_CUDA(0), result);
}

rk_status rki_read_spec(const char *name, rk_device device, rk_dtype dtype, int ndim, const int64_t *shape,
                        rki_spec *spec) {
    *spec = (rki_spec){.dtype = dtype, .ndim = ndim};
    if (ndim > 0 && !shape)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: the shape is NULL", name);
    RKI_TRY(rki_check_ndim(name, ndim));
    for (int axis = 0; axis < ndim; axis++)
        spec->shape[axis] = shape[axis];
    RKI_TRY(rki_check_spec(name, spec));
    return rki_find_backend(name, device, &spec->backend);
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
