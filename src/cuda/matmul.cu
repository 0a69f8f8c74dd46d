/* The matrix product. A block takes a square tile of results through shared memory. Where the tiles would be mostly
 * empty, as with a vector or a batch of small matrices, a thread takes one result instead. */
#include "cuda/kernels.cuh"

namespace rowkit {

/* A thread's rows and columns, those of a tile, and the depth that is in shared memory at once. */
constexpr int SIDE = 4, TILE = 64, STAGE_DEPTH = 16;
/* Tiles pay if they cover at most this many times the results. */
constexpr int64_t MOST_PADDING = 8;
/* With fewer threads than this, each run of a sum gets threads of its own, unless its sums would be too many. */
constexpr int64_t FEWEST_THREADS = 65536, MOST_RUN_SUMS = INT64_C(1) << 24;

static_assert(TILE * TILE == BLOCK_THREADS * SIDE * SIDE && RKI_RUN % STAGE_DEPTH == 0);

template <class Number> DEVICE_INLINE Number multiply_add(Number a, Number b, Number c) {
    if constexpr (std::is_same_v<Number, float>)
        return fmaf(a, b, c);
    else if constexpr (is_float<Number>)
        return fma(a, b, c);
    else
        return plus(times(a, b), c);
}

/* Where an item's results are, and the part of the depth that it sums. A layer is one matrix, or one run of it. */
struct Share {
    const char *a, *b;
    int64_t layer, row, column, begin, end;
};

/* A product that is cut into squares of results: over the whole depth, or over one run if there are `run_sums`. */
template <class Number> struct Product {
    rki_matmul_job job;
    Divisors batch;
    Divisor matrices, down, across;
    int64_t num_items;
    Number *run_sums; /* [runs, matrices, rows, columns], or NULL */

    DEVICE_INLINE Share share_of(int64_t item, int side) const {
        const auto [strip, column] = across.split(item);
        const auto [layer, row] = down.split(strip);
        auto [run, matrix] = matrices.split(layer);
        const int64_t end = run_sums ? rki_min((run + 1) * RKI_RUN, job.depth) : job.depth;
        Share share = {job.a.data, job.b.data, layer, row * side, column * side, run * RKI_RUN, end};
#pragma unroll 1
        for (int axis = job.batch_ndim - 1; axis >= 0; axis--) {
            const Split split = batch.of[axis].split(matrix);
            share.a += split.remainder * job.a.batch_strides[axis];
            share.b += split.remainder * job.b.batch_strides[axis];
            matrix = split.quotient;
        }
        return share;
    }

    DEVICE_INLINE void write(int64_t layer, int64_t row, int64_t column, Number total) const {
        const int64_t index = (layer * job.rows + row) * job.columns + column;
        if (run_sums)
            run_sums[index] = total;
        else if constexpr (is_float<Number>)
            store_accumulated(job.out, index, job.dtype, total);
        else
            store_number(job.out, index, job.dtype, total);
    }
};

/* An item is one result. */
template <class Number> struct ByThreads : Product<Number> {
    __device__ void operator()(int64_t item) const {
        const rki_matmul_job &job = this->job;
        const Share share = this->share_of(item, 1);
        const char *a = share.a + share.row * job.a.row_stride, *b = share.b + share.column * job.b.column_stride;
        Number total = 0;
        for (int64_t first = share.begin; first < share.end; first += RKI_RUN) {
            const int64_t end = rki_min(first + RKI_RUN, share.end);
            Number sum = 0;
#pragma unroll 8
            for (int64_t k = first; k < end; k++)
                sum = multiply_add(load_accumulated<Number>(a + k * job.a.column_stride, 0, job.a.dtype),
                                   load_accumulated<Number>(b + k * job.b.row_stride, 0, job.b.dtype), sum);
            total = plus(total, sum);
        }
        this->write(share.layer, share.row, share.column, total);
    }
};

/* The padding spreads a column over the banks of shared memory. */
template <class Number> using Stage = Pack<Number, SIDE>[STAGE_DEPTH][TILE / SIDE + 1];

/* A thread's part in copying the lines (rows of `a`, or columns of `b`) of a tile to shared memory. Neighbouring
 * threads go along the axis that has the smaller stride. Places beyond the factor get zeros, which change no sum. */
template <class Number> struct LineLoader {
    static constexpr int COUNT = TILE * STAGE_DEPTH / BLOCK_THREADS;

    const char *next;
    int64_t stride, stage_stride;
    int line, k, line_step, k_step, num_lines;
    rk_dtype dtype;
    Number values[COUNT];

    DEVICE_INLINE LineLoader(const char *corner, rk_dtype dtype, int64_t line_stride, int64_t depth_stride,
                             int64_t lines_left)
        : stage_stride(STAGE_DEPTH * depth_stride), num_lines((int)rki_min(lines_left, TILE)), dtype(dtype) {
        const int thread = (int)threadIdx.x;
        const bool goes_deep = depth_stride < line_stride;
        line = goes_deep ? thread / STAGE_DEPTH : thread % TILE;
        k = goes_deep ? thread % STAGE_DEPTH : thread / TILE;
        line_step = goes_deep ? BLOCK_THREADS / STAGE_DEPTH : 0;
        k_step = goes_deep ? 0 : BLOCK_THREADS / TILE;
        next = corner + line * line_stride + k * depth_stride;
        stride = line_step * line_stride + k_step * depth_stride;
    }

    DEVICE_INLINE void fetch(int64_t depth_left) {
        const int depth = (int)rki_min(depth_left, STAGE_DEPTH);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const bool is_inside = line + i * line_step < num_lines && k + i * k_step < depth;
            values[i] = is_inside ? load_accumulated<Number>(next + i * stride, 0, dtype) : 0;
        }
        next += stage_stride;
    }

