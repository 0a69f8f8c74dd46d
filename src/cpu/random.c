/* Counter-based random numbers: a hash of (seed, index), shaped with IEEE arithmetic alone. */
#include "cpu/kernels.h"

#define STAGE_COUNT 512
#define LANES (VEC_BYTES / 8)
#define GOLDEN_RATIO 0x9e3779b97f4a7c15u
#define ONE_BITS 0x3ff0000000000000u

/* The finaliser of SplitMix64, a bijection in which every input bit reaches every output bit. */
RKI_INLINE vec_u64 mix(vec_u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

/* Multiples of 2^-52 in [0, 1). The key enters between two rounds, so no seed's stream is a shift of another's. */
RKI_INLINE vec_f64 uniform(vec_u64 scrambled_index, vec_u64 key) {
    return (vec_f64)(mix(scrambled_index ^ key) >> 12 | ONE_BITS) - 1.0;
}

/* For x in [2^-52, 1]: with x = 2^e m and m near 1, log m = 2 atanh((m - 1) / (m + 1)). */
RKI_INLINE vec_f64 logarithm(vec_f64 x) {
    const uint64_t sqrt_half_bits = 0x3fe6a09e667f3bcdu;
    const vec_u64 biased = ((vec_u64)x + (ONE_BITS - sqrt_half_bits)) >> 52;
    const vec_f64 m = (vec_f64)((vec_u64)x - (biased << 52) + ONE_BITS);
    const vec_f64 e = (vec_f64)(biased | 0x4330000000000000u) - (0x1p52 + 1023);
    const vec_f64 s = (m - 1.0) / (m + 1.0), z = s * s;
    vec_f64 series = {0};
#pragma GCC unroll 10
    for (int odd = 19; odd > 0; odd -= 2)
        series = series * z + 2.0 / odd;
    return e * 0x1.62e42fefa39efp-1 + s * series;
}

/* Taylor's series, for |x| <= pi / 2. */
RKI_INLINE vec_f64 sine(vec_f64 x) {
    const vec_f64 z = x * x;
    vec_f64 series = (vec_f64){0} + 1.0;
#pragma GCC unroll 10
    for (int odd = 21; odd > 1; odd -= 2)
        series = 1.0 - series * z * (1.0 / (odd * (odd - 1)));
    return x * series;
}

/* Box and Muller's transform. Half a turn is enough, since it gives the sine every value. */
RKI_INLINE vec_f64 normal(vec_f64 for_radius, vec_f64 for_angle) {
    const vec_f64 radius = (vec_f64)vec_sqrt((vec)(0.0 - 2.0 * logarithm(1.0 - for_radius)), RK_FLOAT64);
    return radius * sine((for_angle - 0.5) * 0x1.921fb54442d18p+1);
}

static void generate(void *context, int64_t begin, int64_t end) {
    const rki_random_job *job = context;
    const vec_u64 key = mix((vec_u64){0} + job->seed + GOLDEN_RATIO), second_key = mix(key + GOLDEN_RATIO);
    const vec lowest = vec_constant(job->lowest, RK_FLOAT64), highest = vec_constant(job->highest, RK_FLOAT64);
    const int64_t size = rki_itemsize(job->dtype);
    vec_u64 index = {0};
    for (int lane = 0; lane < LANES; lane++)
        index[lane] = (uint64_t)(begin + lane);
    vec stage[STAGE_COUNT / LANES];
    for (; begin < end; begin += STAGE_COUNT) {
        const int64_t count = rki_min(STAGE_COUNT, end - begin);
        for (int64_t i = 0; i * LANES < count; i++, index += LANES) {
            const vec_u64 scrambled = mix(index * GOLDEN_RATIO);
            const vec_f64 first = uniform(scrambled, key);
            const vec_f64 drawn = job->is_normal ? normal(first, uniform(scrambled, second_key)) : first;
            const vec value = (vec)(job->shift + job->scale * drawn);
            stage[i] = vec_minimum(vec_maximum(value, lowest, RK_FLOAT64), highest, RK_FLOAT64);
        }
        ISA(convert)((char *)job->out + begin * size, job->dtype, size, (const char *)stage, RK_FLOAT64, 8, count);
    }
}

rk_status ISA(random)(const rki_random_job *job) {
    rki_parallel(job->count, grain_for(32), generate, (void *)job);
    return RK_OK;
}
