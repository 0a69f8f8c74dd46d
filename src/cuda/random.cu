/* Fills a tensor with random numbers. */
#include "cuda/kernels.cuh"
#include "cuda/lane_math.cuh"

namespace rowkit {

rk_status random(Call &call, const rki_random_job *given) {
    const rki_random_job job = *given;
    if (rki_is_integer(job.dtype)) {
        const uint64_t limit = (uint64_t)job.num_integers;
        return launch<Launched::APART>(call, job.count, [=] __device__(int64_t i) {
            store_number(job.out, i, job.dtype,
                         draw_integer(limit, limit > UINT32_MAX, next_key(*job.seed), (uint64_t)i));
        });
    }
    if (job.keys) {
        const Divisor width(job.width);
        return launch<Launched::APART>(call, job.count, [=] __device__(int64_t i) {
            const auto [row, column] = width.split(i);
            store_number(job.out, i, job.dtype,
                         draw_for_key(&job, next_key(*job.seed), (uint64_t)job.keys[row], (uint64_t)column));
        });
    }
    return launch<Launched::APART>(call, job.count, [=] __device__(int64_t i) {
        const double value = draw(&job, next_key(*job.seed), (uint64_t)i);
        store_number(job.out, i, job.dtype, minimum(maximum(value, job.lowest), job.highest));
    });
}

} // namespace rowkit
