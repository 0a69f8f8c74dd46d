/* Counts and erases a table's oldest keys without taking memory, for a limit that several tables share. */
#include "core/pool.h"
#include "dispatch/checks.h"
#include "ops/keyed/keyed.h"

#include <string.h>

#define AT_ONCE 1024

static bool covers(rk_keyed_cutoff cutoff, rk_keyed_cutoff place) {
    return place.age > cutoff.age || (place.age == cutoff.age && place.key <= cutoff.key);
}

static rk_keyed_cutoff place_of(const rki_keyed *table, const rki_key_set *set, int64_t slot) {
    return (rk_keyed_cutoff){.age = table->steps - rki_integers(&set->stamps)[slot],
                             .key = rki_integers(&set->keys)[slot]};
}

static rki_key_set *set_to_scan(rki_keyed *table, bool are_waiting) {
    rki_key_set *set = are_waiting ? &table->waiting.set : &table->stored.set;
    if (set->count > AT_ONCE)
        rki_announce_long_job();
    return set;
}

/* The first of the cutoffs that covers a place. The last one must. */
static int first_to_cover(const rk_keyed_cutoff *cutoffs, int count, rk_keyed_cutoff place) {
    int low = 0;
    for (int high = covers(cutoffs[0], place) ? 0 : count - 1; low < high;) {
        const int middle = low + (high - low) / 2;
        if (covers(cutoffs[middle], place))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void count_covered(rki_keyed *table, bool are_waiting, const rk_keyed_cutoff *cutoffs, int count,
                          int64_t *counts) {
    const rki_key_set *set = set_to_scan(table, are_waiting);
    int64_t slots[AT_ONCE];
    memset(counts, 0, (size_t)count * sizeof *counts);
    for (int64_t next = 0, length; (length = rki_list_used_slots(set, &next, AT_ONCE, slots)) > 0;) {
        for (int64_t i = 0; i < length; i++) {
            const rk_keyed_cutoff place = place_of(table, set, slots[i]);
            if (covers(cutoffs[count - 1], place))
                counts[first_to_cover(cutoffs, count, place)]++;
        }
    }
    for (int i = 1; i < count; i++)
        counts[i] += counts[i - 1];
}

rk_status rk_keyed_count_oldest(rk_tensor *table, bool are_waiting, const rk_keyed_cutoff *cutoffs, int count,
                                int64_t *counts) {
    RKI_TRY(rki_require_keyed("count_oldest", table));
    if (count < 0 || (count > 0 && (!cutoffs || !counts)))
        return RKI_FAIL(RK_ERROR_VALUE, "count_oldest: cutoffs and counts are not arrays of %d items", count);
    for (int i = 1; i < count; i++)
        if (!covers(cutoffs[i], cutoffs[i - 1]))
            return RKI_FAIL(RK_ERROR_VALUE, "count_oldest: cutoff %d comes before the previous one", i);
    rki_notify(RKI_VALUE_READ, table);
    rki_keyed *own = rki_part_of(table)->table;
    rki_lock_for_reading(&own->locks.access);
    if (count > 0)
        count_covered(own, are_waiting, cutoffs, count, counts);
    rki_unlock_shared(&own->locks.access);
    return RK_OK;
}

static void erase_covered(rki_keyed *table, bool are_waiting, rk_keyed_cutoff cutoff) {
    rki_key_set *set = set_to_scan(table, are_waiting);
    int64_t slots[AT_ONCE];
    for (int64_t next = 0, length; (length = rki_list_used_slots(set, &next, AT_ONCE, slots)) > 0;) {
        int64_t num_covered = 0;
        for (int64_t i = 0; i < length; i++)
            if (covers(cutoff, place_of(table, set, slots[i])))
                slots[num_covered++] = slots[i];
        rki_free_slots(set, slots, num_covered);
    }
}

rk_status rk_keyed_erase_oldest(rk_tensor *table, bool are_waiting, rk_keyed_cutoff cutoff) {
    RKI_TRY(rki_require_writable_keyed("erase_oldest", table));
    if (rki_is_state(rki_part_of(table)))
        return RKI_FAIL(RK_ERROR_TYPE, "erase_oldest: a state has the keys of its table, so erase them from that");
    rki_notify(RKI_VALUE_READ, table);
    rki_keyed *own = rki_part_of(table)->table;
    RKI_TRY(rki_lock_table(&own->locks));
    erase_covered(own, are_waiting, cutoff);
    rki_touch(table);
    rki_unlock_table(&own->locks);
    return RK_OK;
}
