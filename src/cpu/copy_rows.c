/* The first primitive: copies the rows that ids name. It knows their width in bytes, and nothing of their dtype. */
#include "cpu/kernels.h"

/* Rows that are not whole lines are gathered in a buffer of this size, which is then streamed out. */
#define STAGE_BYTES 4096
/* If narrow rows are picked so densely that nearly all of a matrix is read, the next matrix is swept: it is prefetched
 * from end to end, one piece after every SWEEP_ROWS rows. */
#define SWEEP_ROWS 8
/* How many ids are looked at to guess how much of the source is read. */
#define SAMPLED_IDS 256

typedef struct copying {
    const rki_copy_rows_job *job;
    const int64_t *rows; /* resolved in advance if several matrices share them, else NULL */
    int64_t row_bytes, ids_per_batch, outer_per_batch;
    int64_t ahead; /* in rows; 0 if prefetching does not pay */
    int64_t sweep; /* the bytes in each piece of a sweep, or 0 if there is no sweep */
    bool stream;
    fault_tracker fault;
} copying;

/* Some rows of one matrix. */
typedef struct stretch {
    char *out;
    const char *source;
    const int64_t *rows;
    int64_t count;
    int64_t known;     /* how many of `rows` may be looked at; at least `count` */
    const char *swept; /* where the sweep goes on */
} stretch;

RKI_INLINE void copy_row(char *out, const char *row, int64_t bytes, bool stream) {
    if (__builtin_constant_p(bytes) && !stream) {
        memcpy(out, row, (size_t)bytes);
    } else if (stream) {
        for (int64_t i = 0; i < bytes; i += VEC_BYTES)
            vec_stream(out + i, vec_load(row + i));
    } else if (bytes < VEC_BYTES && bytes <= 32) {
        copy_few_bytes(out, row, bytes);
    } else if (bytes < VEC_BYTES) {
        copy_two_pieces(out, row, bytes, 32);
    } else {
        for (int64_t i = 0; i < bytes - VEC_BYTES; i += VEC_BYTES)
            vec_store(out + i, vec_load(row + i));
        vec_store(out + bytes - VEC_BYTES, vec_load(row + bytes - VEC_BYTES));
    }
}

RKI_INLINE void copy_item(stretch s, int64_t i, int64_t stride, int64_t bytes, bool stream) {
    if (__builtin_expect(s.rows[i] == RKI_SKIPPED, 0))
        memset(s.out + i * bytes, 0, (size_t)bytes);
    else
        copy_row(s.out + i * bytes, s.source + s.rows[i] * stride, bytes, stream);
}

RKI_INLINE void copy_sized(const copying *work, stretch s, int64_t bytes, bool stream) {
    const int64_t stride = work->job->source.row_stride, ahead = work->ahead, sweep = work->sweep;
    const int64_t prefetched = rki_min(bytes, PREFETCHED_ROW_BYTES);
    /* Streaming stores compete with prefetches for the first level's buffers. */
    /* The first bound is a constant, so that the loops for narrow rows have no branch. */
    const bool is_near = !stream && bytes > 2 * (int64_t)LINE_BYTES && bytes > rki_tuning.narrow_row_bytes;
    const bool is_output_cached = !work->stream;
    int64_t i = 0;
    /* A skipped id only prefetches the row before the first. */
#pragma GCC unroll 2
    for (const int64_t end = ahead ? rki_min(s.count, s.known - ahead) : 0; i < end; i++) {
        const char *later = s.source + s.rows[i + ahead] * stride;
        if (__builtin_constant_p(bytes) && bytes <= 8)
            prefetch(later);
        else if (is_near)
            prefetch_lines(later, prefetched, true);
        else
            prefetch_bytes(later, prefetched);
        if (is_near && is_output_cached)
            prefetch_lines(s.out + (i + ahead) * bytes, prefetched, true);
        copy_item(s, i, stride, bytes, stream);
    }
    for (; bytes < LINE_BYTES && i + SWEEP_ROWS <= s.count; i += SWEEP_ROWS) {
        for (int64_t offset = 0; offset < sweep; offset += LINE_BYTES)
            prefetch(s.swept + offset);
        s.swept += sweep;
#pragma GCC unroll 8
        for (int j = 0; j < SWEEP_ROWS; j++)
            copy_item(s, i + j, stride, bytes, stream);
    }
    for (; i < s.count; i++)
        copy_item(s, i, stride, bytes, stream);
}

