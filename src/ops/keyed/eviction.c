#include "ops/keyed/eviction.h"

#include "core/number.h"
#include "core/pool.h"

/* A scan queues one key in this many, with room for twice as many while it chooses them: one byte for each key. */
#define KEYS_PER_ENTRY 32
#define FEWEST_ENTRIES 16
#define AT_ONCE 256
#define INSERTED_ENTRIES 16

typedef struct entry {
    int64_t stamp, key;
} entry;

static inline bool goes_before(entry a, entry b) {
    return (a.stamp < b.stamp) | ((a.stamp == b.stamp) & (a.key < b.key));
}

static entry *entries_of(const rki_eviction_queue *queue) {
    return (entry *)queue->entries.data;
}

rk_status rki_reserve_eviction(rki_eviction_queue *queue, const rk_keyed_options *limits, int64_t num_keys) {
    if (!limits->has_max_age && !(limits->has_max_rows && num_keys > limits->max_rows))
        return RK_OK;
    return rki_make_room(&queue->entries, 2 * (num_keys / KEYS_PER_ENTRY + FEWEST_ENTRIES) * (int64_t)sizeof(entry));
}

void rki_note_early_stamp(rki_eviction_queue *queue, int64_t stamp) {
    const bool would_be_queued = queue->next < queue->length && stamp <= entries_of(queue)[queue->length - 1].stamp;
    if (would_be_queued || stamp < queue->horizon) {
        queue->next = queue->length = 0;
        queue->has_horizon = false;
    }
}

/* ---- Ordering entries, which are distinct ---- */

/* Puts a random entry in its final place, with the earlier ones before it, and gives that place. */
static int64_t partition(entry *entries, int64_t count, uint64_t *random) {
    *random = *random * 6364136223846793005u + 1442695040888963407u;
    entry *chosen = &entries[(*random >> 32) * (uint64_t)count >> 32];
    const entry pivot = *chosen;
    *chosen = entries[count - 1];
    int64_t place = 0;
    for (int64_t i = 0; i < count - 1; i++) {
        const entry item = entries[i];
        entries[i] = entries[place];
        entries[place] = item;
        place += goes_before(item, pivot);
    }
    entries[count - 1] = entries[place];
    entries[place] = pivot;
    return place;
}

/* Puts the entry of that rank in its final place, with the earlier ones before it. */
static void select_rank(entry *entries, int64_t count, int64_t rank, uint64_t *random) {
    for (int64_t place; (place = partition(entries, count, random)) != rank;) {
        if (place > rank) {
            count = place;
        } else {
            entries += place + 1;
            count -= place + 1;
            rank -= place + 1;
        }
    }
}

static void sort_entries(entry *entries, int64_t count, uint64_t *random) {
    while (count > INSERTED_ENTRIES) {
        const int64_t place = partition(entries, count, random);
        sort_entries(entries + place + 1, count - place - 1, random);
        count = place;
    }
    for (int64_t i = 1; i < count; i++) {
        const entry item = entries[i];
        int64_t place = i;
        for (; place > 0 && goes_before(item, entries[place - 1]); place--)
            entries[place] = entries[place - 1];
        entries[place] = item;
    }
}

/* ---- The queue ---- */

static void refill(const rki_key_set *set, rki_eviction_queue *queue, int64_t now) {
    const int64_t room = queue->entries.bytes / (int64_t)sizeof(entry), wanted = room / 2;
    const int64_t *stamps = rki_integers(&set->stamps), *keys = rki_integers(&set->keys);
    entry *entries = entries_of(queue), limit = {.stamp = now + 1};
    uint64_t random = set->index.salt;
    int64_t slots[AT_ONCE], length = 0;
    if (set->count > room)
        rki_announce_long_job();
    for (int64_t next = 0, count; (count = rki_list_used_slots(set, &next, AT_ONCE, slots)) > 0;) {
        for (int64_t i = 0; i < count; i++) {
            entries[length] = (entry){.stamp = stamps[slots[i]], .key = keys[slots[i]]};
            length += goes_before(entries[length], limit);
            if (length < room)
                continue;
            select_rank(entries, length, wanted, &random);
            limit = entries[length = wanted];
        }
    }
    sort_entries(entries, length, &random);
    queue->next = 0;
    queue->length = length;
    queue->has_horizon = true;
    queue->horizon = rki_min(limit.stamp, now);
}

/* Takes up to AT_ONCE entries off the queue while they are stamped before `earliest`, or the set has more than `most`
 * keys. Gives how many it took. An entry whose key has gone or been written since is only dropped. */
static int64_t evict_some(rki_key_set *set, rki_eviction_queue *queue, int64_t earliest, int64_t most) {
    const entry *entries = entries_of(queue) + queue->next;
    int64_t keys[AT_ONCE], slots[AT_ONCE], count = 0, num_evicted = 0;
    for (; count < rki_min(AT_ONCE, queue->length - queue->next); count++) {
        if (entries[count].stamp >= earliest && set->count - count <= most)
            break;
        keys[count] = entries[count].key;
    }
    if (count == 0)
        return 0;
    rki_find_slots(&set->index, keys, count, slots);
    for (int64_t i = 0; i < count; i++) {
        const int64_t slot = slots[i];
        slots[num_evicted] = slot;
        num_evicted += slot != RKI_NOT_FOUND && rki_integers(&set->stamps)[slot] == entries[i].stamp;
    }
    rki_free_slots(set, slots, num_evicted);
    queue->next += count;
    return count;
}

static void evict_down_to(rki_key_set *set, rki_eviction_queue *queue, int64_t earliest, int64_t most, int64_t now) {
    while (set->count > 0) {
        if (queue->next == queue->length) {
            const bool may_have_expired = earliest > INT64_MIN && (!queue->has_horizon || queue->horizon < earliest);
            if (set->count <= most && !may_have_expired)
                return;
            refill(set, queue, now);
        }
        if (evict_some(set, queue, earliest, most) == 0)
            return;
    }
}

void rki_evict(rki_key_set *set, rki_eviction_queue *queue, const rk_keyed_options *limits, int64_t now) {
    if (limits->has_max_age)
        evict_down_to(set, queue, now - limits->max_age, INT64_MAX, now);
    if (limits->has_max_rows && set->count > limits->max_rows)
        evict_down_to(set, queue, INT64_MIN, limits->max_rows * 15 / 16, now);
}
