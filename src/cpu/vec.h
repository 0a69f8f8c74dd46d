/* The vector type that every kernel is written in, and all that differs between instruction sets.
 *
 * A `vec` is raw bytes. Functions that take a dtype say how to read its lanes; a constant dtype makes each a single
 * instruction, and a variable one still works. */
#pragma once

#include "core/number.h"

#if defined(RKI_AVX512)
#define VEC_BYTES 64
#elif defined(RKI_AVX2)
#define VEC_BYTES 32
#else
#define VEC_BYTES 16
#endif

#if VEC_BYTES > 16
#include <immintrin.h>
#elif defined(RKI_NEON)
#include <arm_neon.h>
#endif

#if defined(RKI_AVX512) || defined(RKI_NEON)
#define VEC_REGISTERS 32
#else
#define VEC_REGISTERS 16
#endif

#define LINE_BYTES 64

typedef uint8_t vec __attribute__((vector_size(VEC_BYTES)));
typedef int8_t vec_i8 __attribute__((vector_size(VEC_BYTES)));
typedef int16_t vec_i16 __attribute__((vector_size(VEC_BYTES)));
typedef int32_t vec_i32 __attribute__((vector_size(VEC_BYTES)));
typedef int64_t vec_i64 __attribute__((vector_size(VEC_BYTES)));
typedef uint16_t vec_u16 __attribute__((vector_size(VEC_BYTES)));
typedef uint32_t vec_u32 __attribute__((vector_size(VEC_BYTES)));
typedef uint64_t vec_u64 __attribute__((vector_size(VEC_BYTES)));
typedef float vec_f32 __attribute__((vector_size(VEC_BYTES)));
typedef double vec_f64 __attribute__((vector_size(VEC_BYTES)));

#define VEC_ZERO ((vec){0})

/* ---- Memory ---- */

RKI_INLINE vec vec_load(const void *address) {
    vec v;
    memcpy(&v, address, sizeof v);
    return v;
}

RKI_INLINE void vec_store(void *address, vec v) {
    memcpy(address, &v, sizeof v);
}

/* Copies from `piece` to twice that many bytes, as two pieces that may overlap. */
RKI_INLINE void copy_two_pieces(void *out, const void *in, int64_t bytes, int64_t piece) {
    memcpy(out, in, (size_t)piece);
    memcpy((char *)out + bytes - piece, (const char *)in + bytes - piece, (size_t)piece);
}

/* Copies 1 to VEC_BYTES bytes, and at most 32. */
RKI_INLINE void copy_few_bytes(void *out, const void *in, int64_t bytes) {
    if (bytes < 1 || bytes > VEC_BYTES)
        __builtin_unreachable();
    if (bytes >= 16 && VEC_BYTES > 16)
        copy_two_pieces(out, in, bytes, 16);
    else if (bytes >= 8)
        copy_two_pieces(out, in, bytes, 8);
    else if (bytes >= 4)
        copy_two_pieces(out, in, bytes, 4);
    else if (bytes >= 2)
        copy_two_pieces(out, in, bytes, 2);
    else
        memcpy(out, in, 1);
}

/* A masked access waits for every line that its register covers, whatever the mask. So part of a vector goes through
 * the narrowest register that holds it, and this returns that register's bytes. */
RKI_INLINE int64_t part_reach(int64_t bytes) {
    return bytes <= 16 ? 16 : bytes <= 32 ? 32 : 64;
}

/* Reads 1 to VEC_BYTES bytes and touches no others. The remaining lanes are zero. */
RKI_INLINE vec vec_load_part(const void *address, int64_t bytes) {
#if defined(RKI_AVX512)
    const uint64_t mask = _bzhi_u64(UINT64_MAX, (unsigned)bytes);
    if (part_reach(bytes) == 16)
        return (vec)_mm512_zextsi128_si512(_mm_maskz_loadu_epi8((uint16_t)mask, address));
    if (part_reach(bytes) == 32)
        return (vec)_mm512_zextsi256_si512(_mm256_maskz_loadu_epi8((uint32_t)mask, address));
    return (vec)_mm512_maskz_loadu_epi8(mask, address);
#else
#if defined(RKI_AVX2)
    const __m256i mask = (__m256i)((vec_i32){0, 4, 8, 12, 16, 20, 24, 28} < (int32_t)bytes);
    if (bytes % 4 == 0 && part_reach(bytes) == 16)
        return (vec)_mm256_zextsi128_si256(_mm_maskload_epi32(address, _mm256_castsi256_si128(mask)));
    if (bytes % 4 == 0)
        return (vec)_mm256_maskload_epi32(address, mask);
#endif
    vec v = VEC_ZERO;
    copy_few_bytes(&v, address, bytes);
    return v;
#endif
}

