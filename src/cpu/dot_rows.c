/* The dot products of pairs of rows that ids pick. An item is one matrix of one pair, and gives one result. */
#include "core/number.h"
#include "cpu/reduce_rows.h"

/* A sum of more products is cut into blocks, as in reduce_flat. */
#define BLOCK ((int64_t)RKI_LANES * RKI_RUN)
/* One sum is a chain of dependent additions, so this many are worked on side by side. */
#define AT_ONCE 4
/* The rows for this many items are found first, so that the arithmetic has a tight loop. */
#define BATCH 32

/* What a skipped row reads, one block at a time. */
static const char zeros[BLOCK * sizeof(double)];

/* What a copy of the loops is compiled for, as far as these are constants. */
typedef struct kind {
    rk_dtype a, b, product;
    rk_dtype type; /* the accumulator type */
} kind;

/* ---- The arithmetic ---- */

/* Reads whole vectors or, if `part` is not 0, only that many elements. */
RKI_INLINE vec product_at(const char *a, const char *b, int64_t column, int64_t part, kind k) {
    a += column * rki_itemsize(k.a);
    b += column * rki_itemsize(k.b);
    const vec product = part ? vec_multiply(vec_read_part(a, k.a, part), vec_read_part(b, k.b, part), k.type)
                             : vec_multiply(vec_read(a, k.a), vec_read(b, k.b), k.type);
    return rki_is_half(k.product) ? vec_rounded(product, k.product) : product;
}

typedef float four_floats __attribute__((vector_size(16)));

/* The first two steps of join_lanes. */
RKI_INLINE four_floats fold_to_four(const lane_sums *sums) {
    typedef float eight_floats __attribute__((vector_size(32)));
    eight_floats halves[2];
    four_floats quarters[2];
    memcpy(halves, sums, sizeof halves);
    halves[0] += halves[1];
    memcpy(quarters, halves, sizeof quarters);
    return quarters[0] + quarters[1];
}

/* The same as join_lanes on each of the sums, but with one addition for several of them in the last two steps. */
RKI_INLINE void join_several(lane_sums *sums, char *out, rk_dtype type) {
    if (type == RK_FLOAT64) {
        UNROLLED
        for (int i = 0; i < AT_ONCE; i++) {
            join_lanes(&sums[i], type);
            ((double *)out)[i] = sums[i].f64[0];
        }
        return;
    }
    const four_floats a = fold_to_four(&sums[0]), b = fold_to_four(&sums[1]);
    const four_floats c = fold_to_four(&sums[2]), d = fold_to_four(&sums[3]);
    const four_floats ab = (four_floats){a[0], a[1], b[0], b[1]} + (four_floats){a[2], a[3], b[2], b[3]};
    const four_floats cd = (four_floats){c[0], c[1], d[0], d[1]} + (four_floats){c[2], c[3], d[2], d[3]};
    const four_floats totals = (four_floats){ab[0], ab[2], cd[0], cd[2]} + (four_floats){ab[1], ab[3], cd[1], cd[3]};
    memcpy(out, &totals, sizeof totals);
}

/* Gives AT_ONCE sums, in the accumulator type, of at most a block of products each. */
RKI_INLINE void dot_several(const char *const *a, const char *const *b, int64_t width, char *out, kind k) {
    const int64_t lanes = vec_lanes(k.type), num_vecs = RKI_LANES / lanes;
    lane_sums sums[AT_ONCE];
    UNROLLED
    for (int64_t i = 0; i < AT_ONCE * num_vecs; i++)
        sums[i / num_vecs].vecs[i % num_vecs] = VEC_ZERO;
    int64_t column = 0;
    for (; column + RKI_LANES <= width; column += RKI_LANES) {
        UNROLLED
        for (int64_t i = 0; i < AT_ONCE * num_vecs; i++) {
            const int64_t item = i / num_vecs, v = i % num_vecs;
            sums[item].vecs[v] =
                vec_add(sums[item].vecs[v], product_at(a[item], b[item], column + v * lanes, 0, k), k.type);
        }
    }
    UNROLLED
    for (int64_t v = 0; v < num_vecs; v++, column += lanes) {
        const int64_t left = width - column, part = left < lanes ? left : 0;
        UNROLLED
        for (int item = 0; item < AT_ONCE && left > 0; item++)
            sums[item].vecs[v] = vec_add(sums[item].vecs[v], product_at(a[item], b[item], column, part, k), k.type);
    }
    join_several(sums, out, k.type);
}

/* ---- Finding the rows ---- */

/* One side of the pairs. */
typedef struct side {
    const rki_slab *slab;
    const int64_t *rows;
    int64_t ahead, prefetched_bytes, prefetch_end;
    const char *starts[BATCH + AT_ONCE];
} side;

