/* Sorts and prefix sums, which are slow to compile and so are compiled once. */
#include "cuda/cub.cuh"
#include "cuda/kernels.cuh"

#include <cub/device/device_radix_sort.cuh>

namespace rowkit {

template <class T> rk_status sort_pairs(Call &call, Buffers<T> &keys, Buffers<T> &values, int64_t count, int bits) {
    cub::DoubleBuffer<T> key_pair(keys.current, keys.spare), value_pair(values.current, values.spare);
    RKI_TRY(run_cub(call, [&](void *storage, size_t &bytes) {
        return cub::DeviceRadixSort::SortPairs(storage, bytes, key_pair, value_pair, (T)count, 0, bits, call.stream);
    }));
    keys = {key_pair.Current(), key_pair.Alternate()};
    values = {value_pair.Current(), value_pair.Alternate()};
    return RK_OK;
}

template <class T> rk_status exclusive_sum(Call &call, T *values, int64_t count) {
    return run_cub(call, [&](void *storage, size_t &bytes) {
        return cub::DeviceScan::ExclusiveSum(storage, bytes, values, values, (T)count, call.stream);
    });
}

template rk_status sort_pairs(Call &, Buffers<uint32_t> &, Buffers<uint32_t> &, int64_t, int);
template rk_status sort_pairs(Call &, Buffers<uint64_t> &, Buffers<uint64_t> &, int64_t, int);
template rk_status exclusive_sum(Call &, uint32_t *, int64_t);
template rk_status exclusive_sum(Call &, uint64_t *, int64_t);

} // namespace rowkit
