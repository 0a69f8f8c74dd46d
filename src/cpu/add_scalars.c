/* Adds scalars into fewer slots than there are ids, in one pass, with each slot's current run kept in scratch. It runs
 * on one thread, because where a run ends depends on all the ids before it. */
#include "cpu/kernels.h"

/* How far ahead of their use the ids and terms are prefetched, and how many are added for each prefetch. */
#define AHEAD 256
#define GROUP 8

_Static_assert(RKI_RUN == UINT8_MAX + 1, "a run ends when its count wraps");

/* Each array has an entry for each slot. The first two are all that most terms touch. */
typedef struct slots {
    const rki_ids *ids;
    const rki_slab *source, *target;
    char *sums;      /* of the current run */
    uint8_t *counts; /* of its terms */
    double *totals;  /* of the finished runs */
    bool *has_total;
    fault_tracker fault;
} slots;

RKI_INLINE void finish_run(const slots *work, int64_t index, rk_dtype type) {
    char *sum = work->sums + index * rki_itemsize(type);
    const double value = rki_load_double(sum, type);
    work->totals[index] = work->has_total[index] ? work->totals[index] + value : value;
    work->has_total[index] = true;
    rki_store_double(sum, type, 0);
}

/* `sums` and `counts` are the work's, in registers. */
RKI_INLINE void add_term(const slots *work, char *sums, uint8_t *counts, int64_t index, const char *term,
                         rk_dtype type) {
    add_scalar(sums + index * rki_itemsize(type), term, type);
    if (rki_is_float(type) && __builtin_expect(++counts[index] == 0, 0))
        finish_run(work, index, type);
}

/* Adds whole groups of terms from `begin` on, with their ids checked as they are read, and stops at the first id that
 * is not simply a row. Returns how many it added. */
RKI_INLINE int64_t add_plain(const slots *work, int64_t begin, const char *terms, int64_t count, rk_dtype id_type,
                             rk_dtype type) {
    const int64_t size = rki_itemsize(type), id_size = rki_itemsize(id_type);
    const char *ids = (const char *)work->ids->data + begin * id_size;
    const uint64_t limit = (uint64_t)work->ids->limit;
    char *sums = work->sums;
    uint8_t *counts = work->counts;
    int64_t i = 0;
    for (; i + GROUP <= count; i += GROUP) {
        __builtin_prefetch(ids + (i + AHEAD) * id_size);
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

RKI_INLINE bool add_block(slots *work, int64_t begin, const char *terms, int64_t count, rk_dtype type) {
    const rki_ids *ids = work->ids;
    int64_t done = 0, rows[ID_BLOCK];
    if (are_plain(ids))
        done = ids->dtype == RK_INT64 ? add_plain(work, begin, terms, count, RK_INT64, type)
                                      : add_plain(work, begin, terms, count, RK_INT32, type);
    if (done < count && !ISA(resolve_block)(ids, begin + done, count - done, rows + done, &work->fault))
        return false;
    /* The arrays have a spare slot at RKI_SKIPPED. */
    for (; done < count; done++)
        add_term(work, work->sums, work->counts, rows[done], terms + done * rki_itemsize(type), type);
    return true;
}

RKI_INLINE void add_all(slots *work, rk_dtype type) {
    const rki_slab *source = work->source, *target = work->target;
    const int64_t size = rki_itemsize(type);
    const bool needs_converting = source->row_stride != size || rki_itemsize(source->dtype) != size;
    _Alignas(VEC_BYTES) char converted[(ID_BLOCK + AHEAD) * 8];
    memset(work->sums - size, 0, (size_t)size);
    ISA(convert)(work->sums, type, size, target->data, target->dtype, target->row_stride, target->rows);
    for (int64_t begin = 0; begin < source->rows; begin += ID_BLOCK) {
        const int64_t count = rki_min(ID_BLOCK, source->rows - begin);
        const char *terms = source->data + begin * source->row_stride;
        if (needs_converting)
            ISA(convert)(converted, type, size, terms, source->dtype, source->row_stride, count);
        if (!add_block(work, begin, needs_converting ? converted : terms, count, type))
            return;
    }
    for (int64_t index = 0; index < target->rows; index++) {
        if (work->has_total[index] && work->counts[index])
            finish_run(work, index, type);
        if (work->has_total[index])
            rki_store_double(work->sums + index * size, type, work->totals[index]);
    }
    ISA(convert)(target->data, target->dtype, target->row_stride, work->sums, type, size, target->rows);
}

/* The type that add_scalar works in. */
static rk_dtype slot_type(rk_dtype dtype) {
    if (rki_is_float(dtype))
        return rki_accumulator(dtype);
    return rki_itemsize(dtype) == 8 ? RK_UINT64 : RK_UINT32;
}

static void add_through_slots(void *context, int64_t begin, int64_t end) {
    (void)begin, (void)end;
    slots *work = context;
    switch (slot_type(work->target->dtype)) {
    case RK_FLOAT32: add_all(work, RK_FLOAT32); break;
    case RK_FLOAT64: add_all(work, RK_FLOAT64); break;
    case RK_UINT32: add_all(work, RK_UINT32); break;
    default: add_all(work, RK_UINT64); break;
    }
}

rk_status ISA(add_scalars)(const rki_ids *ids, const rki_slab *source, const rki_slab *target) {
    const int64_t count = target->rows + 1, size = rki_itemsize(slot_type(target->dtype));
    rki_block scratch;
    RKI_TRY(rki_host_allocate((size_t)(count * (8 + size + 2)), &scratch));
    double *totals = scratch.data;
    char *sums = (char *)(totals + count);
    uint8_t *counts = memset(sums + count * size, 0, 2 * (size_t)count);
    slots work = {ids, source, target, sums + size, counts + 1, totals + 1, (bool *)counts + count + 1, NO_FAULT};
    if (ids->count > grain_for(sizeof(int64_t)))
        rki_announce_long_job();
    rki_parallel(1, 1, add_through_slots, &work);
    rki_host_release(&scratch);
    return report_fault(ids, &work.fault);
}
