/* Float32 exp, log and their relatives, built from IEEE additions, multiplications and divisions alone, so that every
 * instruction set and device can give the same bits. */
#ifndef ROWKIT_CPU_VEC_MATH_H
#define ROWKIT_CPU_VEC_MATH_H

#include "cpu/vec.h"

/* ln 2 in two parts. The first has few bits, so its product with any exponent is exact. */
#define LN2_HIGH 0x1.62e4p-1f
#define LN2_LOW 0x1.7f7d1cp-20f
/* Adding this rounds to a whole number, and leaves that number in the low bits. */
#define ROUNDER 0x1.8p23f

RKI_INLINE vec_f32 f32_splat(float value) {
    return (vec_f32)vec_splat(&value, sizeof value);
}

RKI_INLINE vec_f32 f32_select(vec_i32 mask, vec_f32 if_set, vec_f32 otherwise) {
    return (vec_f32)vec_select((vec)mask, (vec)if_set, (vec)otherwise);
}

RKI_INLINE vec_f32 f32_abs(vec_f32 x) {
    return (vec_f32)((vec_u32)x & 0x7fffffffu);
}

RKI_INLINE vec_f32 f32_power_of_two(vec_i32 exponent) {
    return (vec_f32)(((vec_u32)exponent + 127u) << 23);
}

/* Splits x into n ln 2 + r with |r| <= ln(2) / 2, and returns exp(r) - 1 by Taylor's series. */
RKI_INLINE vec_f32 f32_reduce_exp(vec_f32 x, vec_i32 *n) {
    const vec_f32 shifted = x * 0x1.715476p0f + ROUNDER, whole = shifted - ROUNDER;
    *n = (vec_i32)((vec_u32)shifted - rki_float_bits(ROUNDER));
    const vec_f32 r = x - whole * LN2_HIGH - whole * LN2_LOW;
    vec_f32 series = r * (1.0f / 5040) + 1.0f / 720;
    series = series * r + 1.0f / 120;
    series = series * r + 1.0f / 24;
    series = series * r + 1.0f / 6;
    series = series * r + 1.0f / 2;
    return r + r * r * series;
}

RKI_INLINE vec_f32 f32_exp(vec_f32 x) {
    x = f32_select(x > 89.0f, f32_splat(89.0f), x);
    x = f32_select(x < -105.0f, f32_splat(-105.0f), x);
    vec_i32 n;
    const vec_f32 scaled = f32_reduce_exp(x, &n) + 1.0f;
    /* Two factors, because 2^n alone may not be a normal number. */
    const vec_i32 half = n >> 1;
    return scaled * f32_power_of_two(half) * f32_power_of_two(n - half);
}

RKI_INLINE vec_f32 f32_log(vec_f32 x) {
    const vec_i32 subnormal = x < 0x1p-126f;
    const vec_u32 bits = (vec_u32)f32_select(subnormal, x * 0x1p24f, x);
    /* x = 2^exponent (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
    const vec_i32 exponent = (vec_i32)(bits - rki_float_bits(0x1.6a09e6p-1f)) >> 23;
    const vec_f32 f = (vec_f32)(bits - ((vec_u32)exponent << 23)) - 1.0f;
    const vec_f32 whole = __builtin_convertvector(exponent - (subnormal & 24), vec_f32);
    /* log(1 + f) = 2 atanh(s), and 2 s = f - s f. */
    const vec_f32 s = f / (f + 2.0f), z = s * s;
    const vec_f32 series = z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
    vec_f32 result = whole * LN2_HIGH + (f - (s * (f - series) - whole * LN2_LOW));
    result = f32_select(x < INFINITY, result, x);
    result = f32_select(x == 0.0f, f32_splat(-INFINITY), result);
    return f32_select(x < 0.0f, f32_splat(NAN), result);
}

RKI_INLINE vec_f32 f32_tanh(vec_f32 x) {
    const vec_f32 magnitude = f32_abs(x);
    vec_i32 n;
    const vec_f32 reduced = f32_reduce_exp(f32_select(magnitude > 10.0f, f32_splat(10.0f), magnitude) * 2.0f, &n);
    const vec_f32 scale = f32_power_of_two(n), exp_minus_one = reduced * scale + (scale - 1.0f);
    return (vec_f32)((vec_u32)(exp_minus_one / (exp_minus_one + 2.0f)) | ((vec_u32)x & 0x80000000u));
}

RKI_INLINE vec_f32 f32_sigmoid(vec_f32 x) {
    const vec_f32 small = f32_exp(-f32_abs(x));
    return f32_select(x < 0.0f, small, f32_splat(1.0f)) / (small + 1.0f);
}

RKI_INLINE vec_f32 f32_softplus(vec_f32 x) {
    const vec_f32 small = f32_exp(-f32_abs(x)), sum = small + 1.0f;
    /* The second term restores what rounding the sum lost. */
    const vec_f32 log_one_plus = f32_log(sum) + (small - (sum - 1.0f)) / sum;
    return f32_select(x > 0.0f, x, f32_splat(0.0f)) + log_one_plus;
}

#endif
