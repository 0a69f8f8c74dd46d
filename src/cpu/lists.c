/* Bookkeeping on lists of terms. */
#include "cpu/kernels.h"

rk_status ISA(check_lists)(const rki_lists *lists, int ticket, int64_t *fault) {
    (void)ticket;
    const int64_t *starts = lists->starts;
    int64_t position = 0;
    if (starts[0] == 0)
        for (position = 1; position <= lists->count; position++)
            if (starts[position] < starts[position - 1] || starts[position] > lists->num_terms)
                break;
    if (position > lists->count)
        position = starts[lists->count] == lists->num_terms ? -1 : lists->count;
    *fault = position;
    return RK_OK;
}

typedef struct labelling {
    const rki_lists *lists;
    int64_t *labels;
} labelling;

static void label_range(void *context, int64_t begin, int64_t end) {
    const labelling *work = context;
    int64_t *labels = work->labels;
    for (int64_t list = begin, term = list_start(work->lists, begin); list < end; list++)
        for (const int64_t stop = list_start(work->lists, list + 1); term < stop; term++)
            labels[term] = list;
}

rk_status ISA(label_terms)(const rki_lists *lists, int64_t *labels) {
    const int64_t count = lists->num_terms ? live_lists(lists) : 0, used = count ? list_start(lists, count) : 0;
    labelling work = {lists, labels};
    rki_parallel(count, grain_for((used / rki_max(count, 1) + 1) * (int64_t)sizeof *labels), label_range, &work);
    memset(labels + used, 0, (size_t)(lists->num_terms - used) * sizeof *labels);
    return RK_OK;
}

rk_status ISA(compact)(const rki_compact_job *job) {
    int64_t *rows = job->rows, *positions = job->positions;
    int64_t kept = 0, term = 0;
    for (int64_t list = 0; list < job->lists.count; list++) {
        const int64_t stop = list_start(&job->lists, list + 1);
        job->starts[list] = kept;
        for (; term < stop; term++) {
            const int64_t row = rows[term];
            rows[kept] = row;
            positions[kept] = term;
            kept += row != RKI_SKIPPED;
        }
    }
    job->starts[job->lists.count] = kept;
    memset(positions + kept, 0, (size_t)(job->lists.num_terms - kept) * sizeof *positions);
    return RK_OK;
}
