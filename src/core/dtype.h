/* Facts about dtypes, and type promotion. */
#pragma once

#include "core/status.h"

/* For functions that are written once and specialised by constant arguments. GPU kernels may call them too. */
#ifdef __CUDACC__
#define RKI_INLINE static __host__ __device__ __forceinline__
#elif defined(RKI_INSTRUMENTED)
/* Instrumenting every specialisation would take the compiler ten minutes. */
#define RKI_INLINE static inline
#else
#define RKI_INLINE static inline __attribute__((always_inline))
#endif

RKI_INLINE bool rki_is_dtype(rk_dtype dtype) {
    return dtype >= RK_BOOL && dtype <= RK_FLOAT64;
}

RKI_INLINE bool rki_is_float(rk_dtype dtype) {
    return dtype >= RK_FLOAT16;
}

RKI_INLINE bool rki_is_half(rk_dtype dtype) {
    return dtype == RK_FLOAT16 || dtype == RK_BFLOAT16;
}

RKI_INLINE bool rki_is_signed(rk_dtype dtype) {
    return dtype >= RK_INT8 && dtype <= RK_INT64;
}

RKI_INLINE bool rki_is_integer(rk_dtype dtype) {
    return dtype >= RK_INT8 && dtype <= RK_UINT64;
}

RKI_INLINE int64_t rki_itemsize(rk_dtype dtype) {
    /* The constant has one hexadecimal digit for each dtype, from the right. An array would need memory on a GPU. */
    return INT64_C(0x84228421842110) >> 4 * dtype & 15;
}

/* The type in which rows of `dtype` are summed. */
RKI_INLINE rk_dtype rki_accumulator(rk_dtype dtype) {
    return rki_is_half(dtype) ? RK_FLOAT32 : dtype;
}

/* The type in which dense kernels work on `dtype`: float32, float64, int64 or uint64. */
RKI_INLINE rk_dtype rki_compute_type(rk_dtype dtype) {
    if (rki_is_float(dtype))
        return rki_accumulator(dtype);
    return dtype == RK_UINT64 ? RK_UINT64 : RK_INT64;
}

RKI_INLINE rk_dtype rki_float_or_default(rk_dtype dtype) {
    return rki_is_float(dtype) ? dtype : RK_FLOAT32;
}

rk_status rki_check_dtype(const char *name, rk_dtype dtype);

/* The type of a result that combines `a` and `b`. */
rk_status rki_promote(const char *name, rk_dtype a, rk_dtype b, rk_dtype *result);
