/* Adds scalars into fewer slots than there are ids, keeping the sum of each slot's current run in scratch memory.
 *
 * Where a run ends depends on all the ids before it. So before two threads can split the ids at a border, the ids
 * before the border are counted, which takes half as long as adding them. In each slot, the first thread then continues
 * past the border to the end of the current run, and the second thread sums the runs after that. */
#include "cpu/kernels.h"

/* How far ahead of their use the ids and terms are prefetched, and how many are added for each prefetch. */
#define AHEAD 256
#define GROUP 8
/* With this many uniform ids for each slot, the odds that a slot gets none are below 1 in 10^10. */
#define SAMPLED_IDS_PER_SLOT 24
/* Passing this in place of the sums' type only counts the ids. */
#define ONLY_COUNTED RK_BOOL

_Static_assert(RKI_RUN == UINT8_MAX + 1, "a run ends when its count wraps");

typedef struct finished_run {
    int64_t index;
    double value;
} finished_run;

/* One thread's state. Each array has an entry for each slot. `sums` and `counts` also have one at RKI_SKIPPED. */
typedef struct part {
    _Alignas(LINE_BYTES) struct adding *job;
    char *sums;        /* of the current run */
    uint8_t *counts;   /* of its terms */
    bool *has_crossed; /* a run has ended after the border, so the rest of the slot is the second part's */
    int64_t num_crossed;
    bool is_past_border;
    finished_run *runs; /* the second part's, which wait for the first part's; NULL in the first */
    int64_t num_runs;
} part;

typedef struct adding {
    const rki_ids *ids;
    const rki_slab *source, *target;
    int64_t border;
    double *totals; /* of each slot's finished runs */
    bool *has_total;
    fault_tracker fault;
    part parts[2];
} adding;

static void add_to_total(const adding *job, int64_t index, double value) {
    job->totals[index] = job->has_total[index] ? job->totals[index] + value : value;
    job->has_total[index] = true;
}

static void finish_run(part *work, int64_t index, rk_dtype type) {
    char *sum = work->sums + index * rki_itemsize(type);
    const double value = rki_load_double(sum, type);
    rki_store_double(sum, type, 0);
    if (index == RKI_SKIPPED)
        return;
    if (work->runs && work->has_crossed[index])
        work->runs[work->num_runs++] = (finished_run){.index = index, .value = value};
    else if (!work->runs && !work->has_crossed[index])
        add_to_total(work->job, index, value);
    work->num_crossed += work->is_past_border && !work->has_crossed[index];
    work->has_crossed[index] = work->is_past_border;
}

/* `sums` and `counts` are copies of the pointers in `work`, so that they can stay in registers. */
RKI_INLINE void add_term(part *work, char *sums, uint8_t *counts, int64_t index, const char *term, rk_dtype type) {
    if (type == ONLY_COUNTED) {
        counts[index]++;
        return;
    }
    add_scalar(sums + index * rki_itemsize(type), term, type);
    if (rki_is_float(type) && __builtin_expect(++counts[index] == 0, 0))
        finish_run(work, index, type);
}

/* Adds whole groups of terms from `begin` on, checking each id as it is read, and stops at the first id outside
 * [0, limit). Returns how many terms it added. */
RKI_INLINE int64_t add_plain(part *work, int64_t begin, const char *terms, int64_t count, rk_dtype id_type,
                             rk_dtype type) {
    const int64_t size = rki_itemsize(type), id_size = rki_itemsize(id_type);
    const char *ids = (const char *)work->job->ids->data + begin * id_size;
    const uint64_t limit = (uint64_t)work->job->ids->limit;
    char *sums = work->sums;
    uint8_t *counts = work->counts;
    int64_t i = 0;
    for (; i + GROUP <= count; i += GROUP) {
        __builtin_prefetch(ids + (i + AHEAD) * id_size);
        if (type != ONLY_COUNTED)
            __builtin_prefetch(terms + (i + AHEAD) * size);
#pragma GCC unroll 8
        for (int64_t j = i; j < i + GROUP; j++) {
            const int64_t id = read_id_once(ids, j, id_type);
            if (__builtin_expect((uint64_t)id >= limit, 0))
                return j;
            add_term(work, sums, counts, id, terms + j * size, type);
        }
    }
    return i;
}

