/* The gradient of a reduction: sends each segment's gradient to its terms. */
#include "cpu/kernels.h"

typedef struct routing {
    const rki_route_job *job;
    int64_t num_segments, prefetch_end;
    rki_slab out;
    bool stream;
} routing;

/* Some columns of one segment. Each address is that of the first column. */
typedef struct tile {
    int64_t begin, end, count;
    const char *source, *start;
    char *dout, *out;
} tile;

RKI_INLINE void write_vector(const tile *t, char *row, int64_t index, vec v, rk_dtype type) {
    const int64_t count = rki_min(vec_lanes(type), t->count - index * vec_lanes(type));
    vec_store_part(row + index * VEC_BYTES, v, count * rki_itemsize(type));
}

RKI_INLINE const char *term_row(const routing *work, const tile *t, int64_t term) {
    const rki_terms *terms = &work->job->terms;
    return t->source + (terms->rows ? terms->rows[term] : term) * terms->source.row_stride;
}

RKI_INLINE char *out_row(const routing *work, const tile *t, int64_t term) {
    return t->out + (work->job->positions ? work->job->positions[term] : term) * work->out.row_stride;
}

RKI_INLINE void route_extreme(const routing *work, const tile *t, rk_dtype dtype) {
    const rk_dtype type = rki_accumulator(dtype);
    const int64_t vecs = rki_ceil_div(t->count, vec_lanes(dtype)), ahead = rki_tuning.route_ahead;
    const vec reversal = reversal_for(work->job->reduction, type);
    vec best[TILE_VECS], unsent[TILE_VECS];
    for (int64_t i = 0; i < vecs; i++) {
        best[i] = read_of_tile(t->start ? t->start : term_row(work, t, t->begin), i, t->count, dtype) ^ reversal;
        unsent[i] = read_of_tile(t->dout, i, t->count, type);
    }
    for (int64_t term = t->begin; term < t->end; term++) {
        if (term < work->prefetch_end)
            prefetch_bytes(term_row(work, t, term + ahead), t->count * rki_itemsize(dtype));
        const char *row = term_row(work, t, term);
        for (int64_t i = 0; i < vecs; i++)
            best[i] = vec_maximum(best[i], read_of_tile(row, i, t->count, dtype) ^ reversal, type);
    }
    for (int64_t term = t->begin - (t->start != NULL); term < t->end; term++) {
        const bool is_start = term < t->begin;
        if (term >= t->begin + ahead && term + ahead < t->end)
            prefetch_bytes(term_row(work, t, term + ahead), t->count * rki_itemsize(dtype));
        const char *row = is_start ? t->start : term_row(work, t, term);
        char *out = is_start ? t->dout : out_row(work, t, term);
        for (int64_t i = 0; i < vecs; i++) {
            const vec value = read_of_tile(row, i, t->count, dtype) ^ reversal;
            const vec wins = vec_equal(value, best[i], type) | vec_is_nan(value, type);
            if (work->stream && !is_start)
                vec_stream(out + i * VEC_BYTES, unsent[i] & wins);
            else
                write_vector(t, out, i, unsent[i] & wins, type);
            unsent[i] &= ~wins;
        }
    }
}

static void route_product(const routing *work, const tile *t, rk_dtype dtype) {
    const rk_dtype type = rki_accumulator(dtype);
    for (int64_t i = 0; i * vec_lanes(dtype) < t->count; i++) {
        vec before = read_of_tile(t->start, i, t->count, dtype), after = read_of_tile(t->dout, i, t->count, type);
        for (int64_t term = t->begin; term < t->end; term++) {
            write_vector(t, out_row(work, t, term), i, before, type);
            before = vec_multiply(before, read_of_tile(term_row(work, t, term), i, t->count, dtype), type);
        }
        for (int64_t term = t->end - 1; term >= t->begin; term--) {
            char *out = out_row(work, t, term);
            write_vector(t, out, i, vec_multiply(read_of_tile(out, i, t->count, type), after, type), type);
            after = vec_multiply(after, read_of_tile(term_row(work, t, term), i, t->count, dtype), type);
        }
        write_vector(t, t->dout, i, after, type);
    }
}

static void route_last(const routing *work, const tile *t) {
    const size_t bytes = (size_t)(t->count * rki_itemsize(work->out.dtype));
    for (int64_t term = t->begin; term < t->end - 1; term++)
        memset(out_row(work, t, term), 0, bytes);
    memcpy(out_row(work, t, t->end - 1), t->dout, bytes);
}

static char *address_in(const rki_slab *slab, int64_t matrix, int64_t row, int64_t column) {
    return slab->data
               ? slab->data + matrix * slab->outer_stride + row * slab->row_stride + column * rki_itemsize(slab->dtype)
               : NULL;
}

static void route_segments(void *context, int64_t begin, int64_t end) {
    const routing *work = context;
    const rki_route_job *job = work->job;
    const rki_slab *source = &job->terms.source;
    const int64_t step = TILE_VECS * vec_lanes(source->dtype);
    for (int64_t item = begin; item < end; item++) {
        const int64_t matrix = item / work->num_segments, segment = item % work->num_segments;
        const int64_t row = job->segment_rows ? job->segment_rows[segment] : segment;
        const int64_t first = segment_start(&job->terms.segments, segment),
                      stop = segment_start(&job->terms.segments, segment + 1);
        for (int64_t column = 0; column < source->width && first < stop; column += step) {
            const tile t = {.begin = first,
                            .end = stop,
                            .count = rki_min(step, source->width - column),
                            .source = address_in(source, matrix, 0, column),
                            .start = address_in(&job->start, matrix, row, column),
                            .dout = address_in(&job->dout, matrix, row, column),
                            .out = address_in(&work->out, matrix, 0, column)};
            if (job->reduction == RKI_REDUCE_LAST)
                route_last(work, &t);
            else if (job->reduction == RKI_REDUCE_PRODUCT)
                route_product(work, &t, source->dtype);
            else if (source->dtype == RK_FLOAT32)
                route_extreme(work, &t, RK_FLOAT32);
            else
                route_extreme(work, &t, source->dtype);
        }
    }
    vec_stream_fence();
}

rk_status ISA(route)(const rki_route_job *job) {
    const rki_terms *terms = &job->terms;
    const rki_slab *source = &terms->source;
    const rk_dtype type = rki_accumulator(source->dtype);
    const int64_t row_bytes = source->width * rki_itemsize(type), capacity = terms->segments.num_terms;
    routing work = {.job = job,
                    .num_segments = live_segments(&terms->segments),
                    .out = {.data = job->out,
                            .dtype = type,
                            .outer = source->outer,
                            .rows = capacity,
                            .width = source->width,
                            .outer_stride = capacity * row_bytes,
                            .row_stride = row_bytes}};
    if (work.num_segments == 0 || capacity == 0 || source->outer == 0 || source->width == 0)
        return RK_OK;
    const int64_t num_terms = segment_start(&terms->segments, work.num_segments);
    work.prefetch_end = terms->rows && rows_ahead(source) ? num_terms - rki_tuning.route_ahead : 0;
    work.stream = is_worth_streaming(&work.out);
    rki_parallel(source->outer * work.num_segments, grain_for(num_terms / work.num_segments * (2 * row_bytes + 16)),
                 route_segments, &work);
    return RK_OK;
}
