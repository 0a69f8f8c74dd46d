#include "core/dtype.h"

size_t rk_dtype_size(rk_dtype dtype) {
    return rki_is_dtype(dtype) ? (size_t)rki_itemsize(dtype) : 0;
}

const char *rk_dtype_name(rk_dtype dtype) {
    static const char *const names[] = {"bool",   "int8",   "int16",   "int32",    "int64",   "uint8",  "uint16",
                                        "uint32", "uint64", "float16", "bfloat16", "float32", "float64"};
    return rki_is_dtype(dtype) ? names[dtype - RK_BOOL] : "unknown";
}

bool rk_dtype_is_float(rk_dtype dtype) {
    return rki_is_dtype(dtype) && rki_is_float(dtype);
}

bool rk_dtype_is_integer(rk_dtype dtype) {
    return rki_is_integer(dtype);
}

rk_status rki_check_dtype(const char *name, rk_dtype dtype) {
    if (!rki_is_dtype(dtype))
        return RKI_FAIL(RK_ERROR_TYPE, "%s: %d is not a dtype", name, (int)dtype);
    return RK_OK;
}

static rk_status promote_mixed_signs(const char *name, rk_dtype with_sign, rk_dtype without, rk_dtype *result) {
    if (without == RK_UINT64)
        return RKI_FAIL(RK_ERROR_TYPE, "%s: no integer type holds both uint64 and %s; convert one with astype", name,
                        rk_dtype_name(with_sign));
    const rk_dtype holds_unsigned = RK_INT16 + (without - RK_UINT8);
    *result = with_sign > holds_unsigned ? with_sign : holds_unsigned;
    return RK_OK;
}

rk_status rki_promote(const char *name, rk_dtype a, rk_dtype b, rk_dtype *result) {
    /* The enumeration runs through bool, signed, unsigned and float types, each by width. */
    const rk_dtype low = a < b ? a : b, high = a < b ? b : a;
    if (rki_is_signed(low) && rki_is_integer(high) && !rki_is_signed(high))
        return promote_mixed_signs(name, low, high, result);
    *result = low == RK_FLOAT16 && high == RK_BFLOAT16 ? RK_FLOAT32 : high;
    return RK_OK;
}

rk_dtype rk_promote_types(rk_dtype a, rk_dtype b) {
    rk_dtype result;
    const bool exists = rki_is_dtype(a) && rki_is_dtype(b) && rki_promote("promote_types", a, b, &result) == RK_OK;
    return exists ? result : RK_DTYPE_DEFAULT;
}
