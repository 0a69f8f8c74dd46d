/* Shortcuts for adding rows by id, where grouping would cost more than the adding. */
#include "cpu/kernels.h"

/* add_dense_scalars adds this many terms between two rounds of prefetches. */
#define SWEEP_TERMS 16

typedef struct adding {
    const rki_slab *source, *target;
    const int64_t *rows;
    int64_t num_owners; /* 0 if threads split the matrices instead */
    int64_t sweep; /* the bytes that add_dense_scalars prefetches for each SWEEP_TERMS terms, or 0 if it cannot serve */
} adding;

RKI_INLINE void add_row(char *sum, const char *term, int64_t bytes, rk_dtype dtype) {
    if (bytes == rki_itemsize(dtype)) {
        add_scalar(sum, term, dtype);
        return;
    }
    int64_t i = 0;
    for (; i + VEC_BYTES <= bytes; i += VEC_BYTES)
        vec_store(sum + i, vec_add(vec_load(sum + i), vec_load(term + i), dtype));
    if (i < bytes) {
        const vec rest = vec_add(vec_load_part(sum + i, bytes - i), vec_load_part(term + i, bytes - i), dtype);
        vec_store_part(sum + i, rest, bytes - i);
    }
}

/* ---- Several matrices, or few ids: each thread adds all the terms of its matrices ---- */

/* Adds contiguous scalars, none of them skipped, that touch most of a matrix's lines. Meanwhile it prefetches the next
 * matrix and its terms from end to end. */
RKI_INLINE void add_dense_scalars(const adding *work, char *sums, const char *terms, bool has_next, rk_dtype dtype) {
    const int64_t *rows = work->rows, count = work->source->rows, size = rki_itemsize(dtype), sweep = work->sweep;
    const char *next = sums + has_next * work->target->outer_stride;
    const char *next_terms = terms + has_next * work->source->outer_stride;
    int64_t i = 0;
    for (; i + SWEEP_TERMS <= count; i += SWEEP_TERMS, next += sweep) {
        for (int64_t offset = 0; offset < sweep; offset += LINE_BYTES)
            prefetch(next + offset);
        for (int64_t offset = 0; offset < SWEEP_TERMS * size; offset += LINE_BYTES)
            prefetch(next_terms + i * size + offset);
#pragma GCC unroll 16
        for (int64_t j = 0; j < SWEEP_TERMS; j++)
            add_scalar(sums + rows[i + j] * size, terms + (i + j) * size, dtype);
    }
    for (; i < count; i++)
        add_scalar(sums + rows[i] * size, terms + i * size, dtype);
}

