/* Finds the terms that give each segment's maxima or minima, and sends the gradient to them. */
#include "cpu/kernels.h"

typedef struct search {
    const rki_find_winners_job *job;
    int64_t prefetch_end;
} search;

/* The lanes of a vector of positions, which are as wide as the accumulators that they follow. */
typedef union positions {
    vec whole;
    int32_t narrow[VEC_BYTES / 4];
    int64_t wide[VEC_BYTES / 8];
} positions;

static int32_t *winners_of(const rki_find_winners_job *job, int64_t segment) {
    return job->winners + (job->segment_rows ? job->segment_rows[segment] : segment) * job->terms.source.width;
}

/* Finds the winners in columns [column, column + count) of a segment that is not empty. */
RKI_INLINE void search_tile(const search *work, int64_t segment, int64_t column, int64_t count, rk_dtype dtype) {
    const rki_find_winners_job *job = work->job;
    const rki_terms *terms = &job->terms;
    const rk_dtype type = rki_accumulator(dtype);
    const bool is_wide = rki_itemsize(type) == 8;
    const int64_t vecs = rki_ceil_div(count, vec_lanes(dtype)), ahead = rki_tuning.route_ahead;
    const int64_t begin = segment_start(&terms->segments, segment), end = segment_start(&terms->segments, segment + 1);
    const char *source = terms->source.data + column * rki_itemsize(dtype);
    const vec reversal = reversal_for(job->reduction, type);
    vec best[TILE_VECS] = {0};
    positions winners[TILE_VECS] = {0};
    for (int64_t term = begin; term < end; term++) {
        if (term < work->prefetch_end)
            prefetch_bytes(source + terms->rows[term + ahead] * terms->source.row_stride, count * rki_itemsize(dtype));
        const char *row = source + (terms->rows ? terms->rows[term] : term) * terms->source.row_stride;
        const int64_t position = job->positions ? job->positions[term] : term;
        const vec here = is_wide ? (vec)((vec_i64){0} + position) : (vec)((vec_i32){0} + (int32_t)position);
        for (int64_t i = 0; i < vecs; i++) {
            const vec value = read_of_tile(row, i, count, dtype) ^ reversal;
            const vec larger = term == begin ? value : vec_maximum(best[i], value, type);
            const vec stays = term == begin ? VEC_ZERO : vec_equal(larger, best[i], type) | vec_is_nan(best[i], type);
            winners[i].whole = (winners[i].whole & stays) | (here & ~stays);
            best[i] = larger;
        }
    }
    int32_t *out = winners_of(job, segment) + column;
    if (is_wide)
        for (int64_t i = 0; i < count; i++)
            out[i] = (int32_t)winners[i / vec_lanes(RK_INT64)].wide[i % vec_lanes(RK_INT64)];
    else
        memcpy(out, winners, (size_t)count * sizeof *out);
}

static void search_segments(void *context, int64_t begin, int64_t end) {
    const search *work = context;
    const rki_terms *terms = &work->job->terms;
    const int64_t width = terms->source.width, step = TILE_VECS * vec_lanes(terms->source.dtype);
    for (int64_t segment = begin; segment < end; segment++) {
        if (segment_start(&terms->segments, segment) == segment_start(&terms->segments, segment + 1)) {
            for (int64_t column = 0; column < width; column++)
                winners_of(work->job, segment)[column] = RKI_SKIPPED;
            continue;
        }
        for (int64_t column = 0; column < width; column += step) {
            const int64_t count = rki_min(step, width - column);
            if (terms->source.dtype == RK_FLOAT32)
                search_tile(work, segment, column, count, RK_FLOAT32);
            else
                search_tile(work, segment, column, count, terms->source.dtype);
        }
    }
}

rk_status ISA(find_winners)(const rki_find_winners_job *job) {
    const rki_terms *terms = &job->terms;
    const int64_t num_segments = live_segments(&terms->segments),
                  row_bytes = terms->source.width * rki_itemsize(terms->source.dtype);
    if (num_segments == 0 || row_bytes == 0)
        return RK_OK;
    const int64_t num_terms = segment_start(&terms->segments, num_segments);
    search work = {.job = job,
                   .prefetch_end = terms->rows && rows_ahead(&terms->source) ? num_terms - rki_tuning.route_ahead : 0};
    rki_parallel(num_segments, grain_for((num_terms / num_segments + 1) * row_bytes), search_segments, &work);
    return RK_OK;
}

RKI_INLINE void route_segment(const rki_route_to_winners_job *job, int64_t segment, int64_t itemsize) {
    const int64_t begin = segment_start(&job->segments, segment), end = segment_start(&job->segments, segment + 1);
    const int64_t width = job->dout.width;
    const char *dout = job->dout.data + segment * job->dout.row_stride;
    const int32_t *winners = job->winners + segment * width;
    char *out = job->out;
    if (begin == end)
        return;
    memset(out + begin * width * itemsize, 0, (size_t)((end - begin) * width * itemsize));
    for (int64_t column = 0; column < width; column++) {
        const int64_t winner = read_id_once((const char *)winners, column, RK_INT32);
        if (winner >= begin && winner < end)
            memcpy(out + (winner * width + column) * itemsize, dout + column * itemsize, (size_t)itemsize);
    }
}

static void route_segments(void *context, int64_t begin, int64_t end) {
    const rki_route_to_winners_job *job = context;
    for (int64_t segment = begin; segment < end; segment++) {
        if (job->dout.dtype == RK_FLOAT32)
            route_segment(job, segment, sizeof(float));
        else
            route_segment(job, segment, rki_itemsize(job->dout.dtype));
    }
}

rk_status ISA(route_to_winners)(const rki_route_to_winners_job *job) {
    const int64_t num_segments = job->segments.count, row_bytes = job->dout.width * rki_itemsize(job->dout.dtype);
    if (num_segments > 0 && row_bytes > 0)
        rki_parallel(num_segments, grain_for((job->segments.num_terms / num_segments + 2) * row_bytes), route_segments,
                     (void *)job);
    return RK_OK;
}
