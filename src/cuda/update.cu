/* Applies an optimizer to rows whose gradients are in memory. */
#include "cuda/kernels.cuh"
#include "cuda/update.cuh"

namespace rowkit {

/* Adds the mean of each row's squared gradient to its accumulator, summing as reduce_flat does one block. */
template <class Number> static rk_status accumulate_rows(Call &call, const rki_update_rows_job job) {
    const int64_t width = job.param.width;
    return launch(call, job.count, [=] __device__(int64_t i) {
        if (job.live_count && i >= *job.live_count)
            return;
        const int64_t row = job.rows ? job.rows[i] : i;
        Number lanes[RKI_LANES] = {};
        for (int64_t first = 0; first < width; first += RKI_LANES) {
#pragma unroll
            for (int lane = 0; lane < RKI_LANES; lane++) {
                if (first + lane >= width)
                    break;
                const Number weight =
                    job.update.decay == 0 ? 0 : read_pack<Number, 1>(job.param, row, first + lane).items[0];
                const Number grad = static_cast<const Number *>(job.grads)[i * width + first + lane];
                const Number term = Formulas<Number>::decayed_gradient(&job.update, weight, grad, dtype_of<Number>);
                lanes[lane] += term * term;
            }
        }
        join_lanes(lanes);
        *reinterpret_cast<Number *>(row_in(job.update.states[0], 0, row)) += lanes[0] / (Number)width;
    });
}

template <class Number> static rk_status update_all(Call &call, const rki_update_rows_job job) {
    if (job.update.is_rowwise)
        RKI_TRY(accumulate_rows<Number>(call, job));
    const Divisor width(job.param.width);
    return launch(call, job.count * job.param.width, [=] __device__(int64_t item) {
        const auto [i, column] = width.split(item);
        if (job.live_count && i >= *job.live_count)
            return;
        const Number grads[] = {static_cast<const Number *>(job.grads)[item]};
        update_pack(job.update, job.param, job.rows ? job.rows[i] : i, column, grads);
    });
}

rk_status update_rows(Call &call, const rki_update_rows_job *job) {
    if (job->param.width == 0)
        return RK_OK;
    return (job->param.dtype == RK_FLOAT64 ? update_all<double> : update_all<float>)(call, *job);
}

} // namespace rowkit