RKI_INLINE void add_matrices_of(const adding *work, int64_t begin, int64_t end, rk_dtype dtype) {
    const rki_slab source = *work->source, target = *work->target;
    const int64_t *rows = work->rows, bytes = source.width * rki_itemsize(dtype);
    for (int64_t matrix = begin; matrix < end; matrix++) {
        const char *terms = source.data + matrix * source.outer_stride;
        char *sums = target.data + matrix * target.outer_stride;
        const bool has_next = matrix + 1 < target.outer;
        if (work->sweep) {
            add_dense_scalars(work, sums, terms, has_next, dtype);
            continue;
        }
        const int64_t next = has_next * target.outer_stride;
        for (int64_t i = 0; i < source.rows; i++) {
            if (rows[i] == RKI_SKIPPED)
                continue;
            char *sum = sums + rows[i] * target.row_stride;
            prefetch(sum + next);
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

/* ---- One matrix: each thread reads all the ids, and adds the terms of the rows that are its own ---- */

/* A thread owns whole pages of rows, so that threads share cache lines only at the pages' edges. */
static int64_t owner_of(uint64_t offset, uint64_t num_owners) {
    return (int64_t)((uint64_t)((uint32_t)(offset >> 12) * 0x9e3779b1u) * num_owners >> 32);
}

RKI_INLINE void add_owned_of(const adding *work, int64_t owner, rk_dtype dtype, int64_t bytes) {
    const rki_slab source = *work->source, target = *work->target;
    const int64_t *rows = work->rows;
    const int64_t near_bytes = rki_min(bytes, PREFETCHED_ROW_BYTES), ahead = rki_tuning.owner_ahead;
    int64_t queue[ID_BLOCK + RKI_MAX_AHEAD + 1], queued = 0;
    for (int64_t begin = 0; begin < source.rows; begin += ID_BLOCK) {
        const int64_t end = rki_min(begin + ID_BLOCK, source.rows);
        for (int64_t i = begin; i < end; i++) {
            queue[queued] = i;
            queued += (rows[i] != RKI_SKIPPED) &
                      (owner_of((uint64_t)(rows[i] * target.row_stride), (uint64_t)work->num_owners) == owner);
        }
        const int64_t ready = end == source.rows ? queued : rki_max(queued - ahead, 0);
        for (int64_t i = 0; i < ready; i++) {
            const int64_t later = queue[rki_min(i + ahead, queued - 1)];
            prefetch_bytes(target.data + rows[later] * target.row_stride, near_bytes);
            prefetch_bytes(source.data + later * source.row_stride, near_bytes);
            add_row(target.data + rows[queue[i]] * target.row_stride, source.data + queue[i] * source.row_stride, bytes,
                    dtype);
        }
        queued -= ready;
        memmove(queue, queue + ready, (size_t)queued * sizeof *queue);
    }
}

static void add_owned(void *context, int64_t begin, int64_t end) {
    const adding *work = context;
    const rk_dtype dtype = work->source->dtype;
    const int64_t bytes = work->source->width * rki_itemsize(dtype);
    for (int64_t owner = begin; owner < end; owner++) {
        /* With no loop over a row, more rows fit in the processor's window, and their cache misses overlap. */
        switch (dtype == RK_FLOAT32 ? bytes : 0) {
        case 0:
            add_owned_of(work, owner,
                         rki_is_float(dtype)        ? RK_FLOAT64
                         : rki_itemsize(dtype) == 4 ? RK_UINT32
                                                    : RK_UINT64,
                         bytes);
            break;
        case 4: add_owned_of(work, owner, RK_FLOAT32, 4); break;
        case 64: add_owned_of(work, owner, RK_FLOAT32, 64); break;
        case 128: add_owned_of(work, owner, RK_FLOAT32, 128); break;
        case 256: add_owned_of(work, owner, RK_FLOAT32, 256); break;
        case 512: add_owned_of(work, owner, RK_FLOAT32, 512); break;
        default: add_owned_of(work, owner, RK_FLOAT32, bytes); break;
        }
    }
}

/* ---- Choosing ---- */

/* Counts the ids in 2^bits zeroed buckets. Rows that share a bucket can only cause a false yes. */
static bool may_have_long_segment(const int64_t *rows, int64_t count, uint16_t *repeats, int bits) {
    for (int64_t i = 0; i < count; i++)
        if (rows[i] != RKI_SKIPPED && ++repeats[(uint64_t)rows[i] * 0x9e3779b97f4a7c15u >> (64 - bits)] > RKI_RUN)
            return true;
    return false;
}

static int64_t plan_sweep(const adding *work) {
    const rki_slab *source = work->source, *target = work->target;
    const int64_t size = rki_itemsize(source->dtype), span = target->rows * size;
    if (work->num_owners || source->width != 1 || source->row_stride != size || target->row_stride != size ||
        !stays_cached(2 * span) || span > source->rows * LINE_BYTES)
        return 0;
    int64_t signs = 0;
    for (int64_t i = 0; i < source->rows; i++)
        signs |= work->rows[i];
    return signs < 0 || span == 0 ? 0 : rki_ceil_div(span * SWEEP_TERMS, source->rows);
}

/* Adds straight into the target, which gives the right bits if no row gets more than one run of terms. */
static rk_status add_directly(const rki_ids *ids, adding work, bool *done) {
    const rki_slab *source = work.source;
    const bool must_count = ids->count > RKI_RUN && rki_is_float(source->dtype);
    const int bits = must_count ? bit_length((uint64_t)(ids->count / rki_tuning.ids_per_bucket)) : 0;
    rki_block scratch;
    RKI_TRY(rki_host_allocate((size_t)ids->count * 8 + ((size_t)2 << bits), &scratch));
    int64_t *rows = scratch.data;
    uint16_t *repeats = memset(rows + ids->count, 0, (size_t)2 << bits);
    const rk_status status = ISA(resolve_ids)(ids, rows);
    const int64_t matrix_bytes = ids->count * (source->width * rki_itemsize(source->dtype) + 8);
    work.rows = rows;
    *done = status == RK_OK && !(must_count && may_have_long_segment(rows, ids->count, repeats, bits));
    work.sweep = *done ? plan_sweep(&work) : 0;
    if (*done && work.num_owners)
        rki_parallel(work.num_owners, 1, add_owned, &work);
    else if (*done)
        rki_parallel(source->outer, grain_for(matrix_bytes), add_matrices, &work);
    rki_host_release(&scratch);
    return status;
}

rk_status ISA(try_add_rows)(const rki_ids *ids, const rki_slab *source, const rki_slab *target, bool *done) {
    const rk_dtype dtype = source->dtype;
    const int64_t row_bytes = source->width * rki_itemsize(dtype), threads = rki_running_threads();
    *done = false;
    if (source->outer == 0 || source->rows == 0 || source->width == 0 || target->rows == 0 || dtype == RK_BOOL)
        return RK_OK;
    if (source->outer == 1 && source->width == 1 && ids->limit <= ids->count && ids->count > RKI_RUN) {
        *done = true;
        return ISA(add_scalars)(ids, source, target);
    }
    if (rki_itemsize(dtype) < 4)
        return RK_OK;
    if (source->outer >= rki_tuning.shared_id_matrices ||
        (ids->count <= RKI_RUN && ids->count * row_bytes <= rki_tuning.task_bytes))
        return add_directly(ids, (adding){.source = source, .target = target}, done);
    /* Grouping wins if there are more terms than rows, because it sums each row's terms in registers. It also wins on
     * wide rows or very many, because it goes through the target in order. */
    const bool is_light = row_bytes <= LINE_BYTES ||
                          (row_bytes <= rki_tuning.widest_owned_row && ids->count <= rki_tuning.most_owned_ids) ||
                          ids->count <= rki_tuning.most_owned_wide_ids;
    if (source->outer == 1 && ids->count <= ids->limit && is_light && threads <= rki_tuning.most_owners) {
        const bool is_long = ids->count * (row_bytes + LINE_BYTES) >= 2 * rki_tuning.task_bytes;
        if (is_long)
            rki_announce_long_job();
        return add_directly(ids, (adding){.source = source, .target = target, .num_owners = is_long ? threads : 1},
                            done);
    }
    return RK_OK;
}
