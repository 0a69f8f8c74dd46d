/* CUB's prefix sum, as its documentation specifies it. Like the real one, it takes two launches. */
#ifndef ROWKIT_STAND_IN_DEVICE_SCAN_CUH
#define ROWKIT_STAND_IN_DEVICE_SCAN_CUH

#include "../temporary_storage.cuh"

namespace CUB_WRAPPED_NAMESPACE::cub {

struct DeviceScan {
    template <class T, class Count>
    static cudaError_t ExclusiveSum(void *storage, size_t &bytes, T *in, T *out, Count count, cudaStream_t stream) {
        const cudaError_t error = use_storage(storage, bytes, 700 + (size_t)count / 100, stream);
        if (!storage || error != cudaSuccess)
            return error;
        return stand_in::launch(stream, [=] {
            stand_in::require_device_memory(in, count * sizeof(T));
            stand_in::require_device_memory(out, count * sizeof(T));
            T sum = 0;
            for (Count i = 0; i < count; i++) {
                const T value = in[i];
                out[i] = sum;
                sum += value;
            }
        });
    }

    template <class Input, class Output, class Operator, class Count>
    static cudaError_t InclusiveScan(void *storage, size_t &bytes, Input in, Output out, Operator join, Count count,
                                     cudaStream_t stream) {
        const cudaError_t error = use_storage(storage, bytes, 700 + (size_t)count / 100, stream);
        if (!storage || error != cudaSuccess)
            return error;
        return stand_in::launch(stream, [=] {
            /* A kernel may read only the device's memory and its own stack. */
            const Input input = in;
            const Output output = out;
            typename Input::value_type sum = 0;
            for (int64_t i = 0; i < (int64_t)count; i++) {
                sum = i == 0 ? input[i] : join(sum, input[i]);
                output[i] = sum;
            }
        });
    }
};

} // namespace CUB_WRAPPED_NAMESPACE::cub

#endif
