/* All use of CUB, which is slow to compile. The build puts it in a namespace of our own, so that it shares no state
 * with another library's copy. */
#include "cuda/kernels.cuh"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <iterator>

namespace rowkit {

namespace cub = ::rowkit_cub::cub;

/* An algorithm is called twice: first to learn how much storage it needs. */
template <class Algorithm> static rk_status run(Call &call, const Algorithm &algorithm) {
    size_t bytes = 0;
    RKI_TRY(flush(call));
    CUDA_TRY(algorithm(nullptr, bytes));
    Scratch scratch(call);
    char *storage;
    RKI_TRY(scratch.take((int64_t)bytes, &storage));
    return to_status(algorithm(storage, bytes));
}

template <class T> rk_status sort_pairs(Call &call, Buffers<T> &keys, Buffers<T> &values, int64_t count, int bits) {
    cub::DoubleBuffer<T> key_pair(keys.current, keys.spare), value_pair(values.current, values.spare);
    RKI_TRY(run(call, [&](void *storage, size_t &bytes) {
        return cub::DeviceRadixSort::SortPairs(storage, bytes, key_pair, value_pair, (T)count, 0, bits, call.stream);
    }));
    keys = {key_pair.Current(), key_pair.Alternate()};
    values = {value_pair.Current(), value_pair.Alternate()};
    return RK_OK;
}

template <class T> rk_status exclusive_sum(Call &call, T *values, int64_t count) {
    return run(call, [&](void *storage, size_t &bytes) {
        return cub::DeviceScan::ExclusiveSum(storage, bytes, values, values, (T)count, call.stream);
    });
}

/* Reads as 1 where a key differs from the one before it, and as 0 elsewhere. It spares a kernel that would store that.
 */
template <class T> struct Changes {
    using iterator_category = std::random_access_iterator_tag;
    using value_type = T;
    using difference_type = ptrdiff_t;
    using pointer = void;
    using reference = T;

    const T *keys;
    ptrdiff_t at;

    __host__ __device__ T operator*() const { return at > 0 && keys[at] != keys[at - 1]; }
    __host__ __device__ Changes operator+(ptrdiff_t step) const { return {keys, at + step}; }
    __host__ __device__ T operator[](ptrdiff_t step) const { return *(*this + step); }
};

template <class T> rk_status rank_sorted(Call &call, const T *keys, T *ranks, int64_t count) {
    return run(call, [&](void *storage, size_t &bytes) {
        return cub::DeviceScan::InclusiveSum(storage, bytes, Changes<T>{keys, 0}, ranks, (T)count, call.stream);
    });
}

template rk_status rank_sorted(Call &, const uint32_t *, uint32_t *, int64_t);
template rk_status rank_sorted(Call &, const uint64_t *, uint64_t *, int64_t);
template rk_status sort_pairs(Call &, Buffers<uint32_t> &, Buffers<uint32_t> &, int64_t, int);
template rk_status sort_pairs(Call &, Buffers<uint64_t> &, Buffers<uint64_t> &, int64_t, int);
template rk_status exclusive_sum(Call &, uint32_t *, int64_t);
template rk_status exclusive_sum(Call &, uint64_t *, int64_t);

} // namespace rowkit