/* It avoids AVX2's masked stores, which take some processors dozens of cycles. */
RKI_INLINE void vec_store_part(void *address, vec v, int64_t bytes) {
#if defined(RKI_AVX512)
    const uint64_t mask = _bzhi_u64(UINT64_MAX, (unsigned)bytes);
    if (part_reach(bytes) == 16)
        _mm_mask_storeu_epi8(address, (uint16_t)mask, _mm512_castsi512_si128((__m512i)v));
    else if (part_reach(bytes) == 32)
        _mm256_mask_storeu_epi8(address, (uint32_t)mask, _mm512_castsi512_si256((__m512i)v));
    else
        _mm512_mask_storeu_epi8(address, mask, (__m512i)v);
#else
    copy_few_bytes(address, &v, bytes);
#endif
}

/* Reads part of a vector, or a whole one if `bytes` is 0. */
RKI_INLINE vec vec_load_some(const void *address, int64_t bytes) {
    return bytes ? vec_load_part(address, bytes) : vec_load(address);
}

RKI_INLINE void vec_store_some(void *address, vec v, int64_t bytes) {
    if (bytes)
        vec_store_part(address, v, bytes);
    else
        vec_store(address, v);
}

/* Stores to an aligned address without reading its line into the cache. Follow with vec_stream_fence. */
RKI_INLINE void vec_stream(void *address, vec v) {
#if defined(RKI_AVX512)
    _mm512_stream_si512(address, (__m512i)v);
#elif defined(RKI_AVX2)
    _mm256_stream_si256(address, (__m256i)v);
#else
    vec_store(address, v);
#endif
}

RKI_INLINE void vec_stream_fence(void) {
#if VEC_BYTES > 16
    _mm_sfence();
#endif
}

/* Prefetches into the second-level cache, which can have more lines in flight than the first. */
RKI_INLINE void prefetch(const void *address) {
    __builtin_prefetch(address, 0, 2);
}

/* Prefetches into the first level if `is_near`, and otherwise into the second. */
RKI_INLINE void prefetch_line(const void *address, bool is_near) {
    if (is_near)
        __builtin_prefetch(address, 0, 3);
    else
        prefetch(address);
}

/* Asking twice for the last line costs less than a branch on where the bytes lie. */
RKI_INLINE void prefetch_lines(const char *address, int64_t bytes, bool is_near) {
    for (int64_t offset = 0; offset < bytes; offset += LINE_BYTES)
        prefetch_line(address + offset, is_near);
    prefetch_line(address + bytes - 1, is_near);
}

RKI_INLINE void prefetch_bytes(const char *address, int64_t bytes) {
    prefetch_lines(address, bytes, false);
}

/* The element at `address`, in every lane. */
RKI_INLINE vec vec_splat(const void *address, int64_t itemsize) {
    rki_element e = {.u64 = 0};
    switch (itemsize) {
    case 1: memcpy(&e, address, 1); return VEC_ZERO + e.u8;
    case 2: memcpy(&e, address, 2); return (vec)((vec_u16){0} + e.u16);
    case 4: memcpy(&e, address, 4); return (vec)((vec_u32){0} + e.u32);
    default: memcpy(&e, address, 8); return (vec)((vec_u64){0} + e.u64);
    }
}

/* `value` in every lane of a compute type. */
RKI_INLINE vec vec_constant(double value, rk_dtype type) {
    rki_element e;
    rki_store_double(&e, type, value);
    return vec_splat(&e, rki_itemsize(type));
}

/* ---- 16-bit floats, which fill half a vector in memory and a whole one as float32 ---- */

typedef uint16_t vec_halves __attribute__((vector_size(VEC_BYTES / 2)));

RKI_INLINE vec vec_widen(vec_halves halves, rk_dtype dtype) {
#if defined(RKI_AVX512)
    if (dtype == RK_BFLOAT16)
        return (vec)((vec_u32)_mm512_cvtepu16_epi32((__m256i)halves) << 16);
    return (vec)_mm512_cvtph_ps((__m256i)halves);
#elif defined(RKI_AVX2)
    if (dtype == RK_BFLOAT16) {
        /* The load repeats the data in both halves, so one shuffle replaces an extension and a shift. A byte whose
         * index has its top bit set becomes zero. */
        const vec_u32 picks = 0x01008080u + 0x02020000u * (vec_u32){0, 1, 2, 3, 4, 5, 6, 7};
        return (vec)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)halves), (__m256i)picks);
    }
    return (vec)_mm256_cvtph_ps((__m128i)halves);
