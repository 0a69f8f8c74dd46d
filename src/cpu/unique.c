/* Finds distinct values: in a bitmap if they are integers that lie close together, in hash tables if they repeat often
 * or need no order, and else by sorting them all. */
#include "cpu/numbering.h"
#include "cpu/sort.h"

/* The most threads that take part. Each has a bitmap or a hash table of its own. */
#define MAX_PARTS 8
/* A word's values are listed this many at a time, so that the loop's length is easy to predict. */
#define VALUES_AT_ONCE 10
#define WORD_BITS 32
/* Sorted keys send their ranks to random places, which are prefetched this many keys ahead. */
#define RANKS_AHEAD 32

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

/* ---- By sorting ---- */

/* Copies an element, and not its key, which would lose a zero's sign and a NaN's payload. */
RKI_INLINE void write_value(const rki_unique_job *job, int64_t place, int64_t position, int64_t size) {
    copy_few_bytes((char *)job->values + place * size, (const char *)job->data + position * size, size);
}

typedef struct ranking {
    const rki_unique_job *job;
    const uint32_t *firsts; /* the element that each sorted key came from; NULL if that is the key's own position */
    uint64_t *ranks;        /* of each sorted key, by its position */
    sorted_keys sorted;
} ranking;

static void write_ranks(void *context, int64_t begin, int64_t end) {
    const ranking *work = context;
    const rki_unique_job job = *work->job;
    const placed_key *items = work->sorted.items;
    const int64_t first = work->sorted.starts[begin], stop = work->sorted.starts[end], size = rki_itemsize(job.dtype);
    const uint64_t key_of_zero = rki_sort_key(0, job.dtype);
    const bool is_word = rki_is_integer(job.dtype) && size == 8;
    uint64_t *ranks = work->ranks;
    for (int64_t i = first, rank = work->sorted.ranks[begin] - 1; i < stop; i++) {
        const bool is_new = i == first || items[i].key != items[i - 1].key;
        const int64_t position = items[i].position;
        prefetch(&ranks[items[rki_min(i + RANKS_AHEAD, stop - 1)].position]);
        rank += is_new;
        ranks[position] = (uint64_t)rank;
        if (is_word)
            ((uint64_t *)job.values)[rank] = items[i].key - key_of_zero;
        else if (is_new)
            write_value(&job, rank, work->firsts ? work->firsts[position] : position, size);
    }
}

/* Writes the job's values in ascending order, and replaces each key with its place among them. */
static rk_status rank_by_sorting(const rki_unique_job *job, uint64_t *keys, int64_t count, const uint32_t *firsts) {
    ranking work = {.job = job, .firsts = firsts, .ranks = keys};
    RKI_TRY(ISA(sort_keys)(keys, count, &work.sorted));
    rki_parallel(work.sorted.num_parts, 1, write_ranks, &work);
    *job->num_values = work.sorted.ranks[work.sorted.num_parts];
    rki_host_release(&work.sorted.memory);
    return RK_OK;
}

/* ---- In hash tables. Each part numbers its own keys, and the first part's table then takes in the others'. ---- */

typedef struct hashing {
    numbering tables[MAX_PARTS];
    const rki_unique_job *job;
    int64_t num_parts;
} hashing;

static int64_t hashed_part_start(const hashing *work, int64_t part) {
    return work->job->count * part / work->num_parts;
}

static void number_parts(void *context, int64_t begin, int64_t end) {
    hashing *work = context;
    for (int64_t part = begin; part < end; part++) {
        const int64_t first = hashed_part_start(work, part), count = hashed_part_start(work, part + 1) - first;
        ISA(number_keys)(&work->tables[part], (uint64_t *)work->job->inverse + first, count, first);
    }
}

/* Replaces the keys of the later tables with their numbers in the first. Returns false if a table has given up. */
static bool merge_tables(hashing *work) {
    numbering *all = &work->tables[0];
    for (int64_t part = 1; part < work->num_parts; part++) {
        const numbering *own = &work->tables[part];
        if (own->has_given_up)
            return false;
        const int64_t known = all->count;
        ISA(number_keys)(all, own->keys, own->count, 0);
        if (all->has_given_up)
            return false;
        for (int64_t number = known; number < all->count; number++)
            all->firsts[number] = own->firsts[all->firsts[number]];
    }
    return !all->has_given_up;
}

