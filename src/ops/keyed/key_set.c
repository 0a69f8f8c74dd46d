#include "ops/keyed/key_set.h"

#include "core/number.h"
#include "core/pool.h"
#include "rowkit/keyed.h"

#include <inttypes.h>

#define WORD_BITS 64
#define SLOTS_AT_ONCE 1024
#define STAMPS_AHEAD 32
#define STAMPS_PER_THREAD 8192

static uint64_t *words_of(const rki_growing *bits) {
    return (uint64_t *)bits->data;
}

static int64_t bytes_for_bits(int64_t count) {
    return rki_ceil_div(count, WORD_BITS) * (int64_t)sizeof(uint64_t);
}

static void index_again(rki_key_set *set) {
    int64_t slots[SLOTS_AT_ONCE];
    for (int64_t next = 0, count; (count = rki_list_used_slots(set, &next, SLOTS_AT_ONCE, slots)) > 0;)
        rki_insert_slots(&set->index, rki_integers(&set->keys), slots, count);
}

rk_status rki_reserve_keys(rki_key_set *set, int64_t num_keys, int64_t num_slots) {
    if (num_slots > RK_MAX_KEYS)
        return RKI_FAIL(RK_ERROR_VALUE, "a keyed table holds at most %" PRIu32 " keys", RK_MAX_KEYS);
    RKI_TRY(rki_make_room(&set->keys, num_slots * (int64_t)sizeof(int64_t)));
    RKI_TRY(rki_make_room(&set->stamps, num_slots * (int64_t)sizeof(int64_t)));
    RKI_TRY(rki_make_room(&set->used, bytes_for_bits(num_slots)));
    RKI_TRY(rki_make_room(&set->full, bytes_for_bits(rki_ceil_div(num_slots, WORD_BITS))));
    if (num_keys > rki_index_capacity(&set->index)) {
        rki_announce_long_job();
        bool has_kept_keys;
        RKI_TRY(rki_enlarge_index(&set->index, num_keys, &has_kept_keys));
        if (!has_kept_keys)
            index_again(set);
    }
    return RK_OK;
}

void rki_list_free_slots(const rki_key_set *set, int64_t count, int64_t *slots) {
    const uint64_t *used = words_of(&set->used), *full = words_of(&set->full);
    const int64_t *stop = slots + count;
    /* Without any gaps, the search can start at the end. */
    for (int64_t group = set->count == set->end ? set->end / WORD_BITS / WORD_BITS : 0; slots < stop; group++) {
        for (uint64_t open = ~full[group]; open && slots < stop; open &= open - 1) {
            const int64_t word = group * WORD_BITS + __builtin_ctzll(open);
            for (uint64_t free = ~used[word]; free && slots < stop; free &= free - 1)
                *slots++ = word * WORD_BITS + __builtin_ctzll(free);
        }
    }
}

int64_t rki_list_used_slots(const rki_key_set *set, int64_t *next, int64_t most, int64_t *slots) {
    int64_t count = 0, slot = *next;
    while (slot < set->end && count < most) {
        const int64_t first = slot / WORD_BITS * WORD_BITS;
        uint64_t bits = words_of(&set->used)[slot / WORD_BITS] & UINT64_MAX << slot % WORD_BITS;
        for (; bits && count < most; bits &= bits - 1)
            slots[count++] = first + __builtin_ctzll(bits);
        slot = first + (bits ? __builtin_ctzll(bits) : WORD_BITS);
    }
    *next = slot;
    return count;
}

static uint64_t bit_for(int64_t number) {
    return UINT64_C(1) << number % WORD_BITS;
}

void rki_add_slots(rki_key_set *set, const int64_t *slots, int64_t count) {
    rki_insert_slots(&set->index, rki_integers(&set->keys), slots, count);
    for (int64_t i = 0; i < count; i++) {
        const int64_t word = slots[i] / WORD_BITS;
        if ((words_of(&set->used)[word] |= bit_for(slots[i])) == UINT64_MAX)
            words_of(&set->full)[word / WORD_BITS] |= bit_for(word);
        set->end = rki_max(set->end, slots[i] + 1);
    }
    set->count += count;
}

void rki_free_slots(rki_key_set *set, const int64_t *slots, int64_t count) {
    rki_note_freed(set->journals, rki_integers(&set->keys), slots, count);
    rki_remove_slots(&set->index, rki_integers(&set->keys), slots, count);
    for (int64_t i = 0; i < count; i++) {
        const int64_t word = slots[i] / WORD_BITS;
        words_of(&set->used)[word] &= ~bit_for(slots[i]);
        words_of(&set->full)[word / WORD_BITS] &= ~bit_for(word);
    }
    set->count -= count;
}

void rki_erase_keys(rki_key_set *set, const int64_t *keys, int64_t count, int64_t *slots) {
    int64_t num_found = 0;
    rki_find_slots(&set->index, keys, count, slots);
    for (int64_t i = 0; i < count; i++) {
        slots[num_found] = slots[i];
        num_found += slots[i] != RKI_NOT_FOUND;
    }
    rki_free_slots(set, slots, num_found);
}

typedef struct stamping {
    int64_t *stamps;
    const int64_t *slots;
    int64_t stamp;
} stamping;

static void stamp_range(void *context, int64_t begin, int64_t end) {
    const stamping work = *(const stamping *)context;
    for (int64_t i = begin; i < end; i++) {
        if (i + STAMPS_AHEAD < end)
            __builtin_prefetch(&work.stamps[work.slots[i + STAMPS_AHEAD]], 1);
        work.stamps[work.slots[i]] = work.stamp;
    }
}

void rki_stamp_slots(rki_key_set *set, const int64_t *slots, int64_t count, int64_t stamp) {
    rki_note_written(set->journals, slots, count);
    rki_parallel(count, STAMPS_PER_THREAD, stamp_range,
                 &(stamping){.stamps = rki_integers(&set->stamps), .slots = slots, .stamp = stamp});
}

void rki_clear_keys(rki_key_set *set) {
    rki_lose_journals(set->journals);
    if (set->end > 0) {
        rki_clear_index(&set->index);
        memset(set->used.data, 0, (size_t)set->used.bytes);
        memset(set->full.data, 0, (size_t)set->full.bytes);
    }
    set->count = set->end = 0;
}

int64_t rki_key_set_bytes(const rki_key_set *set) {
    return set->index.buckets.bytes + set->keys.bytes + set->stamps.bytes + set->used.bytes + set->full.bytes;
}

void rki_free_key_set(rki_key_set *set) {
    rki_free_growing(&set->index.buckets);
    rki_free_growing(&set->keys);
    rki_free_growing(&set->stamps);
    rki_free_growing(&set->used);
    rki_free_growing(&set->full);
}
