/* Finds distinct values: in a bitmap if they are integers that lie close together, and else by grouping their keys. */
#include "cpu/kernels.h"

/* The most threads that take part. Each marks a bitmap of its own. */
#define MAX_PARTS 8
/* A word's values are listed this many at a time, so that the loop's length is easy to predict. */
#define VALUES_AT_ONCE 10
#define WORD_BITS 32

/* A word of a bitmap beside the number of bits that are set before it, so that a key's rank costs one cache miss. */
typedef struct ranked_word {
    uint32_t bits, rank;
} ranked_word;

typedef struct finding {
    const rki_unique_job *job;
    uint64_t *keys; /* kept in the memory of the job's `inverse` */
    int64_t num_parts, num_words;
    uint64_t lowest, highest;
    uint64_t part_lowest[MAX_PARTS], part_highest[MAX_PARTS];
    uint32_t *bitmaps;   /* [part, word] */
    ranked_word *ranked; /* their union */
    int64_t part_ranks[MAX_PARTS + 1];
} finding;

static int64_t part_start(const finding *work, int64_t part) {
    return work->job->count / work->num_parts * part +
           (part == work->num_parts ? work->job->count % work->num_parts : 0);
}

RKI_INLINE void make_keys_of(finding *work, int64_t part, rk_dtype dtype) {
    const char *data = work->job->data;
    const int64_t begin = part_start(work, part), end = part_start(work, part + 1);
    uint64_t *restrict keys = work->keys, lowest = UINT64_MAX, highest = 0;
    for (int64_t first = begin; first < end; first += ID_BLOCK) {
        const int64_t stop = rki_min(first + ID_BLOCK, end);
        for (int64_t i = first; i < stop; i++)
            keys[i] = rki_sort_key(rki_load(data + i * rki_itemsize(dtype), dtype).u64, dtype);
        /* From here on the compiler must use the copy, not read the caller's elements again. */
        __asm__ volatile("" : : "r"(keys) : "memory");
        for (int64_t i = first; i < stop; i++) {
            lowest = keys[i] < lowest ? keys[i] : lowest;
            highest = keys[i] > highest ? keys[i] : highest;
        }
    }
    work->part_lowest[part] = lowest;
    work->part_highest[part] = highest;
}

static void make_keys(void *context, int64_t begin, int64_t end) {
    finding *work = context;
    for (int64_t part = begin; part < end; part++) {
        switch (work->job->dtype) {
        case RK_INT32: make_keys_of(work, part, RK_INT32); break;
        case RK_INT64: make_keys_of(work, part, RK_INT64); break;
        case RK_FLOAT32: make_keys_of(work, part, RK_FLOAT32); break;
        default: make_keys_of(work, part, work->job->dtype); break;
        }
    }
}

/* ---- In a bitmap ---- */

static void mark_parts(void *context, int64_t begin, int64_t end) {
    const finding *work = context;
    const uint64_t *keys = work->keys, lowest = work->lowest;
    for (int64_t part = begin; part < end; part++) {
        uint32_t *restrict bitmap =
            memset(work->bitmaps + part * work->num_words, 0, (size_t)work->num_words * sizeof *bitmap);
        for (int64_t i = part_start(work, part), stop = part_start(work, part + 1); i < stop; i++)
            bitmap[(keys[i] - lowest) / WORD_BITS] |= UINT32_C(1) << (keys[i] - lowest) % WORD_BITS;
    }
}

static int64_t first_word(const finding *work, int64_t part) {
    return work->num_words * part / work->num_parts;
}

/* Leaves the union in the first bitmap, and counts each part of it. */
static void merge_parts(void *context, int64_t begin, int64_t end) {
    finding *work = context;
    uint32_t *merged = work->bitmaps;
    for (int64_t part = begin; part < end; part++) {
        const int64_t first = first_word(work, part), stop = first_word(work, part + 1);
        for (int64_t other = 1; other < work->num_parts; other++) {
            const uint32_t *restrict bitmap = work->bitmaps + other * work->num_words;
            for (int64_t word = first; word < stop; word++)
                merged[word] |= bitmap[word];
        }
        int64_t count = 0;
        for (int64_t word = first; word < stop; word++)
            count += __builtin_popcount(merged[word]);
        work->part_ranks[part + 1] = count;
    }
}

RKI_INLINE void write_values_of(const finding *work, int64_t part, rk_dtype unsigned_dtype) {
    /* An integer's key differs from its bits by the key of zero. */
    const uint64_t lowest = work->lowest - rki_sort_key(0, work->job->dtype);
    const uint32_t *bitmap = work->bitmaps;
    const int64_t size = rki_itemsize(unsigned_dtype), end = work->part_ranks[part + 1];
    ranked_word *ranked = work->ranked;
    char *values = work->job->values;
    int64_t rank = work->part_ranks[part];
    for (int64_t word = first_word(work, part), stop = first_word(work, part + 1); word < stop; word++) {
        const uint64_t first = lowest + (uint64_t)word * WORD_BITS;
        uint64_t bits = bitmap[word];
        int64_t place = rank;
        ranked[word] = (ranked_word){.bits = (uint32_t)bits, .rank = (uint32_t)rank};
        rank += __builtin_popcountll(bits);
        /* This may write past the word's last value, and later words overwrite that. */
        for (; place < rank && place + VALUES_AT_ONCE <= end; place += VALUES_AT_ONCE)
#pragma GCC unroll 10
            for (int64_t i = 0; i < VALUES_AT_ONCE; i++, bits &= bits - 1)
                rki_store_wrapped(values + (place + i) * size, unsigned_dtype,
                                  first + (uint64_t)__builtin_ctzll(bits | UINT64_C(1) << 63));
        for (; place < rank; place++, bits &= bits - 1)
            rki_store_wrapped(values + place * size, unsigned_dtype, first + (uint64_t)__builtin_ctzll(bits));
    }
}

