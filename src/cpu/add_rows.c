/* Shortcuts for adding rows by id, where grouping would cost more than the adding. */
#include "cpu/kernels.h"

/* With this many matrices to share the ids, counting their repeats costs little beside the adding. */
#define SHARED_ID_MATRICES 4

/* ---- Straight into the target, which is exact while no row gets more than one run ---- */

typedef struct adding {
    const rki_slab *source, *target;
    const int64_t *rows;
} adding;

RKI_INLINE void add_scalar(char *sum, const char *term, rk_dtype dtype) {
    rki_element a, b;
    memcpy(&a, sum, (size_t)rki_itemsize(dtype));
    memcpy(&b, term, (size_t)rki_itemsize(dtype));
    switch (dtype) {
    case RK_FLOAT32: a.f32 += b.f32; break;
    case RK_FLOAT64: a.f64 += b.f64; break;
    case RK_UINT32: a.u32 += b.u32; break;
    default: a.u64 += b.u64; break;
    }
    memcpy(sum, &a, (size_t)rki_itemsize(dtype));
}

RKI_INLINE void add_row(char *sum, const char *term, int64_t bytes, rk_dtype dtype) {
    int64_t i = 0;
    for (; i + VEC_BYTES <= bytes; i += VEC_BYTES)
        vec_store(sum + i, vec_add(vec_load(sum + i), vec_load(term + i), dtype));
    if (i < bytes) {
        const vec rest = vec_add(vec_load_part(sum + i, bytes - i), vec_load_part(term + i, bytes - i), dtype);
        vec_store_part(sum + i, rest, bytes - i);
    }
}

RKI_INLINE void add_matrices_of(const adding *work, int64_t begin, int64_t end, rk_dtype dtype) {
    const rki_slab source = *work->source, target = *work->target;
    const int64_t *rows = work->rows, bytes = source.width * rki_itemsize(dtype);
    for (int64_t matrix = begin; matrix < end; matrix++) {
        const char *terms = source.data + matrix * source.outer_stride;
        char *sums = target.data + matrix * target.outer_stride;
        const int64_t next = matrix + 1 < end ? target.outer_stride : 0;
        for (int64_t i = 0; i < source.rows; i++) {
            if (rows[i] == RKI_SKIPPED)
                continue;
            char *sum = sums + rows[i] * target.row_stride;
            prefetch(sum + next);
            if (source.width == 1)
                add_scalar(sum, terms + i * source.row_stride, dtype);
            else
                add_row(sum, terms + i * source.row_stride, bytes, dtype);
        }
    }
}

static void add_matrices(void *context, int64_t begin, int64_t end) {
    const adding *work = context;
    if (work->source->dtype == RK_FLOAT32)
        add_matrices_of(work, begin, end, RK_FLOAT32);
    else if (work->source->dtype == RK_FLOAT64)
        add_matrices_of(work, begin, end, RK_FLOAT64);
    else if (rki_itemsize(work->source->dtype) == 4)
        add_matrices_of(work, begin, end, RK_UINT32);
    else
        add_matrices_of(work, begin, end, RK_UINT64);
}

/* `repeats` is zeroed scratch with a counter for each row. */
static bool has_long_list(const int64_t *rows, int64_t count, uint16_t *repeats) {
    for (int64_t i = 0; i < count; i++)
        if (rows[i] != RKI_SKIPPED && ++repeats[rows[i]] > RKI_RUN)
            return true;
    return false;
}

static rk_status add_directly(const rki_ids *ids, const rki_slab *source, const rki_slab *target, bool *done) {
    const int64_t num_counters = ids->count > RKI_RUN && rki_is_float(source->dtype) ? ids->limit : 0;
    rki_block scratch;
    RKI_TRY(rki_host_allocate((size_t)(ids->count * 8 + num_counters * 2), &scratch));
    int64_t *rows = scratch.data;
    uint16_t *repeats = memset(rows + ids->count, 0, (size_t)num_counters * 2);
    const rk_status status = ISA(resolve_ids)(ids, rows);
    *done = status == RK_OK && !(num_counters && has_long_list(rows, ids->count, repeats));
    if (*done) {
        const int64_t matrix_bytes = ids->count * (source->width * rki_itemsize(source->dtype) + 8);
        rki_parallel(source->outer, grain_for(matrix_bytes), add_matrices, &(adding){source, target, rows});
    }
    rki_host_release(&scratch);
    return status;
}

/* ---- Scalars into fewer slots than there are ids: one pass, with each slot's current run kept in scratch ---- */

typedef struct slots {
    const rki_ids *ids;
    const rki_slab *source, *target;
    double *totals;   /* the sum of the finished runs */
    char *sums;       /* the current run, in the accumulator type */
    uint8_t *lengths; /* of the current run; it wraps when the run is full */
    bool *has_total;
    fault_tracker fault;
} slots;

_Static_assert(RKI_RUN == UINT8_MAX + 1, "a run's length is counted in a byte");