/* The matrices are the heads of one table, so a row's parts lie side by side. */
static void open_side(side *own, const rki_slab *slab, const int64_t *rows, int64_t end) {
    const rki_slab whole = {.dtype = slab->dtype, .outer = 1, .rows = slab->rows, .width = slab->outer * slab->width};
    own->slab = slab;
    own->rows = rows;
    own->prefetched_bytes = rki_min(whole.width * rki_itemsize(whole.dtype), PREFETCHED_ROW_BYTES);
    own->ahead = rows && whole.width > 0
                     ? rki_min(rows_ahead(&whole), rki_tuning.shallow_ahead_bytes / own->prefetched_bytes)
                     : 0;
    own->prefetch_end = own->ahead ? end - own->ahead : 0;
}

/* Lists where the rows of `count` items reach `column`. */
RKI_INLINE void find_rows(side *own, int64_t first, int64_t count, int64_t column) {
    const int64_t outer = own->slab->outer, row_stride = own->slab->row_stride, *restrict rows = own->rows;
    const char *data = own->slab->data + column * rki_itemsize(own->slab->dtype), **restrict starts = own->starts;
    if (outer == 1 && rows) {
        for (int64_t i = 0; i < count; i++)
            starts[i] = rows[first + i] == RKI_SKIPPED ? zeros : data + rows[first + i] * row_stride;
    } else {
        for (int64_t i = 0, pair = first / outer, matrix = first % outer; i < count; pair++, matrix = 0) {
            const int64_t row = rows ? rows[pair] : pair,
                          outer_stride = row == RKI_SKIPPED ? 0 : own->slab->outer_stride;
            const char *start = row == RKI_SKIPPED ? zeros : data + row * row_stride;
            for (; matrix < outer && i < count; matrix++)
                starts[i++] = start + matrix * outer_stride;
        }
    }
    for (int i = 0; i < AT_ONCE; i++)
        starts[count + i] = zeros;
}

/* Asks for the row that lies `ahead` of a pair's, unless the pair before that has it too. */
RKI_INLINE void prefetch_later_row(const side *own, int64_t pair) {
    if (pair >= own->prefetch_end)
        return;
    const int64_t *later = own->rows + pair + own->ahead;
    if (*later != later[-1] && *later != RKI_SKIPPED)
        prefetch_lines(own->slab->data + *later * own->slab->row_stride, own->prefetched_bytes, true);
}

/* ---- The loops ---- */

RKI_INLINE void dot_pairs_of(const rki_dot_rows_job *job, int64_t begin, int64_t end, kind k) {
    const int64_t outer = job->a.outer, width = job->a.width, size = rki_itemsize(k.type);
    const int64_t out_size = rki_itemsize(k.product);
    side a, b;
    open_side(&a, &job->a, job->a_rows, end);
    open_side(&b, &job->b, job->b_rows, end);
    for (int64_t first = begin * outer, pair = begin; first < end * outer; first += BATCH) {
        const int64_t count = rki_min(end * outer - first, BATCH);
        _Alignas(VEC_BYTES) char sums[BATCH * sizeof(double)];
        double totals[BATCH];
        for (int64_t column = 0; column == 0 || column < width; column += BLOCK) {
            find_rows(&a, first, count, column);
            find_rows(&b, first, count, column);
            for (int64_t i = 0; i < count; i += AT_ONCE) {
                for (; (a.ahead || b.ahead) && pair * outer < first + i + AT_ONCE; pair++) {
                    prefetch_later_row(&a, pair);
                    prefetch_later_row(&b, pair);
                }
                dot_several(a.starts + i, b.starts + i, rki_min(BLOCK, width - column), sums + i * size, k);
            }
            for (int64_t i = 0; width > BLOCK && i < count; i++) {
                totals[i] = (column ? totals[i] : 0) + rki_load_double(sums + i * size, k.type);
                rki_store_double(sums + i * size, k.type, totals[i]);
            }
        }
        ISA(convert)((char *)job->out + first * out_size, k.product, out_size, sums, k.type, size, count);
    }
}

/* Tells the compiler that a dtype is one of the three that are summed in float32. */
RKI_INLINE rk_dtype narrow_float(rk_dtype dtype) {
    return dtype == RK_FLOAT16 ? RK_FLOAT16 : dtype == RK_BFLOAT16 ? RK_BFLOAT16 : RK_FLOAT32;
}

RKI_INLINE kind all_of(rk_dtype type) {
    return (kind){.a = type, .b = type, .product = type, .type = type};
}

static void dot_pairs(void *context, int64_t begin, int64_t end) {
    const rki_dot_rows_job *job = context;
    const kind any = {.a = narrow_float(job->a.dtype),
                      .b = narrow_float(job->b.dtype),
                      .product = narrow_float(job->dtype),
                      .type = RK_FLOAT32};
    if (job->dtype == RK_FLOAT64)
        dot_pairs_of(job, begin, end, all_of(RK_FLOAT64));
    else if (any.a == RK_FLOAT32 && any.b == RK_FLOAT32)
        dot_pairs_of(job, begin, end, all_of(RK_FLOAT32));
    else
        dot_pairs_of(job, begin, end, any);
}

rk_status ISA(dot_rows)(const rki_dot_rows_job *job) {
    const int64_t row_bytes = job->a.outer * job->a.width * rki_itemsize(job->a.dtype);
    rki_parallel(job->count, grain_for(row_bytes + 32), dot_pairs, (void *)job);
    return RK_OK;
}