    DEVICE_INLINE void put(Stage<Number> &stage) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const unsigned own = (unsigned)(line + i * line_step);
            stage[k + i * k_step][own / SIDE].items[own % SIDE] = values[i];
        }
    }
};

/* An item is one tile. The next stage's loads are in flight while this one is multiplied. */
template <class Number> struct ByTiles : Product<Number> {
    static constexpr int FEWEST_BLOCKS = sizeof(Number) == sizeof(float) ? 2 : 1;

    int64_t plan(const Call & /*call*/, int /*index*/, int /*count*/) const { return this->num_items; }

    DEVICE_INLINE void operator()(int64_t item) const {
        __shared__ Stage<Number> of_a, of_b;
        const rki_matmul_job &job = this->job;
        const Share share = this->share_of(item, TILE);
        const int down = (int)threadIdx.x / (TILE / SIDE), across = (int)threadIdx.x % (TILE / SIDE);
        LineLoader<Number> a(share.a + share.row * job.a.row_stride + share.begin * job.a.column_stride, job.a.dtype,
                             job.a.row_stride, job.a.column_stride, job.rows - share.row);
        LineLoader<Number> b(share.b + share.column * job.b.column_stride + share.begin * job.b.row_stride, job.b.dtype,
                             job.b.column_stride, job.b.row_stride, job.columns - share.column);
        Number sums[SIDE * SIDE] = {}, totals[SIDE * SIDE] = {};
        a.fetch(share.end - share.begin);
        b.fetch(share.end - share.begin);
        for (int64_t done = share.begin; done < share.end;) {
            a.put(of_a);
            b.put(of_b);
            __syncthreads();
            done += STAGE_DEPTH;
            a.fetch(share.end - done);
            b.fetch(share.end - done);
#pragma unroll
            for (int k = 0; k < STAGE_DEPTH; k++) {
                const Pack<Number, SIDE> left = of_a[k][down], right = of_b[k][across];
#pragma unroll
                for (int i = 0; i < SIDE * SIDE; i++)
                    sums[i] = multiply_add(left.items[i / SIDE], right.items[i % SIDE], sums[i]);
            }
            if (done % RKI_RUN == 0 || done >= share.end) {
#pragma unroll
                for (int i = 0; i < SIDE * SIDE; i++) {
                    totals[i] = plus(totals[i], sums[i]);
                    sums[i] = 0;
                }
            }
            __syncthreads();
        }
#pragma unroll
        for (int i = 0; i < SIDE * SIDE; i++) {
            const int64_t row = share.row + (down * SIDE + i / SIDE),
                          column = share.column + (across * SIDE + i % SIDE);
            if (row < job.rows && column < job.columns)
                this->write(share.layer, row, column, totals[i]);
        }
    }
};

template <class Number> static rk_status run_product(Call &call, const Product<Number> &product, bool has_tiles) {
    Guard guard;
    RKI_TRY(open_guard(call, 0, &guard));
    if constexpr (is_float<Number>)
        if (has_tiles)
            return launch_blocks(call, guard, ByTiles<Number>{product});
    return launch<Launched::APART>(call, guard, product.num_items, ByThreads<Number>{product});
}

template <class Number> static rk_status multiply(Call &call, const rki_matmul_job &job) {
    int64_t matrices = 1;
    for (int axis = 0; axis < job.batch_ndim; axis++)
        matrices *= job.batch_shape[axis];
    const int64_t tiles = rki_ceil_div(job.rows, TILE) * rki_ceil_div(job.columns, TILE);
    const bool has_tiles = is_float<Number> && tiles * TILE * TILE / MOST_PADDING <= job.rows * job.columns;
    const int64_t side = has_tiles ? TILE : 1;
    Product<Number> product = {.job = job,
                               .batch = Divisors(job.batch_ndim, job.batch_shape),
                               .matrices = Divisor(matrices),
                               .down = Divisor(rki_ceil_div(job.rows, side)),
                               .across = Divisor(rki_ceil_div(job.columns, side))};
    product.num_items = matrices * product.down.value * product.across.value;
    const int64_t threads = product.num_items * (has_tiles ? BLOCK_THREADS : 1);
    const int64_t runs = rki_ceil_div(job.depth, RKI_RUN), results = matrices * job.rows * job.columns;
    if (runs == 1 || threads >= FEWEST_THREADS || runs > MOST_RUN_SUMS / results)
        return run_product(call, product, has_tiles);

    Scratch scratch(call);
    RKI_TRY(scratch.take(runs * results, &product.run_sums));
    product.num_items *= runs;
    RKI_TRY(run_product(call, product, has_tiles));
    const Number *run_sums = product.run_sums;
    return launch<Launched::APART>(call, results, [=] __device__(int64_t index) {
        Number total = 0;
#pragma unroll 8
        for (int64_t run = 0; run < runs; run++)
            total = plus(total, run_sums[run * results + index]);
        store_number(job.out, index, job.dtype, total);
    });
}

rk_status matmul(Call &call, const rki_matmul_job *job) {
    return with_number(job->a.dtype, [&](auto number) { return multiply<decltype(number)>(call, *job); });
}

} // namespace rowkit
