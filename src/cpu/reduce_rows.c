/* The third primitive: reduces segments of rows, and stores, adds or applies each result.
 *
 * Threads split the terms evenly, not the segments. A segment of one run belongs to the thread in whose share it
 * starts. The runs of a longer segment belong to the threads in whose shares they start, go to the workspace, and are
 * joined after. */
#include "cpu/reduce_rows.h"

#define NO_SEGMENT (-1)

static int64_t accumulator_row_bytes(const rki_slab *source) {
    return source->width * rki_itemsize(rki_accumulator(source->dtype));
}

/* ---- Sharing the work ---- */

static char *partial_of(const reducing *work, int64_t matrix, int64_t run_begin, bool is_first) {
    const int64_t slot = (matrix * work->num_windows + run_begin / RKI_RUN) * 2 + is_first;
    return work->partials + slot * accumulator_row_bytes(&work->job->terms.source);
}

/* Work is measured in places: each segment takes one, and each of its terms one more. */
static int64_t place_of(const reducing *work, int64_t segment) {
    return segment_start(&work->job->terms.segments, segment) + segment;
}

/* The first segment whose place is at least `place`. */
static int64_t segment_from(const reducing *work, int64_t place) {
    int64_t low = 0, high = place > 0 ? work->num_segments : 0;
    if (place >= work->num_segments + work->num_terms)
        return high;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (place_of(work, middle) < place)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_long(const rki_segments *segments, int64_t segment) {
    return segment_start(segments, segment + 1) - segment_start(segments, segment) > RKI_RUN;
}

/* Reduces the runs of a long segment that start in places [begin, end). */
static void reduce_long_segment(const reducing *work, int64_t matrix, int64_t segment, int64_t begin, int64_t end) {
    const int64_t start = segment_start(&work->job->terms.segments, segment),
                  stop = segment_start(&work->job->terms.segments, segment + 1);
    int64_t term = start + rki_ceil_div(rki_max(begin - segment - start, 0), RKI_RUN) * RKI_RUN;
    for (; term < stop && term + segment < end; term += RKI_RUN) {
        char *partial = partial_of(work, matrix, term, term == start);
        const share run = {.matrix = matrix,
                           .first = segment,
                           .last = segment + 1,
                           .begin = term,
                           .end = rki_min(term + RKI_RUN, stop),
                           .partial = partial};
        ISA(reduce_share)(work, &run);
        if (term == start)
            work->long_segments[matrix * work->num_windows + start / RKI_RUN] = segment;
    }
}

/* The first long segment in [segment, last), or `last`. */
static int64_t next_long_segment(const reducing *work, int64_t segment, int64_t last) {
    const rki_segments *segments = &work->job->terms.segments;
    if (!work->num_windows || !segments->offsets)
        return work->num_windows ? segment : last;
    while (segment < last && !is_long(segments, segment))
        segment++;
    return segment;
}

static void reduce_matrix(const reducing *work, int64_t matrix, int64_t begin, int64_t end) {
    const rki_segments *segments = &work->job->terms.segments;
    int64_t segment = segment_from(work, begin);
    if (work->num_windows && segment > 0 && is_long(segments, segment - 1))
        reduce_long_segment(work, matrix, segment - 1, begin, end);
    for (const int64_t last = segment_from(work, end); segment < last;) {
        const int64_t stop = next_long_segment(work, segment, last);
        if (segment < stop)
            ISA(reduce_share)(work, &(share){.matrix = matrix,
                                             .first = segment,
                                             .last = stop,
                                             .begin = segment_start(segments, segment),
                                             .end = segment_start(segments, stop)});
        if (stop < last)
            reduce_long_segment(work, matrix, stop, begin, end);
        segment = stop + 1;
    }
}

static void reduce_places(void *context, int64_t begin, int64_t end) {
    const reducing *work = context;
    const int64_t places = work->num_segments + work->num_terms;
    for (int64_t matrix = begin / places; matrix * places < end; matrix++)
        reduce_matrix(work, matrix, rki_max(begin - matrix * places, 0), rki_min(end - matrix * places, places));
    if (work->stream)
        vec_stream_fence();
}

/* ---- Joining the runs of long segments ---- */

/* Combines some columns of a segment's runs, and leaves the result in the first run's place. */
static void join_tile(const reducing *work, int64_t matrix, int64_t segment, int64_t column, int64_t count) {
    const rki_reduce_rows_job *job = work->job;
    const rk_dtype type = rki_accumulator(job->terms.source.dtype);
    const rk_dtype wide = type == RK_FLOAT32 && job->reduction == RKI_REDUCE_SUM ? RK_FLOAT64 : type;
    const int64_t size = rki_itemsize(type), wide_size = rki_itemsize(wide);
    const int64_t start = segment_start(&job->terms.segments, segment),
                  stop = segment_start(&job->terms.segments, segment + 1);
    char *first = partial_of(work, matrix, start, true) + column * size;
    _Alignas(VEC_BYTES) char totals[2 * TILE_VECS * VEC_BYTES] = {0}, next[sizeof totals] = {0};
    ISA(convert)(totals, wide, wide_size, first, type, size, count);
    for (int64_t term = start + RKI_RUN; term < stop; term += RKI_RUN) {
        ISA(convert)(next, wide, wide_size, partial_of(work, matrix, term, false) + column * size, type, size, count);
        for (int64_t i = 0; i < count * wide_size; i += VEC_BYTES) {
            const vec a = vec_load(totals + i), b = vec_load(next + i);
            vec_store(totals + i, job->reduction == RKI_REDUCE_SUM   ? vec_add(a, b, wide)
                                  : job->reduction == RKI_REDUCE_MAX ? vec_maximum(a, b, wide)
                                                                     : vec_minimum(a, b, wide));
        }
    }
    ISA(convert)(first, type, size, totals, wide, wide_size, count);
}

static void join_windows(void *context, int64_t begin, int64_t end) {
    const reducing *work = context;
    const rki_slab *source = &work->job->terms.source;
    const int64_t step = TILE_VECS * vec_lanes(source->dtype);
    for (int64_t window = begin; window < end; window++) {
        const int64_t matrix = window / work->num_windows, segment = work->long_segments[window];
        if (segment == NO_SEGMENT)
            continue;
        for (int64_t column = 0; column < source->width; column += step)
            join_tile(work, matrix, segment, column, rki_min(step, source->width - column));
        char *sums = partial_of(work, matrix, segment_start(&work->job->terms.segments, segment), true);
        ISA(finish_segments)(work, &(share){.matrix = matrix, .first = segment, .last = segment + 1}, sums, 0,
                             source->width);
    }
    if (work->stream)
        vec_stream_fence();
}

size_t ISA(reduce_rows_workspace)(const rki_reduce_rows_job *job) {
    const rki_slab *source = &job->terms.source;
    const int64_t per_window = (int64_t)sizeof(int64_t) + 2 * accumulator_row_bytes(source);
    size_t bytes;
    if (__builtin_mul_overflow(source->outer * count_windows(job), per_window, &bytes))
        return SIZE_MAX;
    return bytes;
}

static void plan_long_wide_segments(reducing *work) {
    const rki_terms *terms = &work->job->terms;
    const int64_t width = terms->source.width, tile = TILE_VECS * vec_lanes(terms->source.dtype);
    if (width <= tile || work->num_terms < LONG_SEGMENT * work->num_segments)
        return;
    const bool is_plain_sum = work->job->reduction == RKI_REDUCE_SUM && work->job->sink != RKI_SINK_ADD &&
                              !terms->weights && !terms->code_bits && !terms->addends.rows;
    work->reads_whole_rows =
        is_plain_sum && rki_is_float(terms->source.dtype) && width > rki_tuning.widest_tiled_row * tile;
    work->source_ahead =
        work->reads_whole_rows ? ROWS_AT_ONCE : rki_max(work->source_ahead, rki_tuning.fewest_tiles_ahead);
}

static void plan_source_prefetching(reducing *work) {
    const rki_slab *source = &work->job->terms.source;
    const int bits = work->job->terms.code_bits;
    const rki_slab codes = {.dtype = RK_UINT8,
                            .outer = 1,
                            .rows = source->rows,
                            .width = rki_code_bytes(source->width, bits) + RKI_FACTOR_BYTES};
    const rki_slab stored = bits ? codes : *source;
    const int64_t row_bytes = stored.width * rki_itemsize(stored.dtype);
    work->source_ahead = rows_ahead(&stored);
    if (work->source_ahead)
        plan_long_wide_segments(work);
    if (fits_shared_cache(&stored) || rki_tuning.deep_first_level) {
        work->is_source_near = work->source_ahead * row_bytes <= rki_tuning.first_level_bytes;
    } else if (!bits && row_bytes > rki_tuning.narrow_row_bytes && row_bytes <= rki_tuning.shallow_row_bytes) {
        work->is_source_near = true;
        work->source_ahead = rki_min(work->source_ahead, rki_tuning.shallow_ahead_bytes / row_bytes);
    }
}

/* `head_width` is as in `reducing`. */
static rk_status reduce_matrices(const rki_reduce_rows_job *job, int64_t weights_per_term, int64_t head_width) {
    const rki_slab *source = &job->terms.source;
    fault_tracker fault = NO_FAULT;
    reducing work = {.job = job,
                     .num_segments = live_segments(&job->terms.segments),
                     .weights_per_term = weights_per_term,
                     .head_width = head_width,
                     .fault = &fault};
    if (work.num_segments == 0 || source->width == 0 || source->outer == 0)
        return RK_OK;
    work.num_terms = segment_start(&job->terms.segments, work.num_segments);
    if ((job->terms.rows || job->terms.ids || job->terms.addends.rows) &&
        (job->reduction != RKI_REDUCE_LAST || work.num_terms < 2 * work.num_segments))
        plan_source_prefetching(&work);
    work.stream = job->sink == RKI_SINK_STORE && is_worth_streaming(&job->target);
    /* The processor's own prefetcher does not follow a few columns down a wide matrix. */
    const bool has_gaps =
        job->target.row_stride > job->target.outer * job->target.width * rki_itemsize(job->target.dtype) + LINE_BYTES;
    if (job->target_rows ? job->sink != RKI_SINK_STORE : has_gaps && !work.stream)
        work.target_ahead = rows_ahead(&job->target);
    work.num_windows = count_windows(job);

    const int64_t all_windows = source->outer * work.num_windows, row_bytes = accumulator_row_bytes(source);
    if (all_windows) {
        work.long_segments = job->workspace;
        work.partials = (char *)(work.long_segments + all_windows);
        for (int64_t window = 0; window < all_windows; window++)
            work.long_segments[window] = NO_SEGMENT;
    }
    rki_parallel(source->outer * (work.num_segments + work.num_terms), grain_for(row_bytes + 16), reduce_places, &work);
    if (fault != NO_FAULT)
        return report_fault(job->terms.ids, &fault);
    rki_parallel(all_windows, grain_for(row_bytes), join_windows, &work);
    return RK_OK;
}

rk_status ISA(reduce_rows)(const rki_reduce_rows_job *job) {
    const rki_slab *source = &job->terms.source;
    const int64_t heads = job->terms.has_heads ? source->outer : 1;
    if (heads <= 1 || source->dtype != RK_FLOAT32 || source->width % vec_lanes(RK_FLOAT32) != 0)
        return reduce_matrices(job, heads, 0);
    /* No vector lies in two heads, so one pass can read whole rows, in place of a pass for each head. */
    rki_reduce_rows_job joined = *job;
    joined.terms.source.outer = joined.target.outer = 1;
    joined.terms.source.width = joined.target.width = heads * source->width;
    return reduce_matrices(&joined, heads, source->width);
}
