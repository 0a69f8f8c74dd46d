/* The CPU kernels. Every file in this folder but select.c is compiled once for each instruction set, and ISA() keeps
 * the copies' names apart. core/backend.h says what each kernel does. */
#pragma once

#include "core/backend.h"
#include "core/memory.h"
#include "core/pool.h"
#include "core/tuning.h"
#include "cpu/vec.h"

#include <stdatomic.h>

#if defined(RKI_AVX512)
#define ISA(name) rki_avx512_##name
#define ISA_NAME "avx512"
#elif defined(RKI_AVX2)
#define ISA(name) rki_avx2_##name
#define ISA_NAME "avx2"
#elif defined(RKI_NEON)
#define ISA(name) rki_neon_##name
#define ISA_NAME "neon"
#else
#define ISA(name) rki_portable_##name
#define ISA_NAME "portable"
#endif

/* Copies and adds prefetch this much of a row, in an unrolled loop. The processor's own prefetcher does the rest. */
#define PREFETCHED_ROW_BYTES 512
/* A tile is the columns that a reduction holds in registers: this many vectors, half the registers of AVX2. */
#define TILE_VECS 8
/* Ids are checked this many at a time, in a buffer that stays in the first-level cache. */
#define ID_BLOCK 1024

/* The fewest items that are worth a task of their own, if each moves `bytes` of memory. */
static inline int64_t grain_for(int64_t bytes) {
    return rki_max(1, rki_tuning.task_bytes / rki_max(bytes, 1));
}

/* Whether this much data is likely to be in a core's own cache, where prefetching does not pay. */
static inline bool stays_cached(int64_t bytes) {
    return bytes <= rki_tuning.own_cache_bytes / 2;
}

/* Whether a slab is likely to be in the shared cache, whose lines come soon enough that few need be in flight. */
static inline bool fits_shared_cache(const rki_slab *slab) {
    return slab->outer * slab->rows * slab->width * rki_itemsize(slab->dtype) <= rki_tuning.shared_cache_bytes;
}

/* Whether an op that touches this many bytes would push its output out of the cache before anything reads it. Such an
 * output is streamed, which means written around the cache. */
static inline bool overflows_cache(int64_t bytes) {
    return bytes > rki_tuning.shared_cache_bytes / 4 * 3;
}

/* How many rows ahead to prefetch rows that are picked from a slab, or 0 if that does not pay. */
static inline int64_t rows_ahead(const rki_slab *slab) {
    const int64_t row_bytes = slab->width * rki_itemsize(slab->dtype);
    /* Some columns of a matrix are as far from the cache as the whole matrix is. */
    const int64_t span = rki_max(slab->outer * row_bytes, slab->row_stride) * slab->rows;
    if (row_bytes > rki_tuning.widest_prefetched_row || stays_cached(span))
        return 0;
    const int64_t ahead = rki_tuning.most_lines_ahead / rki_ceil_div(row_bytes, LINE_BYTES);
    return rki_max(rki_tuning.fewest_rows_ahead, rki_min(ahead, rki_tuning.most_rows_ahead));
}

/* Whether to stream an output, for an op that reads at least as much as it writes. */
static inline bool is_worth_streaming(const rki_slab *slab) {
    const int64_t row_bytes = slab->width * rki_itemsize(slab->dtype);
    const int64_t offsets = (int64_t)(intptr_t)slab->data | slab->outer_stride | slab->row_stride | row_bytes;
    return offsets % LINE_BYTES == 0 && overflows_cache(2 * slab->outer * slab->rows * row_bytes);
}

static inline int bit_length(uint64_t value) {
    return value ? 64 - __builtin_clzll(value) : 0;
}

/* Returns bits whose flipping reverses the order of numbers, so that the code for a maximum finds a minimum too. */
RKI_INLINE vec reversal_for(rki_reduction reduction, rk_dtype type) {
    return reduction != RKI_REDUCE_MIN ? VEC_ZERO : rki_is_float(type) ? vec_constant(-0.0, type) : ~VEC_ZERO;
}

/* Reads vector number `index` of a tile that has `count` columns and begins at `start`. */
RKI_INLINE vec read_of_tile(const char *start, int64_t index, int64_t count, rk_dtype dtype) {
    const int64_t lanes = vec_lanes(dtype), left = count - index * lanes;
    const char *address = start + index * lanes * rki_itemsize(dtype);
    return left >= lanes ? vec_read(address, dtype) : vec_read_part(address, dtype, left);
}

