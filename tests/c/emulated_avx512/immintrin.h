/* The AVX-512 intrinsics that the kernels use, in plain C, so that a processor without them can test the kernels' logic
 * at that vector width. ROWKIT_EMULATE_AVX512 puts this in place of the compiler's header. It is never shipped. */
#ifndef ROWKIT_TESTS_EMULATED_IMMINTRIN_H
#define ROWKIT_TESTS_EMULATED_IMMINTRIN_H

#include "core/number.h"

#include <stdlib.h>

// NOLINTBEGIN(bugprone-reserved-identifier)
typedef int64_t __m512i __attribute__((vector_size(64)));
typedef float __m512 __attribute__((vector_size(64)));
typedef double __m512d __attribute__((vector_size(64)));
typedef uint16_t __m256i __attribute__((vector_size(32)));
typedef uint8_t __m128i __attribute__((vector_size(16)));
typedef uint32_t emulated_words __attribute__((vector_size(64)));

#define _MM_FROUND_TO_NEAREST_INT 0

static inline void _mm_sfence(void) {}

static inline uint64_t _bzhi_u64(uint64_t bits, unsigned count) {
    return (count & 255) < 64 ? bits & (((uint64_t)1 << count) - 1) : bits;
}

static inline void copy_masked(void *out, const void *in, uint64_t mask) {
    for (int i = 0; i < 64; i++)
        if (mask >> i & 1)
            ((char *)out)[i] = ((const char *)in)[i];
}

static inline __m512i _mm512_maskz_loadu_epi8(uint64_t mask, const void *address) {
    __m512i v = {0};
    copy_masked(&v, address, mask);
    return v;
}

static inline void _mm512_mask_storeu_epi8(void *address, uint64_t mask, __m512i v) {
    copy_masked(address, &v, mask);
}

/* The narrower forms differ only in their masks' types, so whole registers stand in for theirs. */
#define _mm_maskz_loadu_epi8 _mm512_maskz_loadu_epi8
#define _mm256_maskz_loadu_epi8 _mm512_maskz_loadu_epi8
#define _mm_mask_storeu_epi8 _mm512_mask_storeu_epi8
#define _mm256_mask_storeu_epi8 _mm512_mask_storeu_epi8
#define _mm512_zextsi128_si512(v) (v)
#define _mm512_zextsi256_si512(v) (v)
#define _mm512_castsi512_si128(v) (v)
#define _mm512_castsi512_si256(v) (v)

static inline void _mm512_stream_si512(void *address, __m512i v) {
    if ((uintptr_t)address % 64 != 0)
        abort();
    memcpy(address, &v, sizeof v);
}

static inline __m512i _mm512_cvtepu16_epi32(__m256i halves) {
    return (__m512i) __builtin_convertvector(halves, emulated_words);
}

static inline __m512i _mm512_cvtepu8_epi32(__m128i bytes) {
    return (__m512i) __builtin_convertvector(bytes, emulated_words);
}

static inline __m512 _mm512_cvtph_ps(__m256i halves) {
    __m512 v = {0};
    for (int i = 0; i < 16; i++)
        v[i] = rki_from_float16(halves[i]);
    return v;
}

static inline __m256i _mm512_cvtps_ph(__m512 v, int rounding) {
    (void)rounding;
    __m256i halves = {0};
    for (int i = 0; i < 16; i++)
        halves[i] = rki_to_float16(v[i]);
    return halves;
}

static inline __m512 _mm512_sqrt_ps(__m512 v) {
    for (int i = 0; i < 16; i++)
        v[i] = sqrtf(v[i]);
    return v;
}

static inline __m512d _mm512_sqrt_pd(__m512d v) {
    for (int i = 0; i < 8; i++)
        v[i] = sqrt(v[i]);
    return v;
}

static inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
    for (int i = 0; i < 16; i++)
        c[i] = fmaf(a[i], b[i], c[i]);
    return c;
}

static inline __m512d _mm512_fmadd_pd(__m512d a, __m512d b, __m512d c) {
    for (int i = 0; i < 8; i++)
        c[i] = fma(a[i], b[i], c[i]);
    return c;
}

static inline unsigned _mm512_test_epi64_mask(__m512i a, __m512i b) {
    unsigned mask = 0;
    for (int i = 0; i < 8; i++)
        mask |= (unsigned)((a[i] & b[i]) != 0) << i;
    return mask;
}
// NOLINTEND(bugprone-reserved-identifier)

#endif
