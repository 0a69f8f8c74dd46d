/* Writes a saved part to a keyed table and its states, with no memory but what was reserved for it. */
#pragma once

#include "ops/keyed/keyed.h"

/* The arguments of rk_load_add_keys, after they have been checked. */
typedef struct rki_saved_keys {
    rk_tensor *const *pairs; /* the table and then its states, each followed by the rows for it */
    int num_pairs;
    rk_keyed_changes changes;
    rk_tensor *picks;
    bool is_whole;
} rki_saved_keys;

/* Makes the room in the staging buffers. The table's own is left to the caller. */
rk_status rki_reserve_for_keys(rki_staging *staging, const rki_saved_keys *saved);

/* The caller holds the table for writing. Keys go before any are added, so the table needs room only for those that it
 * has at the end. */
rk_status rki_load_keys(rki_staging *staging, const rki_saved_keys *saved);