/* By now, a table's keys have been replaced with their final places. */
static void renumber(void *context, int64_t begin, int64_t end) {
    const hashing *work = context;
    const int64_t first_part = work->job->keeps_order ? 1 : 0, skipped = hashed_part_start(work, first_part);
    int64_t *restrict inverse = work->job->inverse;
    for (int64_t part = first_part; part < work->num_parts; part++) {
        const uint64_t *places = work->tables[part].keys;
        const int64_t stop = rki_min(skipped + end, hashed_part_start(work, part + 1));
        for (int64_t i = rki_max(skipped + begin, hashed_part_start(work, part)); i < stop; i++)
            inverse[i] = (int64_t)places[inverse[i]];
    }
}

static void write_first_values(void *context, int64_t begin, int64_t end) {
    const hashing *work = context;
    const rki_unique_job job = *work->job;
    const uint32_t *firsts = work->tables[0].firsts;
    for (int64_t number = begin, size = rki_itemsize(job.dtype); number < end; number++)
        write_value(&job, number, firsts[number], size);
}

/* The first part's numbers are already final. */
static void finish_in_first_order(hashing *work) {
    const rki_unique_job *job = work->job;
    *job->keeps_order = true;
    *job->num_values = work->tables[0].count;
    rki_parallel(*job->num_values, grain_for(32), write_first_values, work);
    rki_parallel(job->count - hashed_part_start(work, 1), grain_for(16), renumber, work);
}

static rk_status finish_ascending(hashing *work) {
    const numbering *all = &work->tables[0];
    RKI_TRY(rank_by_sorting(work->job, all->keys, all->count, all->firsts));
    for (int64_t part = 1; part < work->num_parts; part++) {
        uint64_t *places = work->tables[part].keys;
        for (int64_t number = 0, count = work->tables[part].count; number < count; number++)
            places[number] = all->keys[places[number]];
    }
    rki_parallel(work->job->count, grain_for(16), renumber, work);
    return RK_OK;
}

/* If it does not set *done, it has still overwritten the keys. */
static rk_status try_hashing(const rki_unique_job *job, int64_t expected, bool *done) {
    hashing work = {.job = job,
                    .num_parts = rki_min(count_parts(job->count), rki_min(rki_running_threads(), MAX_PARTS))};
    /* One thread merges the tables, so the last part must save more keys than its table holds. */
    while (work.num_parts * (work.num_parts - 1) * expected > job->count)
        work.num_parts--;
    for (int64_t part = 0; part < work.num_parts; part++)
        work.tables[part].expected = expected;
    rki_parallel(work.num_parts, 1, number_parts, &work);
    rk_status status = RK_OK;
    *done = merge_tables(&work);
    if (*done && job->keeps_order)
        finish_in_first_order(&work);
    else if (*done)
        status = finish_ascending(&work);
    for (int64_t part = 0; part < work.num_parts; part++)
        rki_host_release(&work.tables[part].memory);
    return status;
}

/* ---- The choice ---- */

/* Returns the expected number of distinct values if hashing is likely to beat sorting, and otherwise 0. */
static int64_t expect_for_hashing(const finding *work) {
    const rki_unique_job *job = work->job;
    if (job->count > MAX_NUMBERED_KEYS)
        return 0;
    const bool is_sampled = job->count >= rki_tuning.least_sampled_elements;
    const int64_t expected = is_sampled ? ISA(guess_distinct)(work->keys, job->count) : job->count;
    return job->keeps_order || expected * rki_tuning.least_hashed_repeats <= job->count ? expected : 0;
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
    if (is_dense && rki_is_integer(job->dtype) && !job->keeps_order)
        return find_in_bitmap(&work);
    const int64_t expected = expect_for_hashing(&work);
    if (expected) {
        bool done;
        RKI_TRY(try_hashing(job, expected, &done));
        if (done)
            return RK_OK;
        rki_parallel(work.num_parts, 1, make_keys, &work);
    }
    return rank_by_sorting(job, work.keys, job->count, NULL);
}