RKI_INLINE bool add_block(part *work, int64_t begin, const char *terms, int64_t count, rk_dtype type) {
    const rki_ids *ids = work->job->ids;
    int64_t done = 0, rows[ID_BLOCK];
    if (are_plain(ids))
        done = ids->dtype == RK_INT64 ? add_plain(work, begin, terms, count, RK_INT64, type)
                                      : add_plain(work, begin, terms, count, RK_INT32, type);
    if (done < count && !ISA(resolve_block)(ids, begin + done, count - done, rows + done, &work->job->fault))
        return false;
    for (; done < count; done++)
        add_term(work, work->sums, work->counts, rows[done], terms + done * rki_itemsize(type), type);
    return true;
}

RKI_INLINE void add_terms(part *work, int64_t begin, rk_dtype type) {
    const adding *job = work->job;
    const rki_slab *source = job->source;
    const int64_t size = rki_itemsize(type);
    const bool needs_converting = source->row_stride != size || rki_itemsize(source->dtype) != size;
    _Alignas(VEC_BYTES) char converted[(ID_BLOCK + AHEAD) * 8];
    for (; begin < source->rows && (work->runs || work->num_crossed < job->target->rows); begin += ID_BLOCK) {
        const int64_t count = rki_min(ID_BLOCK, source->rows - begin);
        const char *terms = source->data + begin * source->row_stride;
        if (needs_converting)
            ISA(convert)(converted, type, size, terms, source->dtype, source->row_stride, count);
        work->is_past_border = begin >= job->border;
        if (!add_block(work, begin, needs_converting ? converted : terms, count, type))
            return;
    }
}

static void count_ids(part *work, int64_t begin, int64_t end) {
    for (; begin < end; begin += ID_BLOCK)
        if (!add_block(work, begin, work->job->source->data, rki_min(ID_BLOCK, end - begin), ONLY_COUNTED))
            return;
}

static void count_halves(void *context, int64_t begin, int64_t end) {
    adding *job = context;
    for (int64_t half = begin; half < end; half++)
        count_ids(&job->parts[half], half * job->border / 2, (half + 1) * job->border / 2);
}

/* Splitting pays only if every slot gets many terms. Otherwise the first part would have to go on to the last id. */
static bool are_evenly_spread(adding *job) {
    uint8_t *counts = job->parts[0].counts;
    const size_t num_slots = (size_t)job->target->rows;
    count_ids(&job->parts[0], 0, SAMPLED_IDS_PER_SLOT * job->target->rows);
    const bool meets_all = !memchr(counts, 0, num_slots);
    memset(counts, 0, num_slots);
    return meets_all;
}

/* Puts the border where both parts have about as much to do, and tells the second where its runs end. */
static void set_border(adding *job) {
    uint8_t *first = job->parts[0].counts, *second = job->parts[1].counts;
    job->border = (job->ids->count - job->target->rows * RKI_RUN) / 2 / ID_BLOCK * ID_BLOCK;
    rki_parallel(2, 1, count_halves, job);
    for (int64_t index = 0; index < job->target->rows; index++) {
        second[index] += first[index];
        first[index] = 0;
    }
}

/* The type that add_scalar works in. */
static rk_dtype slot_type(rk_dtype dtype) {
    if (rki_is_float(dtype))
        return rki_accumulator(dtype);
    return rki_itemsize(dtype) == 8 ? RK_UINT64 : RK_UINT32;
}