#elif defined(RKI_NEON)
    if (dtype == RK_BFLOAT16)
        return (vec)vshll_n_u16((uint16x4_t)halves, 16);
    return (vec)vcvt_f32_f16((float16x4_t)halves);
#else
    if (dtype == RK_BFLOAT16)
        return (vec)(__builtin_convertvector(halves, vec_u32) << 16);
    vec_f32 wide = {0};
    for (int lane = 0; lane < VEC_BYTES / 4; lane++)
        wide[lane] = rki_from_float16(halves[lane]);
    return (vec)wide;
#endif
}

RKI_INLINE vec_halves vec_narrow(vec v, rk_dtype dtype) {
    if (dtype == RK_BFLOAT16) {
        const vec_u32 bits = (vec_u32)v, is_nan = (vec_u32)((vec_i32)(bits & 0x7fffffffu) > 0x7f800000);
        const vec_u32 rounded = bits + 0x7fffu + ((bits >> 16) & 1u);
        return __builtin_convertvector(((rounded & ~is_nan) | ((bits | 0x400000u) & is_nan)) >> 16, vec_halves);
    }
#if defined(RKI_AVX512)
    return (vec_halves)_mm512_cvtps_ph((__m512)v, _MM_FROUND_TO_NEAREST_INT);
#elif defined(RKI_AVX2)
    return (vec_halves)_mm256_cvtps_ph((__m256)v, _MM_FROUND_TO_NEAREST_INT);
#elif defined(RKI_NEON)
    return (vec_halves)vcvt_f16_f32((float32x4_t)v);
#else
    vec_halves halves = {0};
    for (int lane = 0; lane < VEC_BYTES / 4; lane++)
        halves[lane] = rki_to_float16(((vec_f32)v)[lane]);
    return halves;
#endif
}

/* Rounds float32 lanes to a 16-bit dtype, and leaves them in float32. */
RKI_INLINE vec vec_rounded(vec v, rk_dtype dtype) {
    return vec_widen(vec_narrow(v, dtype), dtype);
}

typedef union vec_split {
    vec whole;
    vec_halves low;
} vec_split;

/* How many elements of `dtype` one vector of accumulators holds. */
RKI_INLINE int64_t vec_lanes(rk_dtype dtype) {
    return VEC_BYTES / rki_itemsize(rki_accumulator(dtype));
}

/* Reads vec_lanes(dtype) elements as accumulators. */
RKI_INLINE vec vec_read(const void *address, rk_dtype dtype) {
    if (!rki_is_half(dtype))
        return vec_load(address);
    vec_halves halves;
    memcpy(&halves, address, sizeof halves);
    return vec_widen(halves, dtype);
}

RKI_INLINE vec vec_read_part(const void *address, rk_dtype dtype, int64_t count) {
    const vec_split raw = {.whole = vec_load_part(address, count * rki_itemsize(dtype))};
    return rki_is_half(dtype) ? vec_widen(raw.low, dtype) : raw.whole;
}

/* Writes accumulators as vec_lanes(dtype) elements. */
RKI_INLINE void vec_write(void *address, vec v, rk_dtype dtype) {
    if (rki_is_half(dtype)) {
        const vec_halves halves = vec_narrow(v, dtype);
        memcpy(address, &halves, sizeof halves);
    } else {
        vec_store(address, v);
    }
}

RKI_INLINE void vec_write_part(void *address, vec v, rk_dtype dtype, int64_t count) {
    vec_split raw = {.whole = v};
    if (rki_is_half(dtype))
        raw.low = vec_narrow(v, dtype);
    vec_store_part(address, raw.whole, count * rki_itemsize(dtype));
}

/* ---- Quantised codes, as float32. Each may read up to 8 bytes past the codes that it gives. ---- */

typedef uint8_t vec_quarters __attribute__((vector_size(VEC_BYTES / 4)));

/* `part` is the number of codes, or 0 for a whole vector. */
RKI_INLINE vec vec_read_bytes(const char *address, int64_t part) {
    vec_quarters bytes;
    if (part && VEC_BYTES / 4 > 8) {
        const vec some = vec_load_part(address, part);
        memcpy(&bytes, &some, sizeof bytes);
    } else {
        memcpy(&bytes, address, sizeof bytes);
    }
#if defined(RKI_AVX512)
    const vec_i32 codes = (vec_i32)_mm512_cvtepu8_epi32((__m128i)bytes);
#elif defined(RKI_AVX2)
    const vec_i32 codes = (vec_i32)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
#else
    const vec_i32 codes = __builtin_convertvector(bytes, vec_i32);
#endif
    return (vec) __builtin_convertvector(codes, vec_f32);
}

