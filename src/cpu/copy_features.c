/* Looks up many tables an example at a time. Taking them a table at a time would write a few columns of every row of
 * the result, and read a column of the ids, in an order that the processor cannot prefetch. */
#include "cpu/kernels.h"

typedef struct copying {
    const rki_copy_features_job *job;
    _Atomic bool has_failed;
} copying;

/* A row whose id has been checked. */
typedef struct found_row {
    const char *start;
    int64_t bytes;
} found_row;

/* Copies the rows one after another, and gives where they end. */
static char *copy_found_rows(char *out, const found_row *rows, int64_t count) {
    const int64_t ahead = rki_tuning.most_rows_ahead;
    for (int64_t i = -ahead; i < count; i++) {
        if (i + ahead < count)
            prefetch_bytes(rows[i + ahead].start, rki_min(rows[i + ahead].bytes, PREFETCHED_ROW_BYTES));
        if (i < 0)
            continue;
        const found_row row = rows[i];
        int64_t at = 0;
        for (; at + VEC_BYTES <= row.bytes; at += VEC_BYTES)
            vec_store(out + at, vec_load(row.start + at));
        if (at < row.bytes)
            vec_store_part(out + at, vec_load_part(row.start + at, row.bytes - at), row.bytes - at);
        out += row.bytes;
    }
    return out;
}

static void copy_examples(void *context, int64_t begin, int64_t end) {
    copying *work = context;
    const rki_copy_features_job job = *work->job;
    found_row rows[ID_BLOCK];
    char *out = job.out + begin * job.out_row_bytes;
    int64_t count = 0;
    for (int64_t example = begin; example < end; example++) {
        for (const rki_feature_rows *own = job.features; own < job.features + job.num_features; own++) {
            const int64_t id = read_id_once(own->ids + example * own->id_stride, 0, job.id_dtype);
            if ((uint64_t)id >= (uint64_t)own->num_rows) {
                work->has_failed = true;
                return;
            }
            rows[count++] = (found_row){.start = own->rows + id * own->row_stride, .bytes = own->row_bytes};
            if (count == ID_BLOCK) {
                out = copy_found_rows(out, rows, count);
                count = 0;
            }
        }
    }
    copy_found_rows(out, rows, count);
}

bool ISA(try_copy_features)(const rki_copy_features_job *job) {
    copying work = {.job = job};
    rki_parallel(job->num_examples, grain_for(job->out_row_bytes), copy_examples, &work);
    return !work.has_failed;
}