static void add_parts(void *context, int64_t begin, int64_t end) {
    adding *job = context;
    const rki_slab *target = job->target;
    const rk_dtype type = slot_type(target->dtype);
    for (part *work = job->parts + begin; work < job->parts + end; work++) {
        const int64_t first = work->runs ? job->border : 0;
        if (!work->runs)
            ISA(convert)(work->sums, type, rki_itemsize(type), target->data, target->dtype, target->row_stride,
                         target->rows);
        switch (type) {
        case RK_FLOAT32: add_terms(work, first, RK_FLOAT32); break;
        case RK_FLOAT64: add_terms(work, first, RK_FLOAT64); break;
        case RK_UINT32: add_terms(work, first, RK_UINT32); break;
        default: add_terms(work, first, RK_UINT64); break;
        }
    }
}

/* Adds each slot's runs in order, and writes the target. */
static void join_parts(void *context, int64_t begin, int64_t end) {
    (void)begin, (void)end;
    const adding *job = context;
    const part *first = &job->parts[0], *second = &job->parts[1];
    const rki_slab *target = job->target;
    const rk_dtype type = slot_type(target->dtype);
    const int64_t size = rki_itemsize(type);
    for (int64_t i = 0; i < second->num_runs; i++)
        add_to_total(job, second->runs[i].index, second->runs[i].value);
    for (int64_t index = 0; index < target->rows; index++) {
        if (!job->has_total[index])
            continue;
        const part *last = first->has_crossed[index] ? second : first;
        if (last->counts[index])
            add_to_total(job, index, rki_load_double(last->sums + index * size, type));
        rki_store_double(first->sums + index * size, type, job->totals[index]);
    }
    ISA(convert)(target->data, target->dtype, target->row_stride, first->sums, type, size, target->rows);
}

/* Takes zeroed lines for `count` items from the scratch. */
static void *take(char **scratch, int64_t count, int64_t item_bytes) {
    char *items = memset(*scratch, 0, (size_t)(count * item_bytes));
    *scratch += rki_ceil_div(count * item_bytes, LINE_BYTES) * LINE_BYTES;
    return items;
}

rk_status ISA(add_scalars)(const rki_ids *ids, const rki_slab *source, const rki_slab *target) {
    const int64_t count = target->rows + 1, size = rki_itemsize(slot_type(target->dtype));
    const bool may_share = rki_is_float(target->dtype) && ids->count >= rki_tuning.least_shared_ids &&
                           ids->count / rki_tuning.least_shared_runs / RKI_RUN >= target->rows &&
                           rki_running_threads() > 1;
    const int num_parts = may_share ? 2 : 1;
    adding job = {.ids = ids, .source = source, .target = target, .border = ids->count, .fault = NO_FAULT};
    const int64_t most_runs = may_share ? ids->count / RKI_RUN : 0;

    /* Each of the nine arrays is rounded up to whole lines. */
    const int64_t bytes = count * (9 + num_parts * (size + 2)) + most_runs * (int64_t)sizeof(finished_run);
    rki_block scratch;
    RKI_TRY(rki_host_allocate((size_t)bytes + (size_t)9 * LINE_BYTES, &scratch));
    char *next = scratch.data;
    job.totals = take(&next, count, sizeof(double));
    job.has_total = take(&next, count, sizeof(bool));
    for (part *work = job.parts; work < job.parts + num_parts; work++) {
        work->job = &job;
        work->sums = (char *)take(&next, count, size) + size;
        work->counts = (uint8_t *)take(&next, count, 1) + 1;
        work->has_crossed = take(&next, count, sizeof(bool));
    }
    job.parts[1].runs = (finished_run *)next;

    if (ids->count > grain_for(sizeof(int64_t)))
        rki_announce_long_job();
    if (may_share && are_evenly_spread(&job))
        set_border(&job);
    rki_parallel(job.border < ids->count ? 2 : 1, 1, add_parts, &job);
    if (job.fault == NO_FAULT)
        rki_parallel(1, 1, join_parts, &job);
    rki_host_release(&scratch);
    return report_fault(ids, &job.fault);
}
