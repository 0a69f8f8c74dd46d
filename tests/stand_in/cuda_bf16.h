/* CUDA's bfloat16 conversions. As on a GPU, every NaN becomes the same one. */
#ifndef ROWKIT_STAND_IN_CUDA_BF16_H
#define ROWKIT_STAND_IN_CUDA_BF16_H

#include "core/number.h"

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA fixes the names.
struct __nv_bfloat16 {
    uint16_t bits;
};

inline uint16_t __bfloat16_as_ushort(__nv_bfloat16 value) {
    return value.bits;
}

inline __nv_bfloat16 __float2bfloat16_rn(float value) {
    return {isnan(value) ? uint16_t{0x7fff} : rki_to_bfloat16(value)};
}
// NOLINTEND(bugprone-reserved-identifier)

#endif
