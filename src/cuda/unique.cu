/* Finds distinct values, by sorting their keys. */
#include "cuda/kernels.cuh"

namespace rowkit {

template <class Key> static rk_status find_by(Call &call, const rki_unique_job job) {
    const int64_t count = job.count, length = count + 1, size = rki_itemsize(job.dtype);
    const char *data = static_cast<const char *>(job.data);
    Scratch scratch(call);
    Key *arrays;
    RKI_TRY(scratch.take(4 * length, &arrays));
    RKI_TRY(launch<Launched::APART>(call, count, [=] __device__(int64_t position) {
        arrays[position] = (Key)rki_sort_key(load_element(data + position * size, job.dtype).u64, job.dtype);
        arrays[2 * length + position] = (Key)position;
    }));

    Buffers<Key> key_buffers = {arrays, arrays + length}, position_buffers = {arrays + 2 * length, arrays + 3 * length};
    if (count > 1)
        RKI_TRY(sort_pairs(call, key_buffers, position_buffers, count, 8 * (int)size));
    const Key *keys = key_buffers.current, *positions = position_buffers.current;
    Key *ranks = key_buffers.spare;
    RKI_TRY(launch<Launched::APART>(
        call, length, [=] __device__(int64_t i) { ranks[i] = i < count && (i == 0 || keys[i] != keys[i - 1]); }));
    RKI_TRY(exclusive_sum(call, ranks, length));

    return launch<Launched::APART>(call, length, [=] __device__(int64_t i) {
        if (i == count) {
            *job.num_values = (int64_t)ranks[i];
            return;
        }
        job.inverse[positions[i]] = (int64_t)ranks[i + 1] - 1;
        if (ranks[i + 1] > ranks[i])
            store_element(static_cast<char *>(job.values) + ranks[i] * size, job.dtype,
                          load_element(data + positions[i] * size, job.dtype));
    });
}

rk_status unique(Call &call, const rki_unique_job *job) {
    const bool is_narrow = rki_itemsize(job->dtype) <= 4 && job->count < INT32_MAX;
    return is_narrow ? find_by<uint32_t>(call, *job) : find_by<uint64_t>(call, *job);
}

} // namespace rowkit
