/* Single elements in a kernel: reading, writing, and the arithmetic that must match the CPU's bit for bit.
 *
 * A Number is one of the compute types: float, double, int64_t or uint64_t. */
#pragma once

#include "cuda/launch.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

namespace rowkit {

template <class Number> constexpr bool is_float = std::is_floating_point_v<Number>;

template <class Number>
constexpr rk_dtype dtype_of = std::is_same_v<Number, float>     ? RK_FLOAT32
                              : std::is_same_v<Number, double>  ? RK_FLOAT64
                              : std::is_same_v<Number, int64_t> ? RK_INT64
                                                                : RK_UINT64;

/* Calls `fn` with a value of the Number in which `dtype` is computed. */
template <class Fn> rk_status with_number(rk_dtype dtype, const Fn &fn) {
    switch (rki_compute_type(dtype)) {
    case RK_FLOAT32: return fn(float{});
    case RK_FLOAT64: return fn(double{});
    case RK_INT64: return fn(int64_t{});
    default: return fn(uint64_t{});
    }
}

/* Calls `fn` with a value of a type that has that size and alignment. */
template <class Fn> rk_status with_unit(int64_t bytes, const Fn &fn) {
    switch (bytes) {
    case 1: return fn(uint8_t{});
    case 2: return fn(uint16_t{});
    case 4: return fn(uint32_t{});
    default: return fn(uint64_t{});
    }
}

template <class T> DEVICE_INLINE T load(const void *address) {
    return *static_cast<const T *>(address);
}

template <class T> DEVICE_INLINE void store(void *address, T value) {
    *static_cast<T *>(address) = value;
}

/* These two need an aligned address. An element lies in the low bytes of its union. */
DEVICE_INLINE rki_element load_element(const void *address, rk_dtype dtype) {
    switch (rki_itemsize(dtype)) {
    case 1: return {.u64 = load<uint8_t>(address)};
    case 2: return {.u64 = load<uint16_t>(address)};
    case 4: return {.u64 = load<uint32_t>(address)};
    default: return {.u64 = load<uint64_t>(address)};
    }
}

DEVICE_INLINE void store_element(void *address, rk_dtype dtype, rki_element e) {
    switch (rki_itemsize(dtype)) {
    case 1: return store(address, e.u8);
    case 2: return store(address, e.u16);
    case 4: return store(address, e.u32);
    default: return store(address, e.u64);
    }
}

/* The GPU converts 16-bit floats itself. That gives the bits that core/number.h does, NaN payloads aside. */
DEVICE_INLINE float from_float16(uint16_t bits) {
    return __half2float(__ushort_as_half(bits));
}

DEVICE_INLINE float from_half(uint16_t bits, rk_dtype dtype) {
    return dtype == RK_FLOAT16 ? from_float16(bits) : rki_bits_float((uint32_t)bits << 16);
}

DEVICE_INLINE uint16_t to_half(float value, rk_dtype dtype) {
    return dtype == RK_FLOAT16 ? __half_as_ushort(__float2half_rn(value))
                               : __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

/* These two give the same results as rki_converted, but avoid float64, at which most GPUs are slow. */
template <class Number> DEVICE_INLINE Number to_number(rki_element e, rk_dtype dtype) {
    if constexpr (std::is_same_v<Number, float>) {
        if (dtype == RK_FLOAT32)
            return e.f32;
        if (rki_is_half(dtype))
            return from_half(e.u16, dtype);
        return rki_converted(RK_FLOAT32, e, dtype).f32;
    } else if constexpr (is_float<Number>) {
        return rki_double_in(e, dtype);
    } else {
        return (Number)rki_integer_in(e, dtype);
    }
}

template <class Number> DEVICE_INLINE rki_element to_element(Number value, rk_dtype dtype) {
    if constexpr (std::is_same_v<Number, float>) {
        if (dtype == RK_FLOAT32)
            return {.u64 = rki_float_bits(value)};
        if (rki_is_half(dtype))
            return {.u64 = to_half(value, dtype)};
    }
    if constexpr (is_float<Number>)
        return rki_from_double(dtype, value);
    else
        return rki_from_integer(dtype, (int64_t)value, std::is_unsigned_v<Number>);
}

/* Rounds a number to a dtype if that has 16 bits, and leaves it a Number. */
template <class Number> DEVICE_INLINE Number rounded(Number value, rk_dtype dtype) {
    if constexpr (std::is_same_v<Number, float>)
        return rki_is_half(dtype) ? from_half(to_half(value, dtype), dtype) : value;
    else
        return rki_is_half(dtype) ? to_number<Number>(to_element(value, dtype), dtype) : value;
}

template <class Number> DEVICE_INLINE Number load_number(const void *array, int64_t index, rk_dtype dtype) {
    return to_number<Number>(load_element(static_cast<const char *>(array) + index * rki_itemsize(dtype), dtype),
                             dtype);
}

template <class Number> DEVICE_INLINE void store_number(void *array, int64_t index, rk_dtype dtype, Number value) {
    store_element(static_cast<char *>(array) + index * rki_itemsize(dtype), dtype, to_element(value, dtype));
}

/* These two take less code, for an array whose dtype is computed as a Number. */
template <class Number> DEVICE_INLINE Number load_accumulated(const void *array, int64_t index, rk_dtype dtype) {
    if constexpr (std::is_same_v<Number, int64_t>)
        return load_number<Number>(array, index, dtype);
    if constexpr (std::is_same_v<Number, float>)
        if (dtype != RK_FLOAT32)
            return from_half(static_cast<const uint16_t *>(array)[index], dtype);
    return static_cast<const Number *>(array)[index];
}

template <class Float> DEVICE_INLINE void store_accumulated(void *array, int64_t index, rk_dtype dtype, Float value) {
    if constexpr (std::is_same_v<Float, float>)
        if (dtype != RK_FLOAT32)
            return store(static_cast<uint16_t *>(array) + index, to_half(value, dtype));
    store(static_cast<Float *>(array) + index, value);
}

/* ---- Arithmetic. Integers wrap. ---- */

template <class Number> using Wrapping = std::conditional_t<is_float<Number>, Number, uint64_t>;

template <class Number> DEVICE_INLINE Number plus(Number a, Number b) {
    return (Number)((Wrapping<Number>)a + (Wrapping<Number>)b);
}

template <class Number> DEVICE_INLINE Number minus(Number a, Number b) {
    return (Number)((Wrapping<Number>)a - (Wrapping<Number>)b);
}

template <class Number> DEVICE_INLINE Number times(Number a, Number b) {
    return (Number)((Wrapping<Number>)a * (Wrapping<Number>)b);
}

RKI_INLINE float root(float x) {
    return sqrtf(x);
}

RKI_INLINE double root(double x) {
    return sqrt(x);
}

template <class Number> RKI_INLINE bool is_nan(Number x) {
    if constexpr (is_float<Number>)
        return isnan(x);
    else
        return false;
}

/* Returns `a`, unless `b` is larger or NaN. */
template <class Number> RKI_INLINE Number maximum(Number a, Number b) {
    return a < b || is_nan(b) ? b : a;
}

template <class Number> DEVICE_INLINE Number minimum(Number a, Number b) {
    return b < a || is_nan(b) ? b : a;
}

/* Whether `later` replaces `best` in the search for the first largest, or the first NaN. */
template <class Number> DEVICE_INLINE bool beats(Number later, Number best) {
    return !is_nan(best) && !(later <= best);
}

/* Leaves the total of a block's lanes in the first; see rki_reduce_flat_job. */
template <class Number> DEVICE_INLINE void join_lanes(Number (&lanes)[RKI_LANES]) {
#pragma unroll
    for (int half = RKI_LANES / 2; half > 0; half /= 2) {
#pragma unroll
        for (int lane = 0; lane < RKI_LANES / 2; lane++)
            if (lane < half)
                lanes[lane] += lanes[lane + half];
    }
}

DEVICE_INLINE char *row_in(const rki_slab &slab, int64_t matrix, int64_t row) {
    return slab.data + matrix * slab.outer_stride + row * slab.row_stride;
}

/* ---- Ids and segments ---- */

/* Returns the row of the id at a position, or a negative number if it is skipped or bad. It records a bad one. */
DEVICE_INLINE int64_t resolve(const rki_ids &ids, int64_t limit, const Guard &guard, int64_t position) {
    const int64_t row = rki_row_of(&ids, limit, load_number<int64_t>(ids.data, position, ids.dtype));
    if (row == RKI_BAD_ROW)
        guard.note(position);
    return row;
}

DEVICE_INLINE int64_t offset_at(const rki_given_offsets &offsets, int64_t i) {
    return offsets.dtype == RK_INT64 ? static_cast<const int64_t *>(offsets.data)[i]
                                     : load_number<int64_t>(offsets.data, i, offsets.dtype);
}

/* Records offset i, which is `value`, if it is bad. The first offset has no `previous`. */
DEVICE_INLINE void check_offset(const rki_segments &segments, const Guard &guard, int64_t i, int64_t previous,
                                int64_t value) {
    const bool is_in_order = i == 0 ? value == 0 : value >= previous && value <= segments.num_terms;
    if (!is_in_order || (i == segments.count && value != segments.num_terms))
        guard.note(i);
}

/* The last of `count` segments that starts at or before a term. With bad offsets it is still one of them. */
DEVICE_INLINE int64_t find_segment(const rki_given_offsets &offsets, int64_t count, int64_t term) {
    int64_t low = 0;
    for (int64_t high = count; high - low > 1;) {
        const int64_t middle = low + (high - low) / 2;
        if (offset_at(offsets, middle) <= term)
            low = middle;
        else
            high = middle;
    }
    return low;
}

DEVICE_INLINE int64_t live_terms(const rki_segments &segments) {
    return segments.offsets ? segments.offsets[live_segments(&segments)] : segments.num_terms;
}

/* The segment that holds one of the live terms. */
DEVICE_INLINE int64_t segment_of(const rki_segments &segments, int64_t term) {
    if (!segments.offsets)
        return term / (segments.num_terms / segments.count);
    return find_segment({.data = segments.offsets, .dtype = RK_INT64}, live_segments(&segments), term);
}

} // namespace rowkit
