/* Neighbouring elements of a row, which a thread reads and writes together. */
#pragma once

#include "cuda/elements.cuh"

namespace rowkit {

/* True if the slab can be taken `count` columns at a time by load_numbers and store_numbers, or is unused. */
template <class Number> bool fits_packs(const rki_slab &slab, int count) {
    const int64_t bytes = rki_min(count * rki_itemsize(slab.dtype), PACK_BYTES);
    return !slab.data || (rki_accumulator(slab.dtype) == dtype_of<Number> && slab.width % count == 0 &&
                          common_alignment(slab.data, slab.outer_stride, slab.row_stride) >= bytes);
}

/* 16-bit floats are kept two to a word, so that the compiler does not give each a register of its own. */
template <int Count> using Halves = Pack<uint32_t, Count / 2>;

template <int Count> DEVICE_INLINE float half_in(const Halves<Count> &halves, int i, rk_dtype dtype) {
    const uint32_t word = halves.items[i / 2];
    if (dtype == RK_FLOAT16)
        return from_float16((uint16_t)(i % 2 ? word >> 16 : word));
    return rki_bits_float(i % 2 ? word & 0xffff0000U : word << 16);
}

template <int Count> DEVICE_INLINE Halves<Count> to_halves(const Pack<float, Count> &numbers, rk_dtype dtype) {
    Halves<Count> halves;
#pragma unroll
    for (int i = 0; i < Count / 2; i++)
        halves.items[i] =
            (uint32_t)to_half(numbers.items[2 * i], dtype) | (uint32_t)to_half(numbers.items[2 * i + 1], dtype) << 16;
    return halves;
}

template <class Number, int Count>
DEVICE_INLINE Pack<Number, Count> load_numbers(const char *row, int64_t column, rk_dtype dtype) {
    if constexpr (Count == 1) {
        return {load_accumulated<Number>(row, column, dtype)};
    } else {
        if constexpr (std::is_same_v<Number, float>) {
            if (dtype != RK_FLOAT32) {
                const auto halves = load<Halves<Count>>(row + column * 2);
                Pack<float, Count> numbers;
#pragma unroll
                for (int i = 0; i < Count; i++)
                    numbers.items[i] = half_in<Count>(halves, i, dtype);
                return numbers;
            }
        }
        return load<Pack<Number, Count>>(row + column * (int64_t)sizeof(Number));
    }
}

template <class Number, int Count>
DEVICE_INLINE void store_numbers(char *row, int64_t column, rk_dtype dtype, const Pack<Number, Count> &numbers) {
    if constexpr (Count == 1) {
        store_accumulated(row, column, dtype, numbers.items[0]);
    } else {
        if constexpr (std::is_same_v<Number, float>) {
            if (dtype == RK_FLOAT16)
                return store(row + column * 2, to_halves(numbers, RK_FLOAT16));
            if (dtype == RK_BFLOAT16)
                return store(row + column * 2, to_halves(numbers, RK_BFLOAT16));
        }
        store(row + column * (int64_t)sizeof(Number), numbers);
    }
}

} // namespace rowkit
