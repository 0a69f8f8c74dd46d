/* Applies an optimizer to rows whose gradients are in memory. */
#include "cuda/kernels.cuh"
#include "cuda/update.cuh"

namespace rowkit {

/* A thread takes `Count` columns at a time. For a row-wise rule an item is some whole rows, and otherwise it is a pack
 * of columns for each thread. */
template <class Number, int Count> struct UpdateRows {
    using Numbers = Pack<Number, Count>;
    static constexpr int FEWEST_BLOCKS = rowkit::FEWEST_BLOCKS;
    static constexpr int THREADS_PER_ROW = RKI_LANES / Count, ROWS_PER_BLOCK = BLOCK_THREADS / THREADS_PER_ROW;

    rki_update_rows_job job;
    Divisor packs; /* in a row */

    int64_t plan(const Call & /*call*/, int /*index*/, int /*count*/) const {
        return rki_ceil_div(job.count * packs.value, packs_per_item());
    }

    __host__ __device__ int64_t packs_per_item() const {
        return job.update.is_rowwise ? ROWS_PER_BLOCK * packs.value : BLOCK_THREADS;
    }

    DEVICE_INLINE int64_t row_of(int64_t i) const { return job.rows ? job.rows[i] : i; }

    DEVICE_INLINE Numbers gradient(int64_t i, int64_t column) const {
        return load<Numbers>(static_cast<const Number *>(job.grads) + i * job.param.width + column);
    }

    /* Sums the squares of a row's gradient in the `Count` lanes that begin at `column`, as reduce_flat does. */
    DEVICE_INLINE Numbers sum_squares(int64_t i, int64_t column) const {
        const char *row = row_in(job.param, 0, row_of(i));
        Numbers sums = {};
        for (; column < job.param.width; column += RKI_LANES) {
            const Numbers grads = gradient(i, column);
            const Numbers weights =
                job.update.decay == 0 ? Numbers{} : load_numbers<Number, Count>(row, column, job.param.dtype);
#pragma unroll
            for (int lane = 0; lane < Count; lane++) {
                const Number term = Formulas<Number>::decayed_gradient(&job.update, weights.items[lane],
                                                                       grads.items[lane], dtype_of<Number>);
                sums.items[lane] += term * term;
            }
        }
        return sums;
    }

    /* Adds the mean of the squared gradient to the accumulator of each of the block's rows. */
    DEVICE_INLINE void accumulate(int64_t first, int64_t num_live) const {
        __shared__ Numbers sums[BLOCK_THREADS];
        const int thread = (int)threadIdx.x, part = thread % THREADS_PER_ROW;
        const int64_t i = first + thread / THREADS_PER_ROW;
        if (i < num_live)
            sums[thread] = sum_squares(i, (int64_t)part * Count);
        __syncthreads();
        if (i < num_live && part == 0) {
            Number lanes[RKI_LANES];
#pragma unroll
            for (int lane = 0; lane < RKI_LANES; lane++)
                lanes[lane] = sums[thread + lane / Count].items[lane % Count];
            join_lanes(lanes);
            *reinterpret_cast<Number *>(row_in(job.update.states[0], 0, row_of(i))) +=
                lanes[0] / (Number)job.param.width;
        }
        __syncthreads();
    }

    DEVICE_INLINE void operator()(int64_t item) const {
        const int64_t num_live = job.live_count ? rki_min(*job.live_count, job.count) : job.count;
        const int64_t first = item * packs_per_item(), end = rki_min(first + packs_per_item(), num_live * packs.value);
        if (first >= end)
            return;
        if (job.update.is_rowwise)
            accumulate(item * ROWS_PER_BLOCK, num_live);
        for (int64_t at = first + threadIdx.x; at < end; at += BLOCK_THREADS) {
            const auto [i, pack] = packs.split(at);
            update_pack(job.update, job.param, row_of(i), pack * Count, gradient(i, pack * Count));
        }
    }
};

template <class Number> static rk_status update_all(Call &call, const rki_update_rows_job &job) {
    constexpr int COUNT = UPDATED_COLUMNS<Number>;
    Guard guard;
    RKI_TRY(open_guard(call, 0, &guard));
    if (updates_in_packs<Number>(job.update, job.param) && common_alignment(job.grads) == PACK_BYTES)
        return launch_blocks(call, guard, UpdateRows<Number, COUNT>{job, Divisor(job.param.width / COUNT)});
    return launch_blocks(call, guard, UpdateRows<Number, 1>{job, Divisor(job.param.width)});
}

rk_status update_rows(Call &call, const rki_update_rows_job *job) {
    if (job->param.width == 0 || job->count == 0)
        return RK_OK;
    return (job->param.dtype == RK_FLOAT64 ? update_all<double> : update_all<float>)(call, *job);
}

} // namespace rowkit
