/* Reading, writing and converting single elements. These define every conversion between dtypes. */
#pragma once

#include "core/dtype.h"

#include <math.h>
#include <string.h>

RKI_INLINE int64_t rki_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

RKI_INLINE int64_t rki_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

RKI_INLINE int64_t rki_ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b != 0);
}

RKI_INLINE uint32_t rki_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

RKI_INLINE float rki_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

RKI_INLINE float rki_from_float16(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000u) << 16, magnitude = half & 0x7fffu;
    if (magnitude < 0x400u)
        return rki_bits_float(sign | rki_float_bits((float)magnitude * 0x1p-24f));
    const uint32_t rebias = magnitude >= 0x7c00u ? 255u - 31u : 127u - 15u;
    return rki_bits_float(sign | ((magnitude << 13) + (rebias << 23)));
}

RKI_INLINE uint16_t rki_to_float16(float value) {
    const uint32_t sign = (rki_float_bits(value) >> 16) & 0x8000u, magnitude = rki_float_bits(value) & 0x7fffffffu;
    if (isnan(value))
        return (uint16_t)(sign | 0x7e00u);
    if (fabsf(value) >= 65520.0f)
        return (uint16_t)(sign | 0x7c00u);
    /* Floats near 0.5 are spaced like float16's subnormals, so the addition does the rounding. */
    if (fabsf(value) < 0x1p-14f)
        return (uint16_t)(sign | (rki_float_bits(fabsf(value) + 0.5f) - rki_float_bits(0.5f)));
    const uint32_t rounded = magnitude + 0xfffu + ((magnitude >> 13) & 1u);
    return (uint16_t)(sign | ((rounded - ((127u - 15u) << 23)) >> 13));
}

