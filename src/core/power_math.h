/* Powers that give the same bits everywhere, for x >= 0 and a positive exponent. It follows core/float_math.h and
 * core/random_math.h, and also needs f64_select. */
#pragma once

RKI_INLINE vec_f32 f32_power(vec_f32 x, double exponent) {
    return f32_exp(f32_log(x) * (float)exponent);
}

/* For |x| <= 1400. With x = n ln 2 + r, it is 2^n times Taylor's series of r. */
RKI_INLINE vec_f64 f64_exp(vec_f64 x) {
    const double rounder = 0x1.8p52, ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
    const vec_f64 shifted = x * 0x1.71547652b82fep0 + rounder, whole = shifted - rounder;
    const vec_f64 r = x - whole * ln2_high - whole * ln2_low;
    vec_f64 series = f64_splat(1);
    UNROLLED
    for (int term = 14; term > 0; term--)
        series = 1.0 + series * r * (1.0 / term);
    /* Two factors, because 2^n alone may not be a normal number. Their biased exponents add up to this. */
    const vec_u64 both = f64_bits(shifted) - f64_bits(f64_splat(rounder)) + 2046u, half = both >> 1;
    return series * f64_of_bits(half << 52) * f64_of_bits((both - half) << 52);
}

RKI_INLINE vec_f64 f64_power(vec_f64 x, double exponent) {
    const vec_f64 lifted = logarithm(x * 0x1p64) - 64 * 0x1.62e42fefa39efp-1;
    vec_f64 product = f64_select(x < 0x1p-1022, lifted, logarithm(x)) * exponent;
    product = f64_select(product > 1400.0, f64_splat(1400), f64_select(product < -1400.0, f64_splat(-1400), product));
    return f64_select(x > 0.0, f64_select(x < (double)INFINITY, f64_exp(product), x), f64_sqrt(x));
}