/* Reads a vector of 4-bit codes, beginning at code number `first`. */
RKI_INLINE vec vec_read_nibbles(const char *codes, int64_t first) {
    static const uint32_t shifts[] = {0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28};
    static const int32_t in_second[] = {0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1};
    const char *address = codes + (first >> 1);
    uint32_t words[2];
    memcpy(words, address, sizeof words);
    if (__builtin_expect(first & 1, 0)) {
        words[0] = words[0] >> 4 | words[1] << 28;
        words[1] = words[1] >> 4 | (uint32_t)(uint8_t)address[sizeof words] << 28;
    }
    const vec_u32 mask = (vec_u32)vec_load(in_second), spread = (~mask & words[0]) | (mask & words[1]);
    return (vec) __builtin_convertvector((vec_i32)(spread >> (vec_u32)vec_load(shifts) & 15), vec_f32);
}

/* ---- Arithmetic on accumulators. Integers wrap; bools add by "or" and multiply by "and". ---- */

RKI_INLINE vec vec_add(vec a, vec b, rk_dtype type) {
    switch (type) {
    case RK_FLOAT32: return (vec)((vec_f32)a + (vec_f32)b);
    case RK_FLOAT64: return (vec)((vec_f64)a + (vec_f64)b);
    case RK_BOOL: return (vec)((a | b) != 0) & 1;
    case RK_INT8:
    case RK_UINT8: return a + b;
    case RK_INT16:
    case RK_UINT16: return (vec)((vec_u16)a + (vec_u16)b);
    case RK_INT32:
    case RK_UINT32: return (vec)((vec_u32)a + (vec_u32)b);
    default: return (vec)((vec_u64)a + (vec_u64)b);
    }
}

RKI_INLINE vec vec_multiply(vec a, vec b, rk_dtype type) {
    switch (type) {
    case RK_FLOAT32: return (vec)((vec_f32)a * (vec_f32)b);
    case RK_FLOAT64: return (vec)((vec_f64)a * (vec_f64)b);
    case RK_BOOL: return (vec)((a != 0) & (b != 0)) & 1;
    case RK_INT8:
    case RK_UINT8: return a * b;
    case RK_INT16:
    case RK_UINT16: return (vec)((vec_u16)a * (vec_u16)b);
    case RK_INT32:
    case RK_UINT32: return (vec)((vec_u32)a * (vec_u32)b);
    default: return (vec)((vec_u64)a * (vec_u64)b);
    }
}

/* a * b + c, rounded once. Compute types only. C defines fmaf and fma as exact, so every libm gives the same bits. */
RKI_INLINE vec vec_multiply_add(vec a, vec b, vec c, rk_dtype type) {
    if (!rki_is_float(type))
        return vec_add(vec_multiply(a, b, type), c, type);
#if defined(RKI_AVX512)
    return type == RK_FLOAT32 ? (vec)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)c)
                              : (vec)_mm512_fmadd_pd((__m512d)a, (__m512d)b, (__m512d)c);
#elif defined(RKI_AVX2)
    return type == RK_FLOAT32 ? (vec)_mm256_fmadd_ps((__m256)a, (__m256)b, (__m256)c)
                              : (vec)_mm256_fmadd_pd((__m256d)a, (__m256d)b, (__m256d)c);
#elif defined(RKI_NEON)
    return type == RK_FLOAT32 ? (vec)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b)
                              : (vec)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
#else
    vec_f32 narrow = (vec_f32)c;
    vec_f64 wide = (vec_f64)c;
    for (int lane = 0; lane < vec_lanes(type); lane++) {
        if (type == RK_FLOAT32)
            narrow[lane] = fmaf(((vec_f32)a)[lane], ((vec_f32)b)[lane], narrow[lane]);
        else
            wide[lane] = fma(((vec_f64)a)[lane], ((vec_f64)b)[lane], wide[lane]);
    }
    return type == RK_FLOAT32 ? (vec)narrow : (vec)wide;
#endif
}

/* Compute types only. */
RKI_INLINE vec vec_subtract(vec a, vec b, rk_dtype type) {
    switch (type) {
    case RK_FLOAT32: return (vec)((vec_f32)a - (vec_f32)b);
    case RK_FLOAT64: return (vec)((vec_f64)a - (vec_f64)b);
    default: return (vec)((vec_u64)a - (vec_u64)b);
    }
}

