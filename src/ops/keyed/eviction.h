/* Evicts a set's oldest keys. One scan of the set queues a fixed share of its keys, oldest first. Each of those is then
 * evicted or has been written again before the next scan, so over many steps the cost follows the batch. */
#pragma once

#include "ops/keyed/key_set.h"
#include "rowkit/keyed.h"

/* The zero value is empty, and knows nothing of the set. */
typedef struct rki_eviction_queue {
    rki_growing entries;
    int64_t next, length;
    bool has_horizon;
    int64_t horizon; /* no key outside the queue has an earlier stamp */
} rki_eviction_queue;

/* Makes the room that evicting from a set of that many keys takes. */
rk_status rki_reserve_eviction(rki_eviction_queue *queue, const rk_keyed_options *limits, int64_t num_keys);

/* Call it before giving keys a stamp that is no later than those of the set's last eviction. */
void rki_note_early_stamp(rki_eviction_queue *queue, int64_t stamp);

/* Applies the limits on age and on number, at the end of the step `now`. */
void rki_evict(rki_key_set *set, rki_eviction_queue *queue, const rk_keyed_options *limits, int64_t now);
