/* 0-d tensors on the host, made from numbers. */
#include "core/float_mode.h"
#include "core/number.h"
#include "dispatch/arguments.h"
#include "dispatch/devices.h"

static inline rk_status new_scalar(rki_element value, rk_dtype from, rk_dtype dtype, rk_tensor **result) {
    rki_spec spec = {.dtype = dtype};
    RKI_TRY(rki_require_result("scalar", result));
    RKI_TRY(rki_find_backend("scalar", RK_CPU, &spec.backend));
    RKI_TRY(rki_tensor_new("scalar", &spec, result));
    (*result)->read_only = true;
    const volatile rki_element stored = value;
    const rki_float_mode mode = rki_enter_ieee();
    rki_store((*result)->data, dtype, rki_converted(dtype, stored, from));
    rki_leave_ieee(mode);
    return RK_OK;
}

rk_status rk_scalar(double value, rk_dtype dtype, rk_tensor **result) {
    return new_scalar((rki_element){.f64 = value}, RK_FLOAT64, dtype, result);
}

rk_status rk_scalar_int(int64_t value, rk_dtype dtype, rk_tensor **result) {
    return new_scalar((rki_element){.i64 = value}, RK_INT64, dtype, result);
}
