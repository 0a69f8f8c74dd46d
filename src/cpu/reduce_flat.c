/* Sums, maxima and minima along contiguous elements. */
#include "cpu/map.h"

#define BLOCK ((int64_t)RKI_LANES * RKI_RUN)

typedef struct flattening {
    const rki_reduce_flat_job *job;
    const rki_chain_job *chain; /* gives the elements in place of the job's data, unless it is NULL */
    int64_t blocks_per_row;
    char *block_sums; /* the job's output, if a row is one block */
} flattening;

/* Missing elements count as +0, which changes no sum that began at +0. */
RKI_INLINE void sum_block(const char *data, int64_t count, char *out, rk_dtype type) {
    const int64_t size = rki_itemsize(type), bytes = count * size, num_vecs = RKI_LANES * size / VEC_BYTES;
    lane_sums sums;
    for (int64_t i = 0; i < num_vecs; i++)
        sums.vecs[i] = VEC_ZERO;
    int64_t at = 0;
    for (; at + RKI_LANES * size <= bytes; at += RKI_LANES * size)
        for (int64_t i = 0; i < num_vecs; i++)
            sums.vecs[i] = vec_add(sums.vecs[i], vec_load(data + at + i * VEC_BYTES), type);
    for (int64_t i = 0; i < num_vecs && at < bytes; i++, at += VEC_BYTES)
        sums.vecs[i] = vec_add(sums.vecs[i], vec_load_part(data + at, rki_min(VEC_BYTES, bytes - at)), type);
    join_lanes(&sums, type);
    memcpy(out, &sums, (size_t)size);
}

RKI_INLINE void sum_blocks_of(const flattening *work, int64_t begin, int64_t end, rk_dtype type) {
    const int64_t size = rki_itemsize(type), length = work->job->length;
    int64_t row = begin / work->blocks_per_row, first = begin % work->blocks_per_row * BLOCK;
    _Alignas(VEC_BYTES) char piece[BLOCK * 8];
    const char *data = work->chain ? piece : (const char *)work->job->data + (row * length + first) * size;
    for (int64_t block = begin, evaluated = begin; block < end; block++) {
        const int64_t count = rki_min(BLOCK, length - first);
        if (work->chain && block == evaluated) {
            evaluated = rki_min(block + rki_max(BLOCK / length, 1), end);
            ISA(evaluate_chain)(work->chain, row * length + first, (evaluated - block) * count, piece);
            data = piece;
        }
        sum_block(data, count, work->block_sums + block * size, type);
        data += count * size;
        first += BLOCK;
        if (first >= length) {
            first = 0;
            row++;
        }
    }
}

static void sum_blocks(void *context, int64_t begin, int64_t end) {
    const flattening *work = context;
    switch (work->job->dtype) {
    case RK_FLOAT32: sum_blocks_of(work, begin, end, RK_FLOAT32); break;
    case RK_FLOAT64: sum_blocks_of(work, begin, end, RK_FLOAT64); break;
    default: sum_blocks_of(work, begin, end, RK_UINT64); break;
    }
}

static void join_blocks(void *context, int64_t begin, int64_t end) {
    const flattening *work = context;
    const rk_dtype type = work->job->dtype;
    const int64_t size = rki_itemsize(type);
    for (int64_t row = begin; row < end; row++) {
        double total = 0;
        uint64_t wrapped = 0;
        for (int64_t block = row * work->blocks_per_row; block < (row + 1) * work->blocks_per_row; block++) {
            if (rki_is_float(type))
                total += rki_load_double(work->block_sums + block * size, type);
            else
                wrapped += (uint64_t)rki_load_integer(work->block_sums + block * size, RK_UINT64);
        }
        if (rki_is_float(type))
            rki_store_double((char *)work->job->out + row * size, type, total);
        else
            rki_store_wrapped((char *)work->job->out + row * size, RK_UINT64, wrapped);
    }
}