RKI_INLINE void finish_run(const slots *work, int64_t slot, rk_dtype type) {
    char *sum = work->sums + slot * rki_itemsize(type);
    const double value = rki_load_double(sum, type);
    work->totals[slot] = work->has_total[slot] ? work->totals[slot] + value : value;
    work->has_total[slot] = true;
    rki_store_double(sum, type, 0);
}

RKI_INLINE void add_to_slots(const slots *work, const int64_t *rows, const char *terms, int64_t count, rk_dtype type) {
    const int64_t size = rki_itemsize(type);
    char *sums = work->sums;
    uint8_t *lengths = work->lengths;
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        const int64_t slot = rows[i]; /* the arrays have a spare element at RKI_SKIPPED */
        add_scalar(sums + slot * size, terms + i * size, type);
        if (rki_is_float(type) && __builtin_expect(++lengths[slot] == 0, 0))
            finish_run(work, slot, type);
    }
}

/* The type that add_scalar works in. */
static rk_dtype slot_type(rk_dtype dtype) {
    if (rki_is_float(dtype))
        return rki_accumulator(dtype);
    return rki_itemsize(dtype) == 8 ? RK_UINT64 : RK_UINT32;
}

static bool fill_slots(slots *work, rk_dtype type) {
    const rki_slab *source = work->source;
    const bool in_place = source->dtype == type && source->row_stride == rki_itemsize(type);
    int64_t rows[ID_BLOCK];
    _Alignas(VEC_BYTES) char converted[ID_BLOCK * 8];
    for (int64_t begin = 0; begin < source->rows; begin += ID_BLOCK) {
        const int64_t count = rki_min(ID_BLOCK, source->rows - begin);
        const char *terms = source->data + begin * source->row_stride;
        if (!ISA(resolve_block)(work->ids, begin, count, rows, &work->fault))
            return false;
        if (!in_place) {
            ISA(convert)(converted, type, rki_itemsize(type), terms, source->dtype, source->row_stride, count);
            terms = converted;
        }
        switch (type) {
        case RK_FLOAT32: add_to_slots(work, rows, terms, count, RK_FLOAT32); break;
        case RK_FLOAT64: add_to_slots(work, rows, terms, count, RK_FLOAT64); break;
        case RK_UINT32: add_to_slots(work, rows, terms, count, RK_UINT32); break;
        default: add_to_slots(work, rows, terms, count, RK_UINT64); break;
        }
    }
    return true;
}

static void add_through_slots(void *context, int64_t begin, int64_t end) {
    (void)begin, (void)end;
    slots *work = context;
    const rki_slab *target = work->target;
    const rk_dtype type = slot_type(target->dtype);
    const int64_t size = rki_itemsize(type);
    ISA(convert)(work->sums, type, size, target->data, target->dtype, target->row_stride, target->rows);
    if (!fill_slots(work, type))
        return;
    for (int64_t slot = 0; slot < target->rows; slot++) {
        if (!work->has_total[slot])
            continue;
        if (work->lengths[slot])
            finish_run(work, slot, type);
        rki_store_double(work->sums + slot * size, type, work->totals[slot]);
    }
    ISA(convert)(target->data, target->dtype, target->row_stride, work->sums, type, size, target->rows);
}

static rk_status add_scalars(const rki_ids *ids, const rki_slab *source, const rki_slab *target) {
    const int64_t count = target->rows + 1, size = rki_itemsize(slot_type(target->dtype));
    rki_block scratch;
    RKI_TRY(rki_host_allocate((size_t)(count * (8 + size + 2)), &scratch));
    char *sums = (char *)scratch.data + count * 8, *lengths = sums + count * size;
    memset(sums, 0, (size_t)size);
    memset(lengths, 0, (size_t)count * 2);
    slots work = {ids,
                  source,
                  target,
                  (double *)scratch.data + 1,
                  sums + size,
                  (uint8_t *)lengths + 1,
                  (bool *)lengths + count + 1,
                  NO_FAULT};
    rki_parallel(1, 1, add_through_slots, &work);
    rki_host_release(&scratch);
    return report_fault(ids, &work.fault);
}

rk_status ISA(try_add_rows)(const rki_ids *ids, const rki_slab *source, const rki_slab *target, bool *done) {
    const rk_dtype dtype = source->dtype;
    *done = false;
    if (source->outer == 0 || source->width == 0 || dtype == RK_BOOL)
        return RK_OK;
    if (source->outer == 1 && source->width == 1 && ids->limit <= ids->count && ids->count > RKI_RUN) {
        *done = true;
        return add_scalars(ids, source, target);
    }
    const bool is_small = ids->count <= RKI_RUN && ids->count * source->width * rki_itemsize(dtype) <= TASK_BYTES;
    const bool shares_ids = source->outer >= SHARED_ID_MATRICES && ids->limit <= source->outer * ids->count;
    if (rki_itemsize(dtype) >= 4 && (is_small || shares_ids))
        return add_directly(ids, source, target, done);
    return RK_OK;
}
