/* Sorts keys that need all their 64 bits, and so leave no room for a position beside them. */
#pragma once

#include "cpu/kernels.h"

#define MAX_SORT_PARTS 32

typedef struct placed_key {
    uint64_t key;
    int64_t position;
} placed_key;

/* Keys in ascending order, and equal ones by position. They are cut into parts for threads, and no key is in two. */
typedef struct sorted_keys {
    placed_key *items;
    int64_t num_parts;
    int64_t starts[MAX_SORT_PARTS + 1]; /* part i is items[starts[i]:starts[i + 1]] */
    int64_t ranks[MAX_SORT_PARTS + 1];  /* how many distinct keys come before each part, and then how many there are */
    rki_block memory;                   /* for the caller to release, if the sort succeeded */
} sorted_keys;

/* Turns counts[part, digit] into the place where that part's first key with that digit goes. */
static inline void place_digits(int64_t *counts, int64_t num_parts, int64_t num_digits) {
    int64_t placed = 0;
    for (int64_t digit = 0; digit < num_digits; digit++) {
        for (int64_t part = 0; part < num_parts; part++) {
            const int64_t count = counts[part * num_digits + digit];
            counts[part * num_digits + digit] = placed;
            placed += count;
        }
    }
}

/* How many threads share a pass over this many keys. */
static inline int64_t count_parts(int64_t count) {
    return rki_max(1, rki_min(count / rki_tuning.keys_per_thread, rki_min(rk_get_num_threads(), MAX_SORT_PARTS)));
}

/* Takes time in proportion to `count`, which is not 0, whatever the keys are. */
rk_status ISA(sort_keys)(const uint64_t *keys, int64_t count, sorted_keys *sorted);
