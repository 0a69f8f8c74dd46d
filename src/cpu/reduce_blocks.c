/* Cuts a thread's share of the third primitive into blocks whose rows and results fit in buffers on its stack. */
#include "cpu/reduce_rows.h"

/* A block that reads one row over and over is only slowed by prefetches. Four of its rows are enough to guess that. */
static bool seems_one_row(const int64_t *rows, int64_t known) {
    return rows && known >= ID_BLOCK / 2 && rows[0] == rows[known / 3] && rows[0] == rows[known / 2] &&
           rows[0] == rows[known - 1];
}

static strip strip_of(const rki_slab *slab, int64_t matrix, int64_t first, const int64_t *rows, int64_t ahead,
                      int64_t known, bool is_near) {
    char *data = slab->data + matrix * slab->outer_stride + (rows ? 0 : first * slab->row_stride);
    return (strip){data, slab->row_stride, rows, ahead, ahead ? known - ahead : 0, is_near};
}

static strip target_of(const reducing *work, const share *own) {
    const rki_reduce_rows_job *job = work->job;
    return strip_of(&job->target, own->matrix, own->first, job->target_rows ? job->target_rows + own->first : NULL,
                    work->target_ahead, work->num_segments - own->first, false);
}

static void divide(char *sums, int64_t bytes, const char *divisor, rk_dtype type) {
    const vec by = vec_splat(divisor, rki_itemsize(type)), is_zero = vec_equal(by, VEC_ZERO, type);
    for (int64_t at = 0; at < bytes; at += VEC_BYTES) {
        const int64_t part = bytes - at < VEC_BYTES ? bytes - at : 0;
        vec_store_some(sums + at, vec_divide(vec_load_some(sums + at, part), by, type) & ~is_zero, part);
    }
}

void ISA(finish_segments)(const reducing *work, const share *own, char *sums, int64_t column, int64_t width) {
    const rki_reduce_rows_job *job = work->job;
    const rk_dtype type = rki_accumulator(job->terms.source.dtype);
    const int64_t size = rki_itemsize(type), target_size = rki_itemsize(job->target.dtype),
                  count = own->last - own->first;
    const strip target = target_of(work, own);
    for (int64_t i = 0; job->divisors && i < count; i++)
        divide(sums + i * width * size, width * size, (const char *)job->divisors + (own->first + i) * size, type);
    if (job->sink == RKI_SINK_UPDATE) {
        const gradient_rows grads = {sums, count, column, width, target.rows, 0, work->num_segments - own->first};
        ISA(update_block)(&job->update, &job->target, &grads);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        char *row = target.data + (target.rows ? target.rows[i] : i) * target.stride + column * target_size;
        if (work->stream && job->target.dtype == type)
            ISA(stream_bytes)(row, sums + i * width * size, width * size);
        else
            ISA(convert)(row, job->target.dtype, target_size, sums + i * width * size, type, size, width);
    }
}

/* `rows` begins at the share's first term, and has `known` entries. */
static block block_of(const reducing *work, const share *own, const int64_t *rows, int64_t known) {
    const rki_reduce_rows_job *job = work->job;
    const rki_terms *terms = &job->terms;
    const rk_dtype dtype = terms->source.dtype;
    const int64_t *offsets = own->partial ? NULL : terms->segments.offsets;
    const char *weights = terms->weights;
    const int64_t first_weight = own->begin * work->weights_per_term + (terms->has_heads ? own->matrix : 0);
    const int64_t ahead = seems_one_row(rows, known) ? 0 : work->source_ahead;
    block segments = {
        .reduction = job->reduction,
        .dtype = dtype,
        .num_segments = own->last - own->first,
        .width = terms->source.width,
        .offsets = offsets ? offsets + own->first : NULL,
        .length = own->partial ? own->end - own->begin
                  : offsets    ? 0
                               : segment_start(&terms->segments, 1),
        .weights = weights ? weights + first_weight * rki_itemsize(rki_accumulator(dtype)) : NULL,
        .weights_per_term = work->weights_per_term,
        .head_width = work->head_width,
        .rounds_products = terms->rounds_products,
        .source = strip_of(&terms->source, own->matrix, own->begin, rows, ahead, known, work->is_source_near),
        .target = target_of(work, own),
        .adds = job->sink == RKI_SINK_ADD && own->begin == segment_start(&terms->segments, own->first),
        .sums = own->partial,
        .stream = work->stream,
        .code_bits = terms->code_bits,
        .code_bytes = rki_code_bytes(terms->source.width, terms->code_bits),
    };
    if (terms->addends.rows) {
        const int64_t first = own->begin * terms->addends.count;
        segments.num_addends = terms->addends.count;
        segments.source.data = terms->source.data;
        segments.source.rows = terms->addends.rows + first;
        segments.weights = (const char *)terms->addends.weights + first * rki_itemsize(rki_accumulator(dtype));
    }
    return segments;
}

