/* The dot products of pairs of rows that ids pick. */
#include "core/number.h"
#include "cpu/reduce_rows.h"

/* A sum of more products is cut into blocks, as in reduce_flat. */
#define BLOCK ((int64_t)RKI_LANES * RKI_RUN)

/* One sum is a chain of dependent additions, so this many are worked on side by side. */
#define AT_ONCE 4
/* Rows are found, and later ones prefetched, for this many dot products at a time. */
#define BATCH 16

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

/* The addresses of the rows for some dot products, which are found first so that the arithmetic has a tight loop. */
typedef struct batch {
    const char *a[BATCH + AT_ONCE], *b[BATCH + AT_ONCE];
    double totals[BATCH + AT_ONCE];
} batch;

/* Adds at most a block of products to each of the totals from `first` on. */
RKI_INLINE void dot_several(batch *rows, int64_t first, int64_t width, kind k) {
    const int64_t lanes = vec_lanes(k.type), num_vecs = RKI_LANES / lanes;
    const char *const *a = rows->a + first, *const *b = rows->b + first;
    vec sums[AT_ONCE][RKI_LANES * 8 / VEC_BYTES];
    UNROLLED
    for (int64_t i = 0; i < AT_ONCE * num_vecs; i++)
        sums[i / num_vecs][i % num_vecs] = VEC_ZERO;
    int64_t column = 0;
    for (; column + RKI_LANES <= width; column += RKI_LANES) {
        UNROLLED
        for (int64_t i = 0; i < AT_ONCE * num_vecs; i++) {
            vec *sum = &sums[i / num_vecs][i % num_vecs];
            *sum = vec_add(*sum, product_at(a[i / num_vecs], b[i / num_vecs], column + i % num_vecs * lanes, 0, k),
                           k.type);
        }
    }
    UNROLLED
    for (int64_t v = 0; v < num_vecs; v++, column += lanes) {
        const int64_t left = width - column;
        UNROLLED
        for (int64_t i = 0; i < AT_ONCE && left > 0; i++)
            sums[i][v] = vec_add(sums[i][v], product_at(a[i], b[i], column, left < lanes ? left : 0, k), k.type);
    }
    UNROLLED
    for (int64_t i = 0; i < AT_ONCE; i++) {
        lane_sums own;
        for (int64_t v = 0; v < num_vecs; v++)
            own.vecs[v] = sums[i][v];
        join_lanes(&own, k.type);
        rows->totals[first + i] += k.type == RK_FLOAT32 ? own.f32[0] : own.f64[0];
    }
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

/* Where a thread is in the job. An item is one matrix of one pair. */
typedef struct cursor {
    int64_t pair, matrix;
} cursor;

/* Lists where one side's rows reach `column`, for `count` items, and prefetches later rows up to pair `end`. */
static void find_rows(const char **starts, const rki_slab *slab, const int64_t *rows, cursor at, int64_t count,
                      int64_t column, int64_t end, prefetching plan) {
    const rki_slab own = *slab;
    const char *data = own.data + column * rki_itemsize(own.dtype);
    for (int64_t i = 0; i < count; at.pair++, at.matrix = 0) {
        const int64_t row = rows ? rows[at.pair] : at.pair, later = at.pair + plan.ahead;
        if (plan.ahead && later < end && rows[later] != RKI_SKIPPED && rows[later] != rows[later - 1])
            prefetch_lines(data + rows[later] * own.row_stride, plan.bytes, true);
        do
            starts[i++] = row == RKI_SKIPPED ? zeros : data + row * own.row_stride + at.matrix * own.outer_stride;
        while (++at.matrix < own.outer && i < count);
    }
    for (int64_t i = count; i < count + AT_ONCE; i++)
        starts[i] = zeros;
}

/* Stores the totals of `count` items, and gives the item after them. */
RKI_INLINE cursor store_totals(const rki_dot_rows_job *job, const double *totals, cursor at, int64_t count, kind k) {
    const int64_t outer = job->a.outer, *positions = job->positions;
    char *out = job->out;
    for (int64_t i = 0; i < count; i++) {
        const int64_t place = (positions ? positions[at.pair] : at.pair) * outer + at.matrix;
        if (k.type == RK_FLOAT64)
            ((double *)out)[place] = totals[i];
        else if (k.product == RK_FLOAT32)
            ((float *)out)[place] = (float)totals[i];
        else
            rki_store_double(out + place * rki_itemsize(k.product), k.product, (float)totals[i]);
        at = at.matrix + 1 < outer ? (cursor){.pair = at.pair, .matrix = at.matrix + 1} : (cursor){.pair = at.pair + 1};
    }
    return at;
}

RKI_INLINE void dot_pairs_of(const rki_dot_rows_job *job, int64_t begin, int64_t end, kind k) {
    const prefetching a_plan = plan_prefetching(&job->a, job->a_rows), b_plan = plan_prefetching(&job->b, job->b_rows);
    const int64_t width = job->a.width;
    cursor at = {.pair = begin};
    for (int64_t left = (end - begin) * job->a.outer; left > 0; left -= BATCH) {
        const int64_t count = rki_min(left, BATCH);
        batch rows;
        memset(rows.totals, 0, sizeof rows.totals);
        for (int64_t column = 0; column < width; column += BLOCK) {
            find_rows(rows.a, &job->a, job->a_rows, at, count, column, end, a_plan);
            find_rows(rows.b, &job->b, job->b_rows, at, count, column, end, b_plan);
            for (int64_t first = 0; first < count; first += AT_ONCE)
                dot_several(&rows, first, rki_min(BLOCK, width - column), k);
        }
        at = store_totals(job, rows.totals, at, count, k);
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
        dot_pairs_of(job, begin, end,
                     (kind){.a = RK_FLOAT64, .b = RK_FLOAT64, .product = RK_FLOAT64, .type = RK_FLOAT64});
    else if (any.a == RK_FLOAT32 && any.b == RK_FLOAT32)
        dot_pairs_of(job, begin, end,
                     (kind){.a = RK_FLOAT32, .b = RK_FLOAT32, .product = RK_FLOAT32, .type = RK_FLOAT32});
    else
        dot_pairs_of(job, begin, end, any);
}

rk_status ISA(dot_rows)(const rki_dot_rows_job *job) {
    const int64_t row_bytes = job->a.outer * job->a.width * rki_itemsize(job->a.dtype);
    rki_parallel(job->count, grain_for(row_bytes + 32), dot_pairs, (void *)job);
    return RK_OK;
}
