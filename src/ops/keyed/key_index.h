/* A hash table from keys to slots. Each bucket is one cache line, and a key that finds its own bucket full goes to the
 * next that has room. The hash is salted, so no fixed set of keys can crowd it. */
#pragma once

#include "core/growing.h"

#define RKI_NOT_FOUND (-1)

/* The zero value is empty. */
typedef struct rki_key_index {
    rki_growing buckets;
    int64_t num_buckets;
    uint64_t salt;
} rki_key_index;

/* The most keys that it may hold before it must be enlarged. */
int64_t rki_index_capacity(const rki_key_index *index);

/* Makes room for more keys than that. If it has not kept its keys, it is empty, and the caller inserts them again. */
rk_status rki_enlarge_index(rki_key_index *index, int64_t num_keys, bool *has_kept_keys);

void rki_clear_index(rki_key_index *index);

/* Gives each key's slot, or RKI_NOT_FOUND, on all threads. Returns how many were not found. */
int64_t rki_find_slots(const rki_key_index *index, const int64_t *keys, int64_t count, int64_t *slots);

/* Inserts keys_by_slot[slot] for each of the slots. None of those keys is there, and the index has room. */
void rki_insert_slots(rki_key_index *index, const int64_t *keys_by_slot, const int64_t *slots, int64_t count);

/* Removes the keys of the slots in the same way. All are there, and they are distinct. */
void rki_remove_slots(rki_key_index *index, const int64_t *keys_by_slot, const int64_t *slots, int64_t count);