static rk_status sum_rows(const rki_reduce_flat_job *job, const rki_chain_job *chain) {
    const int64_t size = rki_itemsize(job->dtype);
    flattening work = {.job = job,
                       .chain = chain,
                       .blocks_per_row = rki_max(1, rki_ceil_div(job->length, BLOCK)),
                       .block_sums = job->out};
    rki_block scratch = {0};
    if (work.blocks_per_row > 1) {
        RKI_TRY(rki_host_allocate((size_t)(job->count * work.blocks_per_row * size), &scratch));
        work.block_sums = scratch.data;
    }
    const int64_t block_bytes = rki_min(job->length, BLOCK) * size * (chain ? 1 + chain->num_links : 1);
    rki_parallel(job->count * work.blocks_per_row, grain_for(block_bytes + 32), sum_blocks, &work);
    if (work.blocks_per_row > 1)
        rki_parallel(job->count, grain_for(work.blocks_per_row * 32), join_blocks, &work);
    rki_host_release(&scratch);
    return RK_OK;
}

rk_status ISA(sum_chain)(const rki_chain_job *job, int64_t size) {
    const int64_t length = job->sum_length;
    const rki_reduce_flat_job sums = {
        .op = RKI_FLAT_SUM, .dtype = job->compute, .count = size / length, .length = length, .out = job->out};
    return sum_rows(&sums, job);
}

/* Whether `b` would replace `a` as the maximum so far, or as the minimum. */
RKI_INLINE bool beats(const char *b, const char *a, rki_reduction reduction, rk_dtype type) {
    const char *high = reduction == RKI_REDUCE_MIN ? a : b, *low = reduction == RKI_REDUCE_MIN ? b : a;
    if (rki_is_float(type))
        return !isnan(rki_load_double(a, type)) && !(rki_load_double(high, type) <= rki_load_double(low, type));
    if (type == RK_UINT64)
        return (uint64_t)rki_load_integer(high, type) > (uint64_t)rki_load_integer(low, type);
    return rki_load_integer(high, type) > rki_load_integer(low, type);
}

/* Looks at single elements only in the vectors that hold something better than the best so far. */
RKI_INLINE int64_t first_extreme(const char *data, int64_t length, rki_reduction reduction, rk_dtype type) {
    const vec reversal = reversal_for(reduction, type);
    const int64_t size = rki_itemsize(type), step = vec_lanes(type);
    int64_t best = 0;
    for (int64_t at = 0; at < length; at += step) {
        if (at + step <= length) {
            const vec values = vec_load(data + at * size) ^ reversal,
                      bar = vec_splat(data + best * size, size) ^ reversal;
            if (!vec_any(vec_less(bar, values, type) | vec_is_nan(values, type)))
                continue;
        }
        for (int64_t i = at; i < rki_min(at + step, length); i++)
            best = beats(data + i * size, data + best * size, reduction, type) ? i : best;
    }
    return best;
}

static void find_extremes(void *context, int64_t begin, int64_t end) {
    const rki_reduce_flat_job *job = context;
    const int64_t size = rki_itemsize(job->dtype);
    const rki_reduction reduction = job->op == RKI_FLAT_MIN ? RKI_REDUCE_MIN : RKI_REDUCE_MAX;
    for (int64_t row = begin; row < end; row++) {
        const char *data = (const char *)job->data + row * job->length * size;
        int64_t best;
        switch (job->dtype) {
        case RK_FLOAT32: best = first_extreme(data, job->length, reduction, RK_FLOAT32); break;
        case RK_FLOAT64: best = first_extreme(data, job->length, reduction, RK_FLOAT64); break;
        case RK_INT64: best = first_extreme(data, job->length, reduction, RK_INT64); break;
        default: best = first_extreme(data, job->length, reduction, RK_UINT64); break;
        }
        if (job->op == RKI_FLAT_ARGMAX)
            ((int64_t *)job->out)[row] = best;
        else if (job->length > 0)
            memcpy((char *)job->out + row * size, data + best * size, (size_t)size);
        else
            memset((char *)job->out + row * size, 0, (size_t)size);
    }
}

rk_status ISA(reduce_flat)(const rki_reduce_flat_job *job) {
    if (job->op == RKI_FLAT_SUM)
        return sum_rows(job, NULL);
    rki_parallel(job->count, grain_for(job->length * 8 + 32), find_extremes, (void *)job);
    return RK_OK;
}
