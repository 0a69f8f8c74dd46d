/* Counter-based random numbers: a hash of (seed, index), shaped with integer and IEEE arithmetic alone.
 *
 * The including file first defines what a lane is: the types vec_f64 and vec_u64, f64_splat, f64_bits, f64_of_bits,
 * f64_sqrt and u64_multiply_halves, and UNROLLED, the pragma for a short loop. */
#pragma once

#define GOLDEN_RATIO 0x9e3779b97f4a7c15u
#define ONE_BITS 0x3ff0000000000000u

/* The finaliser of SplitMix64, a bijection in which every input bit reaches every output bit. */
RKI_INLINE vec_u64 mix(vec_u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

/* The key that follows a seed or another key. An element that needs a second word takes it with the second key. */
RKI_INLINE vec_u64 next_key(vec_u64 key) {
    return mix(key + GOLDEN_RATIO);
}

/* The key enters between two rounds, so no seed's stream is a shift of another's. */
RKI_INLINE vec_u64 random_word(vec_u64 index, vec_u64 key) {
    return mix(mix(index * GOLDEN_RATIO) ^ key);
}

/* Multiples of 2^-52 in [0, 1). */
RKI_INLINE vec_f64 uniform(vec_u64 index, vec_u64 key) {
    return f64_of_bits(random_word(index, key) >> 12 | ONE_BITS) - 1.0;
}

/* For a positive normal x: with x = 2^e m and m near 1, log m = 2 atanh((m - 1) / (m + 1)). */
RKI_INLINE vec_f64 logarithm(vec_f64 x) {
    const uint64_t sqrt_half_bits = 0x3fe6a09e667f3bcdu;
    const vec_u64 biased = (f64_bits(x) + (ONE_BITS - sqrt_half_bits)) >> 52;
    const vec_f64 m = f64_of_bits(f64_bits(x) - (biased << 52) + ONE_BITS);
    const vec_f64 e = f64_of_bits(biased | 0x4330000000000000u) - (0x1p52 + 1023);
    const vec_f64 s = (m - 1.0) / (m + 1.0), z = s * s;
    vec_f64 series = f64_splat(0);
    UNROLLED
    for (int odd = 19; odd > 0; odd -= 2)
        series = series * z + 2.0 / odd;
    return e * 0x1.62e42fefa39efp-1 + s * series;
}

/* Taylor's series, for |x| <= pi / 2. */
RKI_INLINE vec_f64 sine(vec_f64 x) {
    const vec_f64 z = x * x;
    vec_f64 series = f64_splat(1);
    UNROLLED
    for (int odd = 21; odd > 1; odd -= 2)
        series = 1.0 - series * z * (1.0 / (odd * (odd - 1)));
    return x * series;
}

/* Box and Muller's transform. Half a turn is enough, since it gives the sine every value. */
RKI_INLINE vec_f64 normal(vec_f64 for_radius, vec_f64 for_angle) {
    const vec_f64 radius = f64_sqrt(0.0 - 2.0 * logarithm(1.0 - for_radius));
    return radius * sine((for_angle - 0.5) * 0x1.921fb54442d18p+1);
}

/* The float elements at `index`, before they are clamped. Every lane of `key` is next_key of the job's seed. */
RKI_INLINE vec_f64 draw(const rki_random_job *job, vec_u64 key, vec_u64 index) {
    const vec_f64 first = uniform(index, key);
    return job->shift + job->scale * (job->is_normal ? normal(first, uniform(index, next_key(key))) : first);
}

/* A keyed table's row is the row that the low bits of its key name, in a stream that the high bits choose. Those give
 * the seed's own stream if they are zero, since mix(0) is 0. A width has at most 24 bits, so no index overflows. */
#define KEY_ROW_BITS 40

RKI_INLINE vec_f64 draw_for_key(const rki_random_job *job, vec_u64 seed_key, vec_u64 key, vec_u64 column) {
    const vec_u64 row = key << (64 - KEY_ROW_BITS) >> (64 - KEY_ROW_BITS);
    return draw(job, seed_key ^ mix(key >> KEY_ROW_BITS), row * (uint64_t)job->width + column);
}

/* The upper 64 bits of a * b. */
RKI_INLINE vec_u64 multiply_high(vec_u64 a, vec_u64 b) {
    const vec_u64 first = u64_multiply_halves(a >> 32, b) + (u64_multiply_halves(a, b) >> 32);
    const vec_u64 second = u64_multiply_halves(a, b >> 32) + (first & UINT32_MAX);
    return u64_multiply_halves(a >> 32, b >> 32) + (first >> 32) + (second >> 32);
}

/* The integer elements at `index`: `limit` times a random fraction, rounded down. The fraction has 64 bits, or 128 if
 * the limit `is_wide`, which is above UINT32_MAX. So no integer's chance is off by more than 1 part in 2^32. */
RKI_INLINE vec_u64 draw_integer(vec_u64 limit, bool is_wide, vec_u64 key, vec_u64 index) {
    const vec_u64 word = random_word(index, key);
    if (!is_wide)
        return (u64_multiply_halves(word >> 32, limit) + (u64_multiply_halves(word, limit) >> 32)) >> 32;
    const vec_u64 a = word * limit, b = multiply_high(random_word(index, next_key(key)), limit);
    const vec_u64 carry = ((a & b) | ((a | b) & ~(a + b))) >> 63;
    return multiply_high(word, limit) + carry;
}
