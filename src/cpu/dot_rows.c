/* The dot products of pairs of rows that ids pick. */
#include "core/number.h"
#include "cpu/kernels.h"

/* A sum of more products is cut into blocks, as in reduce_flat. */
#define BLOCK ((int64_t)RKI_LANES * RKI_RUN)

/* What a skipped row reads, one block at a time. */
static const char zeros[BLOCK * sizeof(double)];

/* What a copy of the loops is compiled for, as far as these are constants. */
typedef struct kind {
    rk_dtype a, b, product;
    rk_dtype type; /* the accumulator type */
} kind;

/* Reads whole vectors or, if `part` is not 0, only that many elements. */
RKI_INLINE vec product_at(const char *a, const char *b, int64_t column, int64_t part, kind k) {
    a += column * rki_itemsize(k.a);
    b += column * rki_itemsize(k.b);
    const vec product = part ? vec_multiply(vec_read_part(a, k.a, part), vec_read_part(b, k.b, part), k.type)
                             : vec_multiply(vec_read(a, k.a), vec_read(b, k.b), k.type);
    return rki_is_half(k.product) ? vec_rounded(product, k.product) : product;
}

/* Leaves the sum of at most a block of products in the first lane. */
RKI_INLINE lane_sums dot_block(const char *a, const char *b, int64_t width, kind k) {
    const int64_t lanes = vec_lanes(k.type), num_vecs = RKI_LANES / lanes;
    lane_sums sums;
    for (int64_t i = 0; i < num_vecs; i++)
        sums.vecs[i] = VEC_ZERO;
    int64_t column = 0;
    for (; column + RKI_LANES <= width; column += RKI_LANES)
        for (int64_t i = 0; i < num_vecs; i++)
            sums.vecs[i] = vec_add(sums.vecs[i], product_at(a, b, column + i * lanes, 0, k), k.type);
    for (int64_t i = 0; i < num_vecs; i++, column += lanes) {
        const int64_t left = width - column;
        if (left > 0)
            sums.vecs[i] = vec_add(sums.vecs[i], product_at(a, b, column, left < lanes ? left : 0, k), k.type);
    }
    join_lanes(&sums, k.type);
    return sums;
}

RKI_INLINE const char *start_of(const rki_slab *slab, int64_t matrix, int64_t row, int64_t column, rk_dtype dtype) {
    const int64_t offset = matrix * slab->outer_stride + row * slab->row_stride + column * rki_itemsize(dtype);
    return row == RKI_SKIPPED ? zeros : slab->data + offset;
}

RKI_INLINE double dot_long_rows(const rki_dot_rows_job *job, int64_t matrix, int64_t a_row, int64_t b_row, kind k) {
    double total = 0;
    for (int64_t column = 0; column < job->a.width; column += BLOCK) {
        const lane_sums sums =
            dot_block(start_of(&job->a, matrix, a_row, column, k.a), start_of(&job->b, matrix, b_row, column, k.b),
                      rki_min(BLOCK, job->a.width - column), k);
        total += k.type == RK_FLOAT32 ? sums.f32[0] : sums.f64[0];
    }
    return k.type == RK_FLOAT32 ? (float)total : total;
}

/* How far ahead the rows on one side of the pairs are prefetched, and how much of each. */
typedef struct prefetching {
    int64_t ahead, bytes;
} prefetching;

/* The matrices are the heads of one table, so a row's parts lie side by side. */
static prefetching plan_prefetching(const rki_slab *slab, const int64_t *rows) {
    rki_slab whole = *slab;
    whole.width *= whole.outer;
    whole.outer = 1;
    const int64_t bytes = rki_min(whole.width * rki_itemsize(whole.dtype), PREFETCHED_ROW_BYTES);
    const int64_t most = rki_ceil_div(rki_tuning.shallow_ahead_bytes, rki_max(bytes, 1));
    return (prefetching){.ahead = rows && bytes > 0 ? rki_min(rows_ahead(&whole), most) : 0, .bytes = bytes};
}

RKI_INLINE void prefetch_later_row(const rki_slab *slab, const int64_t *rows, int64_t pair, int64_t end,
                                   prefetching plan) {
    const int64_t later = pair + plan.ahead;
    if (plan.ahead && later < end && rows[later] != RKI_SKIPPED)
        prefetch_lines(slab->data + rows[later] * slab->row_stride, plan.bytes, true);
}

/* The job is passed by value, so that the compiler knows that no store changes it. */
RKI_INLINE void dot_pairs_of(rki_dot_rows_job job, int64_t begin, int64_t end, kind k) {
    const prefetching a_plan = plan_prefetching(&job.a, job.a_rows), b_plan = plan_prefetching(&job.b, job.b_rows);
    const int64_t size = rki_itemsize(k.product);
    for (int64_t pair = begin; pair < end; pair++) {
        prefetch_later_row(&job.a, job.a_rows, pair, end, a_plan);
        prefetch_later_row(&job.b, job.b_rows, pair, end, b_plan);
        const int64_t a_row = job.a_rows ? job.a_rows[pair] : pair, b_row = job.b_rows ? job.b_rows[pair] : pair;
        char *out = (char *)job.out + (job.positions ? job.positions[pair] : pair) * job.a.outer * size;
        for (int64_t matrix = 0; matrix < job.a.outer; matrix++, out += size) {
            if (job.a.width > BLOCK) {
                rki_store_double(out, k.product, dot_long_rows(&job, matrix, a_row, b_row, k));
                continue;
            }
            const lane_sums sums = dot_block(start_of(&job.a, matrix, a_row, 0, k.a),
                                             start_of(&job.b, matrix, b_row, 0, k.b), job.a.width, k);
            if (k.type == RK_FLOAT64)
                *(double *)out = sums.f64[0];
            else if (k.product == RK_FLOAT32)
                *(float *)out = sums.f32[0];
            else
                rki_store_double(out, k.product, sums.f32[0]);
        }
    }
}

/* Tells the compiler that a dtype is one of the three that are summed in float32. */
RKI_INLINE rk_dtype narrow_float(rk_dtype dtype) {
    return dtype == RK_FLOAT16 ? RK_FLOAT16 : dtype == RK_BFLOAT16 ? RK_BFLOAT16 : RK_FLOAT32;
}

static void dot_pairs(void *context, int64_t begin, int64_t end) {
    const rki_dot_rows_job *job = context;
    const kind any = {.a = narrow_float(job->a.dtype),
                      .b = narrow_float(job->b.dtype),
                      .product = narrow_float(job->dtype),
                      .type = RK_FLOAT32};
    if (job->dtype == RK_FLOAT64)
        dot_pairs_of(*job, begin, end,
                     (kind){.a = RK_FLOAT64, .b = RK_FLOAT64, .product = RK_FLOAT64, .type = RK_FLOAT64});
    else if (any.a == RK_FLOAT32 && any.b == RK_FLOAT32)
        dot_pairs_of(*job, begin, end,
                     (kind){.a = RK_FLOAT32, .b = RK_FLOAT32, .product = RK_FLOAT32, .type = RK_FLOAT32});
    else
        dot_pairs_of(*job, begin, end, any);
}

rk_status ISA(dot_rows)(const rki_dot_rows_job *job) {
    const int64_t row_bytes = job->a.outer * job->a.width * rki_itemsize(job->a.dtype);
    rki_parallel(job->count, grain_for(row_bytes + 32), dot_pairs, (void *)job);
    return RK_OK;
}
