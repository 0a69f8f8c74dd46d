/* Turns ids of any dtype into checked rows. */
#include "cpu/kernels.h"

/* Copies the ids minus `offset`, in wrapping arithmetic, and returns whether any lies outside [0, limit). */
RKI_INLINE bool copy_shifted(const char *restrict data, rk_dtype dtype, int64_t count, uint64_t offset, uint64_t limit,
                             int64_t *restrict rows) {
    for (int64_t i = 0; i < count; i++)
        rows[i] = (int64_t)((uint64_t)rki_load_integer(data + i * rki_itemsize(dtype), dtype) - offset);
    /* From here on the compiler must use the copy, not read the caller's ids again. */
    __asm__ volatile("" : : "r"(rows) : "memory");
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; i++)
        signs |= (uint64_t)rows[i] | (limit - 1 - (uint64_t)rows[i]);
    return signs >> 63;
}

static bool copy_block(const rki_ids *ids, int64_t begin, int64_t count, int64_t *rows) {
    const char *data = (const char *)ids->data + begin * rki_itemsize(ids->dtype);
    const uint64_t offset = (uint64_t)ids->rule.offset, limit = (uint64_t)ids->limit;
    switch (ids->dtype) {
    case RK_INT8: return copy_shifted(data, RK_INT8, count, offset, limit, rows);
    case RK_INT16: return copy_shifted(data, RK_INT16, count, offset, limit, rows);
    case RK_INT32: return copy_shifted(data, RK_INT32, count, offset, limit, rows);
    case RK_UINT8: return copy_shifted(data, RK_UINT8, count, offset, limit, rows);
    case RK_UINT16: return copy_shifted(data, RK_UINT16, count, offset, limit, rows);
    case RK_UINT32: return copy_shifted(data, RK_UINT32, count, offset, limit, rows);
    default: return copy_shifted(data, RK_INT64, count, offset, limit, rows);
    }
}

/* Whether a wrapped difference lies in [0, limit) only when the true difference does. */
static bool wrapping_is_harmless(const rki_ids *ids) {
    return ids->dtype == RK_UINT64 ? ids->rule.offset >= 0 : ids->rule.offset <= INT64_MAX - ids->limit;
}

/* Skipping is everyday work for shards and for bags with a padding_id, so it has a loop without branches. */
static void skip_rows(const rki_ids *ids, int64_t count, int64_t *rows) {
    const uint64_t limit = (uint64_t)ids->limit;
    const uint64_t padding_row =
        ids->rule.has_padding_id ? (uint64_t)ids->rule.padding_id - (uint64_t)ids->rule.offset : limit;
    for (int64_t i = 0; i < count; i++)
        rows[i] = (uint64_t)rows[i] < limit && (uint64_t)rows[i] != padding_row ? rows[i] : RKI_SKIPPED;
}

bool ISA(resolve_block)(const rki_ids *ids, int64_t begin, int64_t count, int64_t *rows, fault_tracker *fault) {
    const bool any_outside = copy_block(ids, begin, count, rows);
    if (wrapping_is_harmless(ids) && (!any_outside || ids->rule.bounds == RK_BOUNDS_SKIP)) {
        if (any_outside || ids->rule.has_padding_id)
            skip_rows(ids, count, rows);
        return true;
    }
    for (int64_t i = 0; i < count; i++) {
        rows[i] = rki_row_of(ids, ids->limit, (int64_t)((uint64_t)rows[i] + (uint64_t)ids->rule.offset));
        if (rows[i] == RKI_BAD_ROW) {
            note_fault(fault, begin + i);
            return false;
        }
    }
    return true;
}

typedef struct resolving {
    const rki_ids *ids;
    int64_t *rows; /* NULL to check only */
    fault_tracker fault;
} resolving;

static void resolve_range(void *context, int64_t begin, int64_t end) {
    resolving *work = context;
    int64_t unwanted[ID_BLOCK];
    for (; begin < end; begin += ID_BLOCK) {
        int64_t *rows = work->rows ? work->rows + begin : unwanted;
        if (!ISA(resolve_block)(work->ids, begin, rki_min(ID_BLOCK, end - begin), rows, &work->fault))
            return;
    }
}

rk_status ISA(resolve_ids)(const rki_ids *ids, int64_t *rows) {
    resolving work = {.ids = ids, .rows = rows, .fault = NO_FAULT};
    rki_parallel(ids->count, grain_for(sizeof(int64_t)), resolve_range, &work);
    return report_fault(ids, &work.fault);
}

rk_status ISA(check_ids)(const rki_ids *ids) {
    return ids->rule.bounds == RK_BOUNDS_SKIP ? RK_OK : ISA(resolve_ids)(ids, NULL);
}