/* Floats only. */
RKI_INLINE vec vec_divide(vec a, vec b, rk_dtype type) {
    return type == RK_FLOAT32 ? (vec)((vec_f32)a / (vec_f32)b) : (vec)((vec_f64)a / (vec_f64)b);
}

/* Floats only. */
RKI_INLINE vec vec_sqrt(vec v, rk_dtype type) {
#if defined(RKI_AVX512)
    return type == RK_FLOAT32 ? (vec)_mm512_sqrt_ps((__m512)v) : (vec)_mm512_sqrt_pd((__m512d)v);
#elif defined(RKI_AVX2)
    return type == RK_FLOAT32 ? (vec)_mm256_sqrt_ps((__m256)v) : (vec)_mm256_sqrt_pd((__m256d)v);
#elif defined(RKI_NEON)
    return type == RK_FLOAT32 ? (vec)vsqrtq_f32((float32x4_t)v) : (vec)vsqrtq_f64((float64x2_t)v);
#else
    const vec_f32 f = (vec_f32)v;
    const vec_f64 d = (vec_f64)v;
    if (type == RK_FLOAT32)
        return (vec)(vec_f32){sqrtf(f[0]), sqrtf(f[1]), sqrtf(f[2]), sqrtf(f[3])};
    return (vec)(vec_f64){sqrt(d[0]), sqrt(d[1])};
#endif
}

/* Adds one element of float32, float64, uint32 or uint64 to another in memory. */
RKI_INLINE void add_scalar(char *sum, const char *term, rk_dtype dtype) {
    rki_element a, b;
    memcpy(&a, sum, (size_t)rki_itemsize(dtype));
    memcpy(&b, term, (size_t)rki_itemsize(dtype));
    switch (dtype) {
    case RK_FLOAT32: a.f32 += b.f32; break;
    case RK_FLOAT64: a.f64 += b.f64; break;
    case RK_UINT32: a.u32 += b.u32; break;
    default: a.u64 += b.u64; break;
    }
    memcpy(sum, &a, (size_t)rki_itemsize(dtype));
}

/* ---- Comparisons, which give all ones in the lanes where they hold ---- */

RKI_INLINE vec vec_less(vec a, vec b, rk_dtype type) {
    switch (type) {
    case RK_FLOAT32: return (vec)((vec_f32)a < (vec_f32)b);
    case RK_FLOAT64: return (vec)((vec_f64)a < (vec_f64)b);
    case RK_INT8: return (vec)((vec_i8)a < (vec_i8)b);
    case RK_INT16: return (vec)((vec_i16)a < (vec_i16)b);
    case RK_INT32: return (vec)((vec_i32)a < (vec_i32)b);
    case RK_INT64: return (vec)((vec_i64)a < (vec_i64)b);
    case RK_UINT16: return (vec)((vec_u16)a < (vec_u16)b);
    case RK_UINT32: return (vec)((vec_u32)a < (vec_u32)b);
    case RK_UINT64: return (vec)((vec_u64)a < (vec_u64)b);
    default: return (vec)(a < b);
    }
}

RKI_INLINE vec vec_equal(vec a, vec b, rk_dtype type) {
    switch (type) {
    case RK_FLOAT32: return (vec)((vec_f32)a == (vec_f32)b);
    case RK_FLOAT64: return (vec)((vec_f64)a == (vec_f64)b);
    default: return ~(vec_less(a, b, type) | vec_less(b, a, type));
    }
}

RKI_INLINE vec vec_is_nan(vec v, rk_dtype type) {
    return rki_is_float(type) ? ~vec_equal(v, v, type) : VEC_ZERO;
}

RKI_INLINE bool vec_any(vec mask) {
#if defined(RKI_AVX512)
    return _mm512_test_epi64_mask((__m512i)mask, (__m512i)mask) != 0;
#elif defined(RKI_AVX2)
    return !_mm256_testz_si256((__m256i)mask, (__m256i)mask);
#elif defined(RKI_NEON)
    return vmaxvq_u32((uint32x4_t)mask) != 0;
#else
    return (((vec_u64)mask)[0] | ((vec_u64)mask)[1]) != 0;
#endif
}

RKI_INLINE vec vec_select(vec mask, vec if_set, vec otherwise) {
    return (mask & if_set) | (~mask & otherwise);
}

/* Returns `a` in each lane, unless `b` is larger or NaN. */
RKI_INLINE vec vec_maximum(vec a, vec b, rk_dtype type) {
    return vec_select(vec_less(a, b, type) | vec_is_nan(b, type), b, a);
}

RKI_INLINE vec vec_minimum(vec a, vec b, rk_dtype type) {
    return vec_select(vec_less(b, a, type) | vec_is_nan(b, type), b, a);
}
