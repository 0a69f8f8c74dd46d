/* CUB's radix sort, as its documentation specifies it, with as many launches as CUB 3.0 makes on sm_90. */
#ifndef ROWKIT_STAND_IN_DEVICE_RADIX_SORT_CUH
#define ROWKIT_STAND_IN_DEVICE_RADIX_SORT_CUH

#include "../temporary_storage.cuh"

namespace CUB_WRAPPED_NAMESPACE::cub {

template <class T> struct DoubleBuffer {
    DoubleBuffer(T *current, T *alternate) : buffers{current, alternate} {}
    T *Current() const { return buffers[selector]; }
    T *Alternate() const { return buffers[!selector]; }

    T *buffers[2];
    bool selector = false;
};

struct DeviceRadixSort {
    /* A pass takes a digit from one buffer to the other, so the result may be in either. */
    static constexpr int DIGIT_BITS = 8;
    /* Keys of this many bytes are sorted by one block. More take two fills, a histogram and its sum, and then a fill
     * and a kernel for each pass. */
    static constexpr size_t SINGLE_TILE_BYTES = size_t{256} * 19 * 4;

    template <class Key, class Value, class Count>
    static cudaError_t SortPairs(void *storage, size_t &bytes, DoubleBuffer<Key> &keys, DoubleBuffer<Value> &values,
                                 Count count, int begin_bit, int end_bit, cudaStream_t stream) {
        if (begin_bit < 0 || begin_bit >= end_bit || end_bit > 8 * (int)sizeof(Key))
            return cudaErrorInvalidValue;
        cudaError_t error = use_storage(storage, bytes, 1000 + (size_t)count / 4, stream);
        const bool is_single_tile = (size_t)count * sizeof(Key) <= SINGLE_TILE_BYTES;
        const int num_passes = (end_bit - begin_bit + DIGIT_BITS - 1) / DIGIT_BITS;
        for (int launches = 1; storage && error == cudaSuccess && !is_single_tile && launches < 4 + 2 * num_passes;
             launches++)
            error = stand_in::launch(stream, [] {});
        for (int bit = begin_bit; storage && error == cudaSuccess && bit < end_bit; bit += DIGIT_BITS) {
            const size_t mask = (1U << (end_bit - bit < DIGIT_BITS ? end_bit - bit : DIGIT_BITS)) - 1;
            error = stand_in::enqueue(stream, [=] { sort_by_digit(keys, values, (size_t)count, bit, mask); });
            keys.selector = !keys.selector;
            values.selector = !values.selector;
        }
        return error;
    }

    template <class Key, class Value>
    static void sort_by_digit(DoubleBuffer<Key> keys, DoubleBuffer<Value> values, size_t count, int bit, size_t mask) {
        for (int i = 0; i < 2; i++) {
            stand_in::require_device_memory(keys.buffers[i], count * sizeof(Key));
            stand_in::require_device_memory(values.buffers[i], count * sizeof(Value));
        }
        size_t places[(1 << DIGIT_BITS) + 1] = {};
        for (size_t i = 0; i < count; i++)
            places[(keys.Current()[i] >> bit & mask) + 1]++;
        for (size_t digit = 0; digit < mask; digit++)
            places[digit + 1] += places[digit];
        for (size_t i = 0; i < count; i++) {
            const size_t place = places[keys.Current()[i] >> bit & mask]++;
            keys.Alternate()[place] = keys.Current()[i];
            values.Alternate()[place] = values.Current()[i];
        }
    }
};

} // namespace CUB_WRAPPED_NAMESPACE::cub

#endif
