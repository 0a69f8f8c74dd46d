/* Float32 exp, log and their relatives, built from IEEE additions, multiplications and divisions alone, so that every
 * instruction set and device gives the same bits.
 *
 * The including file first defines what a lane is: the types vec_f32, vec_i32 and vec_u32, which are vectors on a CPU
 * and scalars on a GPU, and f32_splat, f32_select, f32_bits, f32_of_bits and f32_of_int. */
#pragma once

/* ln 2 in two parts. The first has few bits, so its product with any exponent is exact. */
#define LN2_HIGH 0x1.62e4p-1f
#define LN2_LOW 0x1.7f7d1cp-20f
/* Adding this rounds to a whole number, and leaves that number in the low bits. */
#define ROUNDER 0x1.8p23f

RKI_INLINE vec_f32 f32_abs(vec_f32 x) {
    return f32_of_bits(f32_bits(x) & 0x7fffffffu);
}

RKI_INLINE vec_f32 f32_power_of_two(vec_i32 exponent) {
    return f32_of_bits(((vec_u32)exponent + 127u) << 23);
}

/* Splits x into n ln 2 + r with |r| <= ln(2) / 2, and returns exp(r) - 1 by Taylor's series. */
RKI_INLINE vec_f32 f32_reduce_exp(vec_f32 x, vec_i32 *n) {
    const vec_f32 shifted = x * 0x1.715476p0f + ROUNDER, whole = shifted - ROUNDER;
    *n = (vec_i32)(f32_bits(shifted) - rki_float_bits(ROUNDER));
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
    const vec_u32 bits = f32_bits(f32_select(subnormal, x * 0x1p24f, x));
    /* x = 2^exponent (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
    const vec_i32 exponent = (vec_i32)(bits - rki_float_bits(0x1.6a09e6p-1f)) >> 23;
    const vec_f32 f = f32_of_bits(bits - ((vec_u32)exponent << 23)) - 1.0f;
    const vec_f32 whole = f32_of_int(exponent) - f32_select(subnormal, f32_splat(24.0f), f32_splat(0.0f));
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
    return f32_of_bits(f32_bits(exp_minus_one / (exp_minus_one + 2.0f)) | (f32_bits(x) & 0x80000000u));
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

/* Rounds to one of the two nearest values of a 16-bit dtype, with odds that make the expected result x. The choice
 * depends only on the key and on the element's index, of which the low 32 bits count. */
RKI_INLINE vec_f32 f32_round_randomly(vec_f32 x, rk_dtype dtype, uint64_t key, vec_u32 index) {
    vec_u32 noise = (index ^ (uint32_t)key) * 0x9e3779b1u;
    noise = ((noise ^ noise >> 16) + (uint32_t)(key >> 32)) * 0x85ebca6bu;
    noise = (noise ^ noise >> 13) * 0xc2b2ae35u;
    const int dropped_bits = dtype == RK_FLOAT16 ? 13 : 16;
    /* Float16's subnormals are spaced like its smallest normal numbers, so they are rounded as those. */
    const float smallest_normal = dtype == RK_FLOAT16 ? 0x1p-14f : 0.0f;
    const vec_f32 lift = f32_select(f32_abs(x) < smallest_normal, f32_splat(smallest_normal), f32_splat(0.0f));
    const vec_u32 lifted = f32_bits(f32_abs(x) + lift) + (noise >> (32 - dropped_bits));
    const vec_f32 magnitude = f32_of_bits(lifted >> dropped_bits << dropped_bits) - lift;
    return f32_select(f32_abs(x) < INFINITY, f32_of_bits(f32_bits(magnitude) | (f32_bits(x) & 0x80000000u)), x);
}

/* ---- What comes from libm, and so may differ between platforms: float64, and uncommon powers ---- */

RKI_INLINE double libm_function(rki_map_op op, double x, double exponent) {
    switch (op) {
    case RKI_MAP_EXP: return exp(x);
    case RKI_MAP_LOG: return log(x);
    case RKI_MAP_TANH: return tanh(x);
    case RKI_MAP_SIGMOID: return (x < 0 ? exp(x) : 1) / (1 + exp(-fabs(x)));
    case RKI_MAP_SOFTPLUS: return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
    case RKI_MAP_SIN: return sin(x);
    case RKI_MAP_COS: return cos(x);
    default: return pow(x, exponent);
    }
}

RKI_INLINE bool power_needs_libm(double exponent) {
    return exponent != 0 && fabs(exponent) != 0.5 && fabs(exponent) != 1 && exponent != 2 && exponent != 3;
}