static void reduce_segments(const reducing *work, const block *segments) {
    if (work->reads_whole_rows && segments->source.ahead)
        ISA(sum_whole_rows)(segments);
    else
        ISA(reduce_block)(segments);
}

/* Reduces into a buffer and then sends the results on. No sink that needs this starts its reduction from the target. */
static void reduce_through_stage(const reducing *work, const share *own, const int64_t *rows, int64_t known) {
    _Alignas(VEC_BYTES) char stage[STAGE_COLUMNS * 8];
    const rki_terms *terms = &work->job->terms;
    const int64_t width = terms->source.width,
                  step = rki_max(1, rki_min(STAGE_COLUMNS / width, rki_tuning.staged_segments));
    for (share some = *own; some.first < own->last; some.first = some.last) {
        some.last = rki_min(some.first + step, own->last);
        some.begin = segment_start(&terms->segments, some.first);
        const int64_t done = some.begin - own->begin;
        block segments = block_of(work, &some, rows ? rows + done : NULL, known - done);
        segments.sums = stage;
        segments.target.prefetch_end = 0;
        for (int64_t column = 0; column < width; column += STAGE_COLUMNS) {
            segments.width = rki_min(STAGE_COLUMNS, width - column);
            segments.first_column = column;
            reduce_segments(work, &segments);
            ISA(finish_segments)(work, &some, stage, column, segments.width);
        }
    }
}

static void reduce_known_rows(const reducing *work, const share *own, const int64_t *rows, int64_t known) {
    const rki_reduce_rows_job *job = work->job;
    if (!own->partial && (work->reads_whole_rows || job->divisors || job->sink == RKI_SINK_UPDATE ||
                          job->target.dtype != job->terms.source.dtype)) {
        reduce_through_stage(work, own, rows, known);
        return;
    }
    const block segments = block_of(work, own, rows, known);
    reduce_segments(work, &segments);
}

/* Returns the end of the longest range of segments from `first`, up to `last`, whose terms fit in ID_BLOCK. */
static int64_t end_of_block(const rki_segments *segments, int64_t first, int64_t last) {
    if (!segments->offsets)
        return rki_min(last, first + ID_BLOCK / rki_max(segment_start(segments, 1), 1));
    const int64_t end = segments->offsets[first] + ID_BLOCK;
    while (first < last && segments->offsets[first + 1] <= end)
        first++;
    return first;
}

void ISA(reduce_share)(const reducing *work, const share *own) {
    const rki_terms *terms = &work->job->terms;
    if (!terms->ids && !terms->labels) {
        reduce_known_rows(work, own, terms->rows ? terms->rows + own->begin : NULL, work->num_terms - own->begin);
        return;
    }
    int64_t rows[ID_BLOCK + RKI_MAX_AHEAD];
    for (share some = *own; some.first < own->last; some.first = some.last) {
        if (!own->partial) {
            some.last = end_of_block(&terms->segments, some.first, own->last);
            some.begin = segment_start(&terms->segments, some.first);
            some.end = segment_start(&terms->segments, some.last);
        }
        const int64_t known = rki_min(some.end + work->source_ahead, work->num_terms) - some.begin;
        if (terms->ids && !ISA(resolve_block)(terms->ids, some.begin, known, rows, work->fault))
            return;
        for (int64_t i = 0; terms->labels && i < known; i++)
            rows[i] = terms->labels[terms->rows[some.begin + i]];
        reduce_known_rows(work, &some, rows, known);
    }
}
