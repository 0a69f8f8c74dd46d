#include "dispatch/arguments.h"

#include "core/overlap.h"
#include "core/shape.h"

rk_status rki_require_result(const char *name, const void *result) {
    return result ? RK_OK : RKI_FAIL(RK_ERROR_VALUE, "%s: the result pointer is NULL", name);
}

rk_status rki_require(const char *name, const rk_tensor *tensor) {
    return tensor ? RK_OK : RKI_FAIL(RK_ERROR_VALUE, "%s: a tensor argument is NULL", name);
}

rk_status rki_require_dense(const char *name, const rk_tensor *tensor) {
    RKI_TRY(rki_require(name, tensor));
    if (rki_is_rows(tensor))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: needs a dense tensor, not a RowTensor; convert it with to_dense", name);
    if (rki_is_keyed(tensor))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: a keyed table has a row for every key, and so has no dense form", name);
    return RK_OK;
}

rk_status rki_require_dense_or_keyed(const char *name, const rk_tensor *tensor) {
    return tensor && !rki_is_rows(tensor) ? RK_OK : rki_require_dense(name, tensor);
}

rk_status rki_require_all(const char *name, const char *role, rk_tensor *const *tensors, int count) {
    if (count < 0 || (count > 0 && !tensors))
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %s is not an array of %d tensors", name, role, count);
    for (int i = 0; i < count; i++)
        RKI_TRY(rki_require(name, tensors[i]));
    return RK_OK;
}

rk_status rki_check_writable(const char *name, const char *role, const rk_tensor *tensor) {
    if (tensor->read_only)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %s is read-only", name, role);
    return rki_overlaps_itself(tensor) ? RKI_FAIL(RK_ERROR_VALUE, "%s: %s overlaps itself", name, role) : RK_OK;
}

rk_status rki_check_0d(const char *name, const char *role, const rk_tensor *tensor) {
    if (tensor && tensor->ndim != 0)
        return RKI_FAIL(RK_ERROR_VALUE, "%s: %s must be a number or a 0-d tensor, but has shape %s", name, role,
                        RKI_SHAPE_TEXT(tensor));
    return RK_OK;
}

rk_status rki_check_seed(const char *name, const rk_tensor *seed) {
    RKI_TRY(rki_check_0d(name, "seed", seed));
    if (seed && !rki_is_integer(seed->dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: seed must be an integer, not %s", name, rk_dtype_name(seed->dtype));
    return RK_OK;
}
