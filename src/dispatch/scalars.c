/* 0-d tensors on the host, made from numbers. */
#include "core/float_mode.h"
#include "core/number.h"
#include "dispatch/devices.h"

static rk_status new_scalar(rk_dtype dtype, rk_tensor **result) {
    rki_spec spec = {.dtype = dtype};
    if (!result)
        return RKI_FAIL(RK_ERROR_VALUE, "scalar: the result pointer is NULL");
    RKI_TRY(rki_find_backend("scalar", RK_CPU, &spec.backend));
    RKI_TRY(rki_tensor_new("scalar", &spec, result));
    (*result)->read_only = true;
    return RK_OK;
}

rk_status rk_scalar(double value, rk_dtype dtype, rk_tensor **result) {
    RKI_TRY(new_scalar(dtype, result));
    const volatile double stored = value;
    const rki_float_mode mode = rki_enter_ieee();
    rki_store_double((*result)->data, dtype, stored);
    rki_leave_ieee(mode);
    return RK_OK;
}

rk_status rk_scalar_int(int64_t value, rk_dtype dtype, rk_tensor **result) {
    RKI_TRY(new_scalar(dtype, result));
    const volatile int64_t stored = value;
    const rki_float_mode mode = rki_enter_ieee();
    rki_store_integer((*result)->data, dtype, stored, false);
    rki_leave_ieee(mode);
    return RK_OK;
}
