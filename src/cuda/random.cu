/* Fills a tensor with random numbers. */
#include "cuda/kernels.cuh"
#include "cuda/lane_math.cuh"

namespace rowkit {

rk_status random(Call &call, const rki_random_job *given) {
    const rki_random_job job = *given;
    return launch(call, job.count, [=] __device__(int64_t i) {
        const double value = draw(&job, job.seed, (uint64_t)i);
        store_number(job.out, i, job.dtype, minimum(maximum(value, job.lowest), job.highest));
    });
}

} // namespace rowkit
