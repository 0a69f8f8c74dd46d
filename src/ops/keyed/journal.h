/* What has become of a key set's slots since one moment. A set has a list of journals, and tells them all of each
 * write. Telling cannot fail: a journal that runs out of memory is lost, which means that anything may have changed. */
#pragma once

#include "core/growing.h"

typedef struct rki_journal {
    /* A bit for each slot below `end`: whether it still has the key that it had then, and whether that is unwritten. */
    rki_growing kept, unwritten;
    int64_t end;
    rki_growing gone; /* the keys that it had then and has removed since, as int64 */
    int64_t num_gone;
    bool is_lost;
    struct rki_journal *next;
} rki_journal;

/* Starts a zeroed journal. `used` has a bit for each slot below `end`. Free it even if this fails. */
rk_status rki_start_journal(rki_journal *journal, const uint64_t *used, int64_t end);
void rki_free_journal(rki_journal *journal);

/* These three take the first journal of a list, or NULL. */
void rki_note_written(rki_journal *journals, const int64_t *slots, int64_t count);
void rki_note_freed(rki_journal *journals, const int64_t *keys_by_slot, const int64_t *slots, int64_t count);
void rki_lose_journals(rki_journal *journals);

/* Gives the number of slots in use that were written or added since, and lists them unless `slots` is NULL. `used` and
 * `end` are the set's now. */
int64_t rki_list_changed_slots(const rki_journal *journal, const uint64_t *used, int64_t end, int64_t *slots);
