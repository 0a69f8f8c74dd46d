/* The shared float functions and random numbers, on scalars. */
#pragma once

#include "cuda/elements.cuh"

#define UNROLLED _Pragma("unroll")

namespace rowkit {

using vec_f32 = float;
using vec_i32 = int32_t;
using vec_u32 = uint32_t;
using vec_f64 = double;
using vec_u64 = uint64_t;

RKI_INLINE float f32_splat(float value) {
    return value;
}

RKI_INLINE float f32_select(int32_t mask, float if_set, float otherwise) {
    return mask ? if_set : otherwise;
}

RKI_INLINE uint32_t f32_bits(float x) {
    return rki_float_bits(x);
}

RKI_INLINE float f32_of_bits(uint32_t bits) {
    return rki_bits_float(bits);
}

RKI_INLINE float f32_of_int(int32_t whole) {
    return (float)whole;
}

RKI_INLINE double f64_splat(double value) {
    return value;
}

RKI_INLINE uint64_t f64_bits(double x) {
    return rki_element{.f64 = x}.u64;
}

RKI_INLINE double f64_of_bits(uint64_t bits) {
    return rki_element{.u64 = bits}.f64;
}

RKI_INLINE double f64_sqrt(double x) {
    return sqrt(x);
}

RKI_INLINE double f64_select(bool mask, double if_set, double otherwise) {
    return mask ? if_set : otherwise;
}

RKI_INLINE uint64_t u64_multiply_halves(uint64_t a, uint64_t b) {
    return (a & UINT32_MAX) * (b & UINT32_MAX);
}

#include "core/float_math.h"
#include "core/random_math.h"

#include "core/power_math.h"
#include "core/sine_math.h"

} // namespace rowkit
