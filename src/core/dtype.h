/* Facts about dtypes, and type promotion. */
#ifndef ROWKIT_CORE_DTYPE_H
#define ROWKIT_CORE_DTYPE_H

#include "core/status.h"

static inline bool rki_is_dtype(rk_dtype dtype) {
    return dtype >= RK_BOOL && dtype <= RK_FLOAT64;
}

static inline bool rki_is_float(rk_dtype dtype) {
    return dtype >= RK_FLOAT16;
}

static inline bool rki_is_half(rk_dtype dtype) {
    return dtype == RK_FLOAT16 || dtype == RK_BFLOAT16;
}

static inline bool rki_is_signed(rk_dtype dtype) {
    return dtype >= RK_INT8 && dtype <= RK_INT64;
}

static inline bool rki_is_integer(rk_dtype dtype) {
    return dtype >= RK_INT8 && dtype <= RK_UINT64;
}

static inline int64_t rki_itemsize(rk_dtype dtype) {
    static const uint8_t sizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
    return sizes[dtype];
}

/* The type in which rows of `dtype` are summed. */
static inline rk_dtype rki_accumulator(rk_dtype dtype) {
    return rki_is_half(dtype) ? RK_FLOAT32 : dtype;
}

/* The type in which dense kernels work on `dtype`: float32, float64, int64 or uint64. */
static inline rk_dtype rki_compute_type(rk_dtype dtype) {
    if (rki_is_float(dtype))
        return rki_accumulator(dtype);
    return dtype == RK_UINT64 ? RK_UINT64 : RK_INT64;
}

static inline rk_dtype rki_float_or_default(rk_dtype dtype) {
    return rki_is_float(dtype) ? dtype : RK_FLOAT32;
}

rk_status rki_check_dtype(const char *name, rk_dtype dtype);

/* The type of a result that combines `a` and `b`. */
rk_status rki_promote(const char *name, rk_dtype a, rk_dtype b, rk_dtype *result);

#endif