RKI_INLINE uint16_t rki_to_bfloat16(float value) {
    const uint32_t bits = rki_float_bits(value);
    if (isnan(value))
        return (uint16_t)((bits >> 16) | 0x40u);
    return (uint16_t)((bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16);
}

/* Rounds to an odd last bit when inexact, so that rounding again to 16 bits is like rounding once. */
RKI_INLINE float rki_round_to_odd(double value) {
    const float nearest = (float)value;
    if ((double)nearest == value || isnan(value))
        return nearest;
    return rki_bits_float((rki_float_bits(nearest) - (fabs((double)nearest) > fabs(value))) | 1u);
}

typedef union rki_element {
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
} rki_element;

/* Reads an integer or a bool. A uint64 is returned as its bits. */
RKI_INLINE int64_t rki_integer_in(rki_element e, rk_dtype dtype) {
    switch (dtype) {
    case RK_BOOL: return e.u8 != 0;
    case RK_INT8: return e.i8;
    case RK_INT16: return e.i16;
    case RK_INT32: return e.i32;
    case RK_UINT8: return e.u8;
    case RK_UINT16: return e.u16;
    case RK_UINT32: return e.u32;
    default: return e.i64;
    }
}

/* Reads an element of any dtype, exactly unless it is an integer beyond 2^53. */
RKI_INLINE double rki_double_in(rki_element e, rk_dtype dtype) {
    switch (dtype) {
    case RK_FLOAT16: return rki_from_float16(e.u16);
    case RK_BFLOAT16: return rki_bits_float((uint32_t)e.u16 << 16);
    case RK_FLOAT32: return e.f32;
    case RK_FLOAT64: return e.f64;
    case RK_UINT64: return (double)e.u64;
    default: return (double)rki_integer_in(e, dtype);
    }
}

/* The low bits of `value`, in an integer dtype. */
RKI_INLINE rki_element rki_wrapped(rk_dtype dtype, uint64_t value) {
    rki_element e = {.u64 = 0};
    switch (rki_itemsize(dtype)) {
    case 1: e.u8 = (uint8_t)value; break;
    case 2: e.u16 = (uint16_t)value; break;
    case 4: e.u32 = (uint32_t)value; break;
    default: e.u64 = value; break;
    }
    return e;
}

RKI_INLINE uint64_t rki_saturate(double value, rk_dtype dtype) {
    const int unused_bits = 64 - 8 * (int)rki_itemsize(dtype) + rki_is_signed(dtype);
    const uint64_t largest = UINT64_MAX >> unused_bits;
    if (value >= (double)largest)
        return largest;
    if (!rki_is_signed(dtype))
        return value > 0 ? (uint64_t)value : 0;
    if (value <= (double)(int64_t)~largest)
        return ~largest;
    return isnan(value) ? 0 : (uint64_t)(int64_t)value;
}

RKI_INLINE rki_element rki_from_double(rk_dtype dtype, double value) {
    rki_element e = {.u64 = 0};
    switch (dtype) {
    case RK_BOOL: e.u8 = value != 0; break;
    case RK_FLOAT16: e.u16 = rki_to_float16(rki_round_to_odd(value)); break;
    case RK_BFLOAT16: e.u16 = rki_to_bfloat16(rki_round_to_odd(value)); break;
    case RK_FLOAT32: e.f32 = (float)value; break;
    case RK_FLOAT64: e.f64 = value; break;
    default: return rki_wrapped(dtype, rki_saturate(value, dtype));
    }
    return e;
}

/* `value` holds a uint64 if `is_unsigned`. */
RKI_INLINE rki_element rki_from_integer(rk_dtype dtype, int64_t value, bool is_unsigned) {
    rki_element e = {.u64 = 0};
    if (dtype == RK_FLOAT32)
        e.f32 = is_unsigned ? (float)(uint64_t)value : (float)value;
    else if (rki_is_float(dtype))
        e = rki_from_double(dtype, is_unsigned ? (double)(uint64_t)value : (double)value);
    else
        e = rki_wrapped(dtype, dtype == RK_BOOL ? value != 0 : (uint64_t)value);
    return e;
}

RKI_INLINE rki_element rki_converted(rk_dtype to, rki_element e, rk_dtype from) {
    if (rki_is_float(from))
        return rki_from_double(to, rki_double_in(e, from));
    return rki_from_integer(to, rki_integer_in(e, from), from == RK_UINT64);
}

/* Returns a key that sorts as the element's value does, and has no more bits than the element. Both zeros have one
 * key, and all NaNs have the last. `bits` holds the element, with zeros above it. */
RKI_INLINE uint64_t rki_sort_key(uint64_t bits, rk_dtype dtype) {
    const uint64_t sign = UINT64_C(1) << (8 * rki_itemsize(dtype) - 1), magnitude = bits & (sign - 1);
    if (!rki_is_float(dtype))
        return dtype == RK_BOOL ? bits != 0 : rki_is_signed(dtype) ? bits ^ sign : bits;
    const uint64_t infinity = dtype == RK_FLOAT16    ? 0x7c00u
                              : dtype == RK_BFLOAT16 ? 0x7f80u
                              : dtype == RK_FLOAT32  ? 0x7f800000u
                                                     : 0x7ff0000000000000u;
    return magnitude > infinity ? sign + infinity + 1 : bits & sign ? sign - magnitude : sign + magnitude;
}

/* ---- The same in host memory, of any alignment ---- */

RKI_INLINE rki_element rki_load(const void *address, rk_dtype dtype) {
    rki_element e = {.u64 = 0};
    memcpy(&e, address, (size_t)rki_itemsize(dtype));
    return e;
}

RKI_INLINE void rki_store(void *address, rk_dtype dtype, rki_element e) {
    memcpy(address, &e, (size_t)rki_itemsize(dtype));
}

RKI_INLINE int64_t rki_load_integer(const void *address, rk_dtype dtype) {
    return rki_integer_in(rki_load(address, dtype), dtype);
}

RKI_INLINE double rki_load_double(const void *address, rk_dtype dtype) {
    return rki_double_in(rki_load(address, dtype), dtype);
}

RKI_INLINE void rki_store_wrapped(void *address, rk_dtype dtype, uint64_t value) {
    rki_store(address, dtype, rki_wrapped(dtype, value));
}

RKI_INLINE void rki_store_double(void *address, rk_dtype dtype, double value) {
    rki_store(address, dtype, rki_from_double(dtype, value));
}