static void copy_cached(const copying *work, stretch s) {
    switch (work->row_bytes) {
    case 1: copy_sized(work, s, 1, false); break;
    case 2: copy_sized(work, s, 2, false); break;
    case 4: copy_sized(work, s, 4, false); break;
    case 8: copy_sized(work, s, 8, false); break;
    case 16: copy_sized(work, s, 16, false); break;
    case 32: copy_sized(work, s, 32, false); break;
    default: copy_sized(work, s, work->row_bytes, false); break;
    }
}

/* With no loop over a short row, more rows fit in the processor's window, which gains up to a fifth. */
static void stream_whole_lines(const copying *work, stretch s) {
    switch (work->row_bytes) {
    case 64: copy_sized(work, s, 64, true); break;
    case 128: copy_sized(work, s, 128, true); break;
    case 256: copy_sized(work, s, 256, true); break;
    default: copy_sized(work, s, work->row_bytes, true); break;
    }
}

static void copy_streamed(const copying *work, stretch s) {
    const int64_t bytes = work->row_bytes;
    if (((int64_t)(intptr_t)s.out | bytes) % LINE_BYTES == 0) {
        stream_whole_lines(work, s);
        return;
    }
    if (bytes > STAGE_BYTES) {
        copy_cached(work, s);
        return;
    }
    /* The stage holds back a last part of a line, since writing that to the output would have to read the line. */
    _Alignas(LINE_BYTES) char stage[STAGE_BYTES + LINE_BYTES];
    char *out = s.out;
    for (int64_t done = 0, held = 0, step = STAGE_BYTES / bytes; done < s.count; done += step) {
        const int64_t count = rki_min(step, s.count - done), staged = held + count * bytes;
        copy_cached(work, (stretch){stage + held, s.source, s.rows + done, count, s.known - done,
                                    s.swept + done / SWEEP_ROWS * work->sweep});
        held = done + count < s.count ? (int64_t)((uintptr_t)(out + staged) % LINE_BYTES) : 0;
        ISA(stream_bytes)(out, stage, staged - held);
        memcpy(stage, stage + staged - held, (size_t)held);
        out += staged - held;
    }
}

static void copy_stretch(const copying *work, stretch s) {
    if (work->stream)
        copy_streamed(work, s);
    else
        copy_cached(work, s);
}

/* Checks each id as it reads it, and stops at the first outside [0, limit). Returns how many rows it copied. */
RKI_INLINE int64_t copy_plain(const copying *work, int64_t begin, int64_t count, rk_dtype id_type, int64_t bytes) {
    const rki_copy_rows_job *job = work->job;
    const char *ids = (const char *)job->ids.data + begin * rki_itemsize(id_type), *source = job->source.data;
    const uint64_t limit = (uint64_t)job->ids.limit;
    char *out = (char *)job->out + begin * bytes;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        const int64_t id = read_id_once(ids, i, id_type);
        if (__builtin_expect((uint64_t)id >= limit, 0))
            return i;
        memcpy(out + i * bytes, source + id * bytes, (size_t)bytes);
    }
    return count;
}

RKI_INLINE int64_t copy_elements_by(const copying *work, int64_t begin, int64_t count, rk_dtype id_type) {
    switch (work->row_bytes) {
    case 1: return copy_plain(work, begin, count, id_type, 1);
    case 2: return copy_plain(work, begin, count, id_type, 2);
    case 4: return copy_plain(work, begin, count, id_type, 4);
    case 8: return copy_plain(work, begin, count, id_type, 8);
    default: return 0;
    }
}

/* For single cached elements, resolving the ids first would cost as much as the copy. */
static int64_t copy_elements(const copying *work, int64_t begin, int64_t count) {
    const rki_ids *ids = &work->job->ids;
    if (work->ahead || work->stream || work->job->source.row_stride != work->row_bytes || !are_plain(ids))
        return 0;
    return ids->dtype == RK_INT64 ? copy_elements_by(work, begin, count, RK_INT64)
                                  : copy_elements_by(work, begin, count, RK_INT32);
}

/* One matrix: ids are resolved a block at a time, with a few more so that prefetching runs on across blocks. */
static void copy_from_matrix(void *context, int64_t begin, int64_t end) {
    copying *work = context;
    const rki_copy_rows_job *job = work->job;
    int64_t rows[ID_BLOCK + RKI_MAX_AHEAD];
    for (begin += copy_elements(work, begin, end - begin); begin < end; begin += ID_BLOCK) {
        const int64_t count = rki_min(ID_BLOCK, end - begin), known = rki_min(count + work->ahead, end - begin);
        if (!ISA(resolve_block)(&job->ids, begin, known, rows, &work->fault))
            break;
        copy_stretch(work, (stretch){(char *)job->out + begin * work->row_bytes, job->source.data, rows, count, known,
                                     job->source.data});
    }
    if (work->stream)
        vec_stream_fence();
}

