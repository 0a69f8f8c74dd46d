/* Writes one-hot rows. Every element is written once, by a thread that takes a pack of neighbours. */
#include "cuda/kernels.cuh"

namespace rowkit {

/* Writes the elements from `first` on, in `num_packs` packs. */
template <class Unit, int Count>
static rk_status encode_packs(Call &call, const rki_one_hot_job job, int64_t first, int64_t num_packs) {
    const Divisor inner(job.inner), depth(job.depth);
    return launch<Launched::APART>(call, num_packs, [=] __device__(int64_t item) {
        const Unit on = load<Unit>(job.on), off = load<Unit>(job.off);
        auto [line, place] = inner.split(first + item * Count);
        auto [matrix, row] = depth.split(line);
        Pack<Unit, Count> pack;
        if (job.inner == 1 && row + Count <= job.depth) {
            const int64_t hot = job.rows[matrix] - row;
#pragma unroll
            for (int i = 0; i < Count; i++)
                pack.items[i] = hot == i ? on : off;
        } else {
#pragma unroll
            for (int i = 0; i < Count; i++) {
                pack.items[i] = job.rows[matrix * job.inner + place] == row ? on : off;
                place = place + 1 == job.inner ? 0 : place + 1;
                row = place > 0 ? row : row + 1 == job.depth ? 0 : row + 1;
                matrix += place == 0 && row == 0;
            }
        }
        store(static_cast<Unit *>(job.out) + first + item * Count, pack);
    });
}

template <class Unit> static rk_status encode(Call &call, const rki_one_hot_job &job) {
    constexpr int COUNT = PACK_BYTES / sizeof(Unit);
    const int64_t size = job.outer * job.depth * job.inner;
    const int64_t num_packs = common_alignment(job.out) == PACK_BYTES ? size / COUNT : 0;
    RKI_TRY((encode_packs<Unit, COUNT>(call, job, 0, num_packs)));
    return encode_packs<Unit, 1>(call, job, num_packs * COUNT, size - num_packs * COUNT);
}

rk_status one_hot(Call &call, const rki_one_hot_job *job) {
    return with_unit(rki_itemsize(job->dtype), [&](auto unit) { return encode<decltype(unit)>(call, *job); });
}

} // namespace rowkit
