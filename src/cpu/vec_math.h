/* The shared float functions and random numbers, on vectors. */
#pragma once

#include "core/backend.h"
#include "cpu/vec.h"

#define UNROLLED _Pragma("GCC unroll 14")

RKI_INLINE vec_f32 f32_splat(float value) {
    return (vec_f32)vec_splat(&value, sizeof value);
}

RKI_INLINE vec_f32 f32_select(vec_i32 mask, vec_f32 if_set, vec_f32 otherwise) {
    return (vec_f32)vec_select((vec)mask, (vec)if_set, (vec)otherwise);
}

RKI_INLINE vec_u32 f32_bits(vec_f32 x) {
    return (vec_u32)x;
}

RKI_INLINE vec_f32 f32_of_bits(vec_u32 bits) {
    return (vec_f32)bits;
}

RKI_INLINE vec_f32 f32_of_int(vec_i32 whole) {
    return __builtin_convertvector(whole, vec_f32);
}

RKI_INLINE vec_f64 f64_splat(double value) {
    return (vec_f64)vec_splat(&value, sizeof value);
}

RKI_INLINE vec_u64 f64_bits(vec_f64 x) {
    return (vec_u64)x;
}

RKI_INLINE vec_f64 f64_of_bits(vec_u64 bits) {
    return (vec_f64)bits;
}

RKI_INLINE vec_f64 f64_sqrt(vec_f64 x) {
    return (vec_f64)vec_sqrt((vec)x, RK_FLOAT64);
}

RKI_INLINE vec_f64 f64_select(vec_i64 mask, vec_f64 if_set, vec_f64 otherwise) {
    return (vec_f64)vec_select((vec)mask, (vec)if_set, (vec)otherwise);
}

/* The product of the lower 32 bits of each. */
RKI_INLINE vec_u64 u64_multiply_halves(vec_u64 a, vec_u64 b) {
#if defined(RKI_AVX2)
    return (vec_u64)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#else
    return (a & UINT32_MAX) * (b & UINT32_MAX);
#endif
}

#include "core/float_math.h"
#include "core/random_math.h"

#include "core/power_math.h"