/* Several matrices: items count rows of the output. */
static void copy_from_matrices(void *context, int64_t begin, int64_t end) {
    const copying *work = context;
    const rki_copy_rows_job *job = work->job;
    int64_t matrix = begin / work->ids_per_batch, first = begin % work->ids_per_batch;
    for (; begin < end; matrix++, first = 0) {
        const int64_t count = rki_min(work->ids_per_batch - first, end - begin);
        const int64_t batch = work->outer_per_batch == 1 ? matrix : matrix / work->outer_per_batch;
        const char *source = job->source.data + matrix * job->source.outer_stride;
        const char *next = matrix + 1 < job->source.outer ? source + job->source.outer_stride : source;
        copy_stretch(work, (stretch){(char *)job->out + begin * work->row_bytes, source,
                                     work->rows + batch * work->ids_per_batch + first, count, count,
                                     next + first / SWEEP_ROWS * work->sweep});
        begin += count;
    }
    if (work->stream)
        vec_stream_fence();
}

static rk_status copy_with_shared_ids(copying *work, int64_t num_rows) {
    const rki_copy_rows_job *job = work->job;
    rki_block scratch;
    RKI_TRY(rki_host_allocate((size_t)job->ids.count * sizeof(int64_t), &scratch));
    work->rows = scratch.data;
    work->outer_per_batch = job->source.outer / job->batches;
    const rk_status status = ISA(resolve_ids)(&job->ids, scratch.data);
    if (status == RK_OK)
        rki_parallel(num_rows, grain_for(work->row_bytes + 8), copy_from_matrices, work);
    rki_host_release(&scratch);
    return status;
}

static void plan_prefetching(copying *work) {
    const rki_slab *source = &work->job->source;
    const int64_t span = source->rows * source->row_stride;
    const bool is_dense = span > 0 && stays_cached(2 * span) && span <= work->ids_per_batch * LINE_BYTES;
    if (source->outer > 1 && work->row_bytes < LINE_BYTES && is_dense)
        work->sweep = span * SWEEP_ROWS / work->ids_per_batch;
    else if (work->row_bytes > rki_tuning.unprefetched_row_bytes || !fits_shared_cache(source))
        work->ahead = rki_min(rki_ceil_div(rki_tuning.copy_ahead_bytes, work->row_bytes), rki_tuning.most_rows_ahead);
}

/* Guesses how many bytes of the source are read, from how often the first ids repeat. */
static int64_t bytes_read(const copying *work, int64_t out_bytes) {
    const rki_copy_rows_job *job = work->job;
    const int64_t count = rki_min(job->ids.count, SAMPLED_IDS);
    int64_t rows[SAMPLED_IDS], distinct = 0;
    bool is_seen[1 << 12] = {0};
    fault_tracker ignored = NO_FAULT;
    const bool are_good = ISA(resolve_block)(&job->ids, 0, count, rows, &ignored);
    for (int64_t i = 0; i < count && are_good; i++) {
        bool *seen = &is_seen[(uint64_t)rows[i] * 0x9e3779b97f4a7c15u >> 52];
        distinct += !*seen;
        *seen = true;
    }
    const int64_t lines = rki_max(work->row_bytes, LINE_BYTES) / work->row_bytes;
    return rki_min(out_bytes / count * distinct * lines, job->source.outer * job->source.rows * work->row_bytes);
}

rk_status ISA(copy_rows)(const rki_copy_rows_job *job) {
    const rki_slab *source = &job->source;
    if (job->ids.count == 0 || source->outer == 0 || source->width == 0)
        return ISA(check_ids)(&job->ids);
    copying work = {.job = job, .row_bytes = source->width * rki_itemsize(source->dtype), .fault = NO_FAULT};
    work.ids_per_batch = job->batches == 1 ? job->ids.count : job->ids.count / job->batches;
    const int64_t num_rows = source->outer * work.ids_per_batch;
    const int64_t out_bytes = num_rows * work.row_bytes;
    work.stream = overflows_cache(out_bytes) ||
                  (overflows_cache(2 * out_bytes) && overflows_cache(out_bytes + bytes_read(&work, out_bytes)));
    if (!stays_cached(source->outer * source->rows * work.row_bytes))
        plan_prefetching(&work);
    if (source->outer > 1)
        return copy_with_shared_ids(&work, num_rows);
    if (job->check_first)
        RKI_TRY(ISA(check_ids)(&job->ids));
    rki_parallel(num_rows, grain_for(work.row_bytes + 8), copy_from_matrix, &work);
    return report_fault(&job->ids, &work.fault);
}