static void write_values(void *context, int64_t begin, int64_t end) {
    const finding *work = context;
    for (int64_t part = begin; part < end; part++) {
        switch (rki_itemsize(work->job->dtype)) {
        case 1: write_values_of(work, part, RK_UINT8); break;
        case 2: write_values_of(work, part, RK_UINT16); break;
        case 4: write_values_of(work, part, RK_UINT32); break;
        default: write_values_of(work, part, RK_UINT64); break;
        }
    }
}

static void rank_keys(void *context, int64_t begin, int64_t end) {
    const finding *work = context;
    const ranked_word *ranked = work->ranked;
    const uint64_t lowest = work->lowest;
    uint64_t *restrict keys = work->keys;
    for (int64_t i = begin; i < end; i++) {
        const uint64_t bit = keys[i] - lowest;
        const ranked_word word = ranked[bit / WORD_BITS];
        keys[i] = word.rank + (uint64_t)__builtin_popcount(word.bits & ~(UINT32_MAX << bit % WORD_BITS));
    }
}

static rk_status find_in_bitmap(finding *work) {
    work->num_words = (int64_t)((work->highest - work->lowest) / WORD_BITS + 1);
    rki_block scratch;
    RKI_TRY(rki_host_allocate(
        (size_t)work->num_words * (sizeof(ranked_word) + (size_t)work->num_parts * sizeof(uint32_t)), &scratch));
    work->ranked = scratch.data;
    work->bitmaps = (uint32_t *)(work->ranked + work->num_words);
    rki_parallel(work->num_parts, 1, mark_parts, work);
    rki_parallel(work->num_parts, 1, merge_parts, work);
    for (int64_t part = 0; part < work->num_parts; part++)
        work->part_ranks[part + 1] += work->part_ranks[part];
    *work->job->num_values = work->part_ranks[work->num_parts];
    rki_parallel(work->num_parts, 1, write_values, work);
    rki_parallel(work->job->count, grain_for(16), rank_keys, work);
    rki_host_release(&scratch);
    return RK_OK;
}

/* ---- By grouping ---- */

/* Orders the positions by key. `group` takes as many of a key's bits at a time as fit beside a position. */
static rk_status sort_positions(const finding *work, int64_t *order, int64_t *digits, const rki_groups *groups) {
    const int64_t count = work->job->count;
    const int bits = bit_length(work->highest - work->lowest), step = 62 - bit_length((uint64_t)count);
    int64_t fault;
    const rki_ids ids = {
        .data = digits, .dtype = RK_INT64, .count = count, .limit = INT64_C(1) << step, .fault = &fault};
    for (int64_t i = 0; i < count; i++)
        order[i] = i;
    for (int shift = 0; shift < bits; shift += step) {
        for (int64_t i = 0; i < count; i++)
            digits[i] = (int64_t)((work->keys[order[i]] - work->lowest) >> shift & (uint64_t)(ids.limit - 1));
        RKI_TRY(ISA(group)(&ids, groups));
        for (int64_t i = 0; i < count; i++)
            digits[i] = order[groups->positions[i]];
        memcpy(order, digits, (size_t)count * sizeof *order);
    }
    return RK_OK;
}

static void write_in_order(const finding *work, const int64_t *order) {
    const rki_unique_job *job = work->job;
    const int64_t size = rki_itemsize(job->dtype);
    int64_t count = 0;
    uint64_t previous = 0;
    for (int64_t i = 0; i < job->count; i++) {
        const uint64_t key = work->keys[order[i]];
        if (i == 0 || key != previous)
            memcpy((char *)job->values + count++ * size, (const char *)job->data + order[i] * size, (size_t)size);
        work->keys[order[i]] = (uint64_t)count - 1;
        previous = key;
    }
    *job->num_values = count;
}

static rk_status find_by_grouping(const finding *work) {
    const int64_t length = work->job->count + 1;
    rki_block scratch;
    RKI_TRY(rki_host_allocate((size_t)(5 * length) * sizeof(int64_t), &scratch));
    int64_t *order = scratch.data, num_groups;
    const rki_groups groups = {
        .count = &num_groups, .rows = order + length, .offsets = order + 2 * length, .positions = order + 3 * length};
    const rk_status status = sort_positions(work, order, order + 4 * length, &groups);
    if (status == RK_OK)
        write_in_order(work, order);
    rki_host_release(&scratch);
    return status;
}

rk_status ISA(unique)(const rki_unique_job *job) {
    finding work = {.job = job, .keys = (uint64_t *)job->inverse, .lowest = UINT64_MAX};
    *job->num_values = 0;
    if (job->count == 0)
        return RK_OK;
    work.num_parts =
        rki_max(1, rki_min(job->count / rki_tuning.elements_per_bitmap, rki_min(rk_get_num_threads(), MAX_PARTS)));
    rki_parallel(work.num_parts, 1, make_keys, &work);
    for (int64_t part = 0; part < work.num_parts; part++) {
        work.lowest = work.part_lowest[part] < work.lowest ? work.part_lowest[part] : work.lowest;
        work.highest = work.part_highest[part] > work.highest ? work.part_highest[part] : work.highest;
    }
    const bool is_dense =
        (work.highest - work.lowest) / (uint64_t)rki_tuning.bitmap_bits_per_element < (uint64_t)job->count &&
        job->count <= UINT32_MAX;
    return is_dense && rki_is_integer(job->dtype) ? find_in_bitmap(&work) : find_by_grouping(&work);
}
