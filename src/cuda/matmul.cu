/* The matrix product. A thread keeps the sums of a few rows and columns in registers. Neighbouring threads take
 * neighbouring columns, so they share their loads of the left factor. */
#include "cuda/kernels.cuh"

namespace rowkit {

/* A thread's rows, and its columns. */
constexpr int SIDE = 4;
/* With fewer threads than this, each run of a sum gets a thread of its own, if the runs' sums are no more than these.
 */
constexpr int64_t FEWEST_THREADS = 16384, MOST_RUN_SUMS = INT64_C(1) << 24;

template <class Number> DEVICE_INLINE Number multiply_add(Number a, Number b, Number c) {
    if constexpr (std::is_same_v<Number, float>)
        return fmaf(a, b, c);
    else if constexpr (is_float<Number>)
        return fma(a, b, c);
    else
        return plus(times(a, b), c);
}

/* An item is one thread's results: over the whole depth, or over one run if there are `run_sums`. */
template <class Number> struct Product {
    rki_matmul_job job;
    Divisors batch;
    Divisor matrices, down, across;
    Number *run_sums; /* [runs, matrices, rows, columns], or NULL */

    DEVICE_INLINE const char *matrix_of(const rki_matrices &factor, int64_t matrix) const {
        const char *data = factor.data;
        for (int axis = job.batch_ndim - 1; axis >= 0; axis--) {
            const Split split = batch.of[axis].split(matrix);
            data += split.remainder * factor.batch_strides[axis];
            matrix = split.quotient;
        }
        return data;
    }

    DEVICE_INLINE void add_run(const char *const (&a_rows)[SIDE], const char *const (&b_columns)[SIDE], int64_t first,
                               Number (&totals)[SIDE * SIDE]) const {
        Number sums[SIDE * SIDE] = {}, of_a[SIDE], of_b[SIDE];
        for (int64_t k = first; k < rki_min(first + RKI_RUN, job.depth); k++) {
#pragma unroll
            for (int i = 0; i < SIDE; i++) {
                of_a[i] = load_accumulated<Number>(a_rows[i] + k * job.a.column_stride, 0, job.a.dtype);
                of_b[i] = load_accumulated<Number>(b_columns[i] + k * job.b.row_stride, 0, job.b.dtype);
            }
#pragma unroll
            for (int i = 0; i < SIDE * SIDE; i++)
                sums[i] = multiply_add(of_a[i / SIDE], of_b[i % SIDE], sums[i]);
        }
#pragma unroll
        for (int i = 0; i < SIDE * SIDE; i++)
            totals[i] = plus(totals[i], sums[i]);
    }

    /* Places beyond the result repeat its last row or column, and are not stored. */
    __device__ void operator()(int64_t item) const {
        const auto [strip, first_column] = across.split(item);
        const auto [layer, row_group] = down.split(strip);
        const auto [run, matrix] = matrices.split(layer);
        const char *a = matrix_of(job.a, matrix), *b = matrix_of(job.b, matrix), *a_rows[SIDE], *b_columns[SIDE];
#pragma unroll
        for (int i = 0; i < SIDE; i++) {
            a_rows[i] = a + rki_min(row_group * SIDE + i, job.rows - 1) * job.a.row_stride;
            b_columns[i] = b + rki_min(first_column + i * across.value, job.columns - 1) * job.b.column_stride;
        }
        Number totals[SIDE * SIDE] = {};
        const int64_t end = run_sums ? run * RKI_RUN + 1 : job.depth;
        for (int64_t first = run * RKI_RUN; first < end; first += RKI_RUN)
            add_run(a_rows, b_columns, first, totals);
#pragma unroll
        for (int i = 0; i < SIDE * SIDE; i++) {
            const int64_t row = row_group * SIDE + i / SIDE, column = first_column + i % SIDE * across.value;
            if (row >= job.rows || column >= job.columns)
                continue;
            const int64_t index = (layer * job.rows + row) * job.columns + column;
            if (run_sums)
                run_sums[index] = totals[i];
            else
                store_number(job.out, index, job.dtype, totals[i]);
        }
    }
};

template <class Number> static rk_status multiply(Call &call, const rki_matmul_job &job) {
    int64_t matrices = 1;
    for (int axis = 0; axis < job.batch_ndim; axis++)
        matrices *= job.batch_shape[axis];
    Product<Number> product = {.job = job,
                               .batch = Divisors(job.batch_ndim, job.batch_shape),
                               .matrices = Divisor(matrices),
                               .down = Divisor(rki_ceil_div(job.rows, SIDE)),
                               .across = Divisor(rki_ceil_div(job.columns, SIDE)),
                               .run_sums = nullptr};
    const int64_t threads = matrices * product.down.value * product.across.value;
    const int64_t runs = rki_ceil_div(job.depth, RKI_RUN), results = matrices * job.rows * job.columns;
    if (runs == 1 || threads >= FEWEST_THREADS || runs > MOST_RUN_SUMS / results)
        return launch<Launched::APART>(call, threads, product);

    Scratch scratch(call);
    RKI_TRY(scratch.take(runs * results, &product.run_sums));
    RKI_TRY(launch<Launched::APART>(call, runs * threads, product));
    const Number *run_sums = product.run_sums;
    return launch<Launched::APART>(call, results, [=] __device__(int64_t index) {
        Number total = 0;
        for (int64_t run = 0; run < runs; run++)
            total = plus(total, run_sums[run * results + index]);
        store_number(job.out, index, job.dtype, total);
    });
}

rk_status matmul(Call &call, const rki_matmul_job *job) {
    return with_number(job->a.dtype, [&](auto number) { return multiply<decltype(number)>(call, *job); });
}

} // namespace rowkit