/* The RKI_LANES partial sums of a sum along contiguous elements. */
typedef union lane_sums {
    vec vecs[RKI_LANES * 8 / VEC_BYTES];
    float f32[RKI_LANES];
    double f64[RKI_LANES];
    uint64_t u64[RKI_LANES];
} lane_sums;

/* Adds the lanes up, and leaves the total in the first. */
RKI_INLINE void join_lanes(lane_sums *sums, rk_dtype type) {
    if (type == RK_FLOAT32) {
        typedef float quarter __attribute__((vector_size(RKI_LANES)));
        quarter parts[4];
        memcpy(parts, sums, sizeof parts);
        const quarter four = (parts[0] + parts[2]) + (parts[1] + parts[3]);
        sums->f32[0] = (four[0] + four[2]) + (four[1] + four[3]);
        return;
    }
#pragma GCC unroll 4
    for (int half = RKI_LANES / 2; half > 0; half /= 2) {
        for (int lane = 0; lane < half; lane++) {
            if (type == RK_FLOAT64)
                sums->f64[lane] += sums->f64[lane + half];
            else
                sums->u64[lane] += sums->u64[lane + half];
        }
    }
}

/* The lowest position of a bad id that any of a job's threads has met. */
typedef _Atomic int64_t fault_tracker;
#define NO_FAULT INT64_MAX

static inline void note_fault(fault_tracker *fault, int64_t position) {
    int64_t first = *fault;
    while (position < first && !atomic_compare_exchange_weak(fault, &first, position))
        continue;
}

/* Turns what the threads found into the kernel's result. */
static inline rk_status report_fault(const rki_ids *ids, const fault_tracker *fault) {
    *ids->fault = *fault;
    return *ids->fault == NO_FAULT ? RK_OK : RK_ERROR_INDEX;
}

/* Whether an id in [0, limit) is its own row, and of a dtype that read_id_once takes. */
static inline bool are_plain(const rki_ids *ids) {
    return ids->rule.offset == 0 && !ids->rule.has_padding_id && (ids->dtype == RK_INT64 || ids->dtype == RK_INT32);
}

/* The volatile read keeps the compiler from reading the id again after its check, when it may have been changed. */
RKI_INLINE int64_t read_id_once(const char *ids, int64_t position, rk_dtype dtype) {
    return dtype == RK_INT64 ? ((const volatile int64_t *)ids)[position] : ((const volatile int32_t *)ids)[position];
}

/* Sets rows[0:count] from ids[begin:begin + count]. On a bad id, lowers *fault to its position and returns false. */
bool ISA(resolve_block)(const rki_ids *ids, int64_t begin, int64_t count, int64_t *rows, fault_tracker *fault);

/* Converts `count` elements, of any alignment, that lie the given numbers of bytes apart. */
void ISA(convert)(char *out, rk_dtype out_dtype, int64_t out_step, const char *in, rk_dtype in_dtype, int64_t in_step,
                  int64_t count);

/* Copies bytes with streaming stores. The caller must call vec_stream_fence afterwards. */
void ISA(stream_bytes)(char *out, const char *in, int64_t bytes);

/* Contiguous gradients for columns [column, column + width) of some rows. A row-wise rule needs all the columns. */
typedef struct gradient_rows {
    const char *data;
    int64_t count, column, width;
    const int64_t *rows; /* NULL if they follow on from row `first` */
    int64_t first;
    int64_t known; /* how many of `rows` may be looked at */
} gradient_rows;

void ISA(update_block)(const rki_update *update, const rki_slab *param, const gradient_rows *grads);

/* try_add_rows for one matrix of width 1, with scratch in proportion to the target. */
rk_status ISA(add_scalars)(const rki_ids *ids, const rki_slab *source, const rki_slab *target);

#define DECLARE_KERNEL(name) rk_status ISA(name)(const rki_##name##_job *job);
RKI_JOB_KERNELS(DECLARE_KERNEL)

rk_status ISA(group)(const rki_ids *ids, const rki_groups *groups);
size_t ISA(reduce_rows_workspace)(const rki_reduce_rows_job *job);
rk_status ISA(try_add_rows)(const rki_ids *ids, const rki_slab *source, const rki_slab *target, bool *done);
bool ISA(try_copy_features)(const rki_copy_features_job *job);
rk_status ISA(check_ids)(const rki_ids *ids);
rk_status ISA(resolve_ids)(const rki_ids *ids, int64_t *rows);
int64_t ISA(find_bad_offset)(const rki_segments *segments);
rk_status ISA(label_terms)(const rki_segments *segments, int64_t *labels);
