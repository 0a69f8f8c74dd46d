/* Turns tuples of ids into rows. */
#include "cpu/kernels.h"

typedef struct locating {
    const rki_locate_job *job;
    fault_tracker fault;
} locating;

/* Gives the part of each tuple's row that comes from its ids, or RKI_SKIPPED. Returns false on a bad id. */
static bool resolve_tuples(locating *work, int64_t first, int64_t count, int64_t *rows) {
    const rki_locate_job *job = work->job;
    const rki_ids *ids = &job->ids;
    const int64_t size = rki_itemsize(ids->dtype), position = first * job->depth;
    int64_t copies[ID_BLOCK];
    ISA(convert)((char *)copies, RK_INT64, 8, (const char *)ids->data + position * size, ids->dtype, size,
                 count * job->depth);
    for (int64_t tuple = 0, i = 0; tuple < count; tuple++) {
        int64_t sum = 0, skipped = 0;
        for (int part = 0; part < job->depth; part++, i++) {
            int64_t row = copies[i];
            if ((uint64_t)row >= (uint64_t)job->limits[part] &&
                (row = rki_row_of(ids, job->limits[part], row)) == RKI_BAD_ROW) {
                note_fault(&work->fault, position + i);
                return false;
            }
            skipped |= row;
            sum += row * job->steps[part];
        }
        rows[tuple] = skipped < 0 ? RKI_SKIPPED : sum;
    }
    return true;
}

/* Adds the part of each row that comes from the tuple's own index, a stretch of the last axis at a time. */
static void add_bases(const rki_locate_job *job, int64_t first, int64_t count, int64_t *rows) {
    const int last = job->ndim - 1;
    int64_t at[RK_MAX_NDIM], base = 0;
    for (int axis = last; axis >= 0; first /= job->shape[axis--]) {
        at[axis] = first % job->shape[axis];
        base += at[axis] * job->strides[axis];
    }
    for (int64_t done = 0; done < count;) {
        const int64_t length = rki_min(count - done, job->shape[last] - at[last]), stride = job->strides[last];
        for (int64_t i = 0; i < length; i++)
            rows[done + i] += rows[done + i] < 0 ? 0 : base + i * stride;
        done += length;
        at[last] += length;
        base += length * stride;
        for (int axis = last; axis > 0 && at[axis] == job->shape[axis]; axis--) {
            base += job->strides[axis - 1] - at[axis] * job->strides[axis];
            at[axis] = 0;
            at[axis - 1]++;
        }
    }
}

static void locate_range(void *context, int64_t begin, int64_t end) {
    locating *work = context;
    const int64_t step = ID_BLOCK / RK_MAX_NDIM;
    for (; begin < end; begin += step) {
        const int64_t count = rki_min(step, end - begin);
        if (!resolve_tuples(work, begin, count, work->job->rows + begin))
            return;
        if (work->job->ndim > 0)
            add_bases(work->job, begin, count, work->job->rows + begin);
    }
}

rk_status ISA(locate)(const rki_locate_job *job) {
    locating work = {.job = job, .fault = NO_FAULT};
    rki_parallel(job->count, grain_for((int64_t)(job->depth + 1) * 8), locate_range, &work);
    return report_fault(&job->ids, &work.fault);
}
