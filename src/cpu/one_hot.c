/* Writes one-hot rows, a stretch of the output at a time. */
#include "cpu/kernels.h"

/* A stretch stays in the first-level cache between being filled and having its ids set. */
#define STRETCH_BYTES 8192

typedef struct encoding {
    const rki_one_hot_job *job;
    int64_t itemsize;
    bool stream;
} encoding;

static void fill_off(const encoding *work, char *out, int64_t count) {
    ISA(convert)(out, work->job->dtype, work->itemsize, work->job->off, work->job->dtype, 0, count);
}

/* `stretch` stands for elements [begin, end) of an output whose last axis is the new one. */
RKI_INLINE void mark_sized(const rki_one_hot_job *job, char *stretch, int64_t begin, int64_t end, const void *value,
                           int64_t itemsize) {
    const int64_t *rows = job->rows, depth = job->depth;
    rki_element element;
    memcpy(&element, value, (size_t)itemsize);
    for (int64_t id = begin / depth, start = id * depth - begin; start < end - begin; id++, start += depth)
        if (rows[id] != RKI_SKIPPED && (uint64_t)(start + rows[id]) < (uint64_t)(end - begin))
            memcpy(stretch + (start + rows[id]) * itemsize, &element, (size_t)itemsize);
}

static void mark(const encoding *work, char *stretch, int64_t begin, int64_t end, const void *value) {
    switch (work->itemsize) {
    case 1: mark_sized(work->job, stretch, begin, end, value, 1); break;
    case 2: mark_sized(work->job, stretch, begin, end, value, 2); break;
    case 4: mark_sized(work->job, stretch, begin, end, value, 4); break;
    default: mark_sized(work->job, stretch, begin, end, value, 8); break;
    }
}

static void encode_last_axis(void *context, int64_t first, int64_t last) {
    const encoding *work = context;
    const rki_one_hot_job *job = work->job;
    const int64_t step = STRETCH_BYTES / work->itemsize, size = job->outer * job->depth;
    _Alignas(LINE_BYTES) char stage[STRETCH_BYTES];
    if (work->stream)
        fill_off(work, stage, step);
    for (int64_t begin = first * step; begin < last * step; begin += step) {
        const int64_t end = rki_min(begin + step, size);
        char *out = (char *)job->out + begin * work->itemsize;
        if (work->stream) {
            mark(work, stage, begin, end, job->on);
            ISA(stream_bytes)(out, stage, (end - begin) * work->itemsize);
            mark(work, stage, begin, end, job->off);
        } else {
            fill_off(work, out, end - begin);
            mark(work, out, begin, end, job->on);
        }
    }
    vec_stream_fence();
}

static void fill_range(void *context, int64_t begin, int64_t end) {
    const encoding *work = context;
    fill_off(work, (char *)work->job->out + begin * work->itemsize, end - begin);
}

static void mark_inner_axis(void *context, int64_t begin, int64_t end) {
    const encoding *work = context;
    const rki_one_hot_job *job = work->job;
    for (int64_t id = begin; id < end; id++) {
        const int64_t place = (id / job->inner * job->depth + job->rows[id]) * job->inner + id % job->inner;
        if (job->rows[id] != RKI_SKIPPED)
            memcpy((char *)job->out + place * work->itemsize, job->on, (size_t)work->itemsize);
    }
}

rk_status ISA(one_hot)(const rki_one_hot_job *job) {
    const int64_t size = job->outer * job->depth * job->inner, itemsize = rki_itemsize(job->dtype);
    encoding work = {.job = job, .itemsize = itemsize, .stream = overflows_cache(size * itemsize)};
    if (job->inner == 1) {
        rki_parallel(rki_ceil_div(size * itemsize, STRETCH_BYTES), grain_for(STRETCH_BYTES), encode_last_axis, &work);
    } else {
        rki_parallel(size, grain_for(itemsize), fill_range, &work);
        rki_parallel(job->outer * job->inner, grain_for(LINE_BYTES), mark_inner_axis, &work);
    }
    return RK_OK;
}
