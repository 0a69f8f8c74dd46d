/* The dot products of pairs of rows that ids pick. A thread takes one pair, and keeps the sum's lanes in registers.
 * It loads 16 bytes at a time where it can, so the sectors that it touches are used whole. */
#include "cuda/kernels.cuh"

namespace rowkit {

/* A sum of more products is cut into blocks, as in reduce_flat. */
constexpr int64_t DOT_BLOCK = (int64_t)RKI_LANES * RKI_RUN;

/* Reads a lane's worth of elements from `column` on. Those from `end` on, and all of a NULL row, are zeros. */
template <class Number>
DEVICE_INLINE void read_lanes(Number (&lanes)[RKI_LANES], const char *row, rk_dtype dtype, int64_t column, int64_t end,
                              bool is_packed) {
    constexpr int PER_PACK = PACK_BYTES / sizeof(Number);
    if (row && is_packed && column + RKI_LANES <= end) {
#pragma unroll
        for (int lane = 0; lane < RKI_LANES; lane += PER_PACK) {
            const auto pack = load<Pack<Number, PER_PACK>>(row + (column + lane) * (int64_t)sizeof(Number));
#pragma unroll
            for (int i = 0; i < PER_PACK; i++)
                lanes[lane + i] = pack.items[i];
        }
        return;
    }
#pragma unroll
    for (int lane = 0; lane < RKI_LANES; lane++)
        lanes[lane] = row && column + lane < end ? load_number<Number>(row, column + lane, dtype) : 0;
}

DEVICE_INLINE const char *row_of_pair(const rki_slab &slab, const int64_t *rows, int64_t matrix, int64_t pair) {
    const int64_t row = rows ? rows[pair] : pair;
    return row == RKI_SKIPPED ? nullptr : row_in(slab, matrix, row);
}

template <class Number> static bool is_packed(const rki_slab &slab) {
    return slab.dtype == dtype_of<Number> && slab_alignment(slab) == PACK_BYTES;
}

template <class Number> static rk_status dot_pairs(Call &call, const rki_dot_rows_job job) {
    const Divisor matrices(job.a.outer);
    const bool is_a_packed = is_packed<Number>(job.a), is_b_packed = is_packed<Number>(job.b);
    return launch(call, job.count * job.a.outer, [=] __device__(int64_t item) {
        const auto [pair, matrix] = matrices.split(item);
        const char *a = row_of_pair(job.a, job.a_rows, matrix, pair), *b = row_of_pair(job.b, job.b_rows, matrix, pair);
        double total = 0;
        for (int64_t first = 0; first < job.a.width; first += DOT_BLOCK) {
            const int64_t end = rki_min(first + DOT_BLOCK, job.a.width);
            Number sums[RKI_LANES] = {}, of_a[RKI_LANES], of_b[RKI_LANES];
            for (int64_t column = first; column < end; column += RKI_LANES) {
                read_lanes(of_a, a, job.a.dtype, column, end, is_a_packed);
                read_lanes(of_b, b, job.b.dtype, column, end, is_b_packed);
#pragma unroll
                for (int lane = 0; lane < RKI_LANES; lane++)
                    sums[lane] = plus(sums[lane], rounded(times(of_a[lane], of_b[lane]), job.dtype));
            }
            join_lanes(sums);
            total += sums[0];
        }
        store_number(job.out, item, job.dtype, (Number)total);
    });
}

rk_status dot_rows(Call &call, const rki_dot_rows_job *job) {
    return job->dtype == RK_FLOAT64 ? dot_pairs<double>(call, *job) : dot_pairs<float>(call, *job);
}

} // namespace rowkit
