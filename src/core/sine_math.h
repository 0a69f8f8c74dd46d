/* Float32 sin and cos, from IEEE additions and multiplications alone. Include it after float_math.h.
 *
 * An angle's magnitude is first reduced, one element at a time, to whole quarter turns and a rest of at most pi / 4. */
#pragma once

/* From here on, the number of quarter turns times the first part of pi / 2 may not be exact in float64. */
#define LARGE_ANGLE 0x1p28f

typedef struct reduced_angle {
    uint32_t quarters; /* only the low two bits count */
    float rest;
} reduced_angle;

/* Cody and Waite's reduction, for a magnitude below LARGE_ANGLE. Infinity and NaN leave a rest of NaN. */
RKI_INLINE reduced_angle reduce_small_angle(float magnitude) {
    const double rounder = 0x1.8p52, shifted = magnitude * 0x1.45f306dc9c883p-1 + rounder, whole = shifted - rounder;
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    const double rest = magnitude - whole * 0x1.921fb5p0 - whole * 0x1.110b4611a6263p-26;
    const reduced_angle angle = {.quarters = (uint32_t)bits, .rest = (float)rest};
    return angle;
}

/* The 64 bits of 1 / (2 pi) that follow the first `skipped`, which is below 192. An array would need memory on a GPU.
 */
RKI_INLINE uint64_t turns_per_radian(int skipped) {
    const uint64_t first = 0x28be60db9391054au, second = 0x7f09d5f47d4d3770u;
    const uint64_t third = 0x36d8a5664f10e410u, fourth = 0x7f9458eaf7aef158u;
    const uint64_t high = skipped < 64 ? first : skipped < 128 ? second : third;
    const uint64_t low = skipped < 64 ? second : skipped < 128 ? third : fourth;
    return high << skipped % 64 | low >> 1 >> (63 - skipped % 64);
}

/* Payne and Hanek's reduction, for a finite magnitude from LARGE_ANGLE on. That is an integer times 2^exponent, so the
 * first `exponent` bits of 1 / (2 pi) give only whole turns. The next 96 give the fraction of a turn, in 64 bits. */
RKI_INLINE reduced_angle reduce_large_angle(float magnitude) {
    const uint32_t bits = rki_float_bits(magnitude);
    const uint64_t integer = (bits & 0x7fffffu) | 0x800000u;
    const int exponent = (int)(bits >> 23) - 150;
    const uint64_t turn =
        integer * turns_per_radian(exponent) + (integer * (turns_per_radian(exponent + 64) >> 32) >> 32);
    const uint64_t quarters = (turn + (UINT64_C(1) << 61)) >> 62;
    const double rest = (double)(int64_t)(turn - (quarters << 62)) * 0x1.921fb54442d18p-62;
    const reduced_angle angle = {.quarters = (uint32_t)quarters, .rest = (float)rest};
    return angle;
}

RKI_INLINE bool is_large_angle(float magnitude) {
    return magnitude >= LARGE_ANGLE && magnitude < INFINITY;
}

/* The sine or the cosine of x, whose magnitude has been reduced, by Taylor's series. */
RKI_INLINE vec_f32 f32_sine_of_reduced(rki_map_op op, vec_f32 x, vec_u32 quarters, vec_f32 rest) {
    const vec_f32 z = rest * rest;
    const vec_f32 sine = rest + rest * z * (-1.0f / 6 + z * (1.0f / 120 + z * (-1.0f / 5040 + z * (1.0f / 362880))));
    const vec_f32 series = 1.0f / 24 + z * (-1.0f / 720 + z * (1.0f / 40320 + z * (-1.0f / 3628800)));
    const vec_f32 cosine = 1.0f - (z * 0.5f - z * z * series);
    /* A cosine is the sine of a quarter turn more, and is the same for both signs of x. */
    const vec_u32 turned = quarters + (op == RKI_MAP_COS ? 1u : 0u);
    const vec_u32 sign = (turned << 30 ^ (f32_bits(x) & (op == RKI_MAP_COS ? 0u : ~0u))) & 0x80000000u;
    return f32_of_bits(f32_bits(f32_select((turned & 1u) != 0u, cosine, sine)) ^ sign);
}
