/* Bookkeeping on segments of terms. */
#include "cpu/kernels.h"

int64_t ISA(find_bad_offset)(const rki_segments *segments) {
    const int64_t *offsets = segments->offsets;
    int64_t position = 0;
    if (offsets[0] == 0)
        for (position = 1; position <= segments->count; position++)
            if (offsets[position] < offsets[position - 1] || offsets[position] > segments->num_terms)
                break;
    if (position > segments->count)
        position = offsets[segments->count] == segments->num_terms ? -1 : segments->count;
    return position;
}

typedef struct labelling {
    const rki_segments *segments;
    int64_t *labels;
} labelling;

static void label_range(void *context, int64_t begin, int64_t end) {
    const labelling *work = context;
    int64_t *labels = work->labels;
    for (int64_t segment = begin, term = segment_start(work->segments, begin); segment < end; segment++)
        for (const int64_t stop = segment_start(work->segments, segment + 1); term < stop; term++)
            labels[term] = segment;
}

rk_status ISA(label_terms)(const rki_segments *segments, int64_t *labels) {
    const int64_t count = segments->num_terms ? live_segments(segments) : 0,
                  used = count ? segment_start(segments, count) : 0;
    labelling work = {.segments = segments, .labels = labels};
    rki_parallel(count, grain_for((used / rki_max(count, 1) + 1) * (int64_t)sizeof *labels), label_range, &work);
    memset(labels + used, 0, (size_t)(segments->num_terms - used) * sizeof *labels);
    return RK_OK;
}

rk_status ISA(compact)(const rki_compact_job *job) {
    int64_t *rows = job->rows, *positions = job->positions;
    int64_t kept = 0, term = 0;
    for (int64_t segment = 0; segment < job->segments.count; segment++) {
        const int64_t stop = segment_start(&job->segments, segment + 1);
        job->offsets[segment] = kept;
        for (; term < stop; term++) {
            const int64_t row = rows[term];
            rows[kept] = row;
            positions[kept] = term;
            kept += row != RKI_SKIPPED;
        }
    }
    job->offsets[job->segments.count] = kept;
    memset(positions + kept, 0, (size_t)(job->segments.num_terms - kept) * sizeof *positions);
    return RK_OK;
}
