/* CUDA's float16 conversions. As on a GPU, every NaN becomes the same one. */
#ifndef ROWKIT_STAND_IN_CUDA_FP16_H
#define ROWKIT_STAND_IN_CUDA_FP16_H

#include "core/number.h"

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA fixes the names.
struct __half {
    uint16_t bits;
};

inline __half __ushort_as_half(uint16_t bits) {
    return {bits};
}

inline uint16_t __half_as_ushort(__half value) {
    return value.bits;
}

inline __half __float2half_rn(float value) {
    return {isnan(value) ? uint16_t{0x7fff} : rki_to_float16(value)};
}

inline float __half2float(__half value) {
    const float wide = rki_from_float16(value.bits);
    return isnan(wide) ? rki_bits_float(0x7fffffff) : wide;
}
// NOLINTEND(bugprone-reserved-identifier)

#endif
