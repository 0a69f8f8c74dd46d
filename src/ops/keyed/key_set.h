/* A set of keys, each of which has a slot: a small number that names its row, and that is reused once the key has gone.
 * A key also has a stamp, which is the step at which it was last written. Only reserving can fail. */
#pragma once

#include "ops/keyed/journal.h"
#include "ops/keyed/key_index.h"

/* The zero value is empty. */
typedef struct rki_key_set {
    rki_key_index index;
    int64_t count;
    int64_t end;              /* every slot in use is below this, and the arrays have room for so many */
    rki_growing keys, stamps; /* an int64 for each slot */
    rki_growing used;         /* a bit for each slot */
    rki_growing full;         /* a bit for each word of `used`, set if all its bits are */
    rki_journal *journals;    /* which are told of every slot that is stamped or freed */
} rki_key_set;

static inline int64_t *rki_integers(const rki_growing *array) {
    return (int64_t *)array->data;
}

/* Makes room for `num_keys` keys in all, and for slots below `num_slots`, which is no fewer. */
rk_status rki_reserve_keys(rki_key_set *set, int64_t num_keys, int64_t num_slots);

/* Lists the lowest free slots, for which there is room. They stay free until they are added. */
void rki_list_free_slots(const rki_key_set *set, int64_t count, int64_t *slots);

/* Lists up to `most` of the slots in use from *next on, moves *next past them, and gives how many. */
int64_t rki_list_used_slots(const rki_key_set *set, int64_t *next, int64_t most, int64_t *slots);

/* Adds the keys that the caller has written to set->keys in these free slots. */
void rki_add_slots(rki_key_set *set, const int64_t *slots, int64_t count);

/* Removes the keys in these distinct slots. */
void rki_free_slots(rki_key_set *set, const int64_t *slots, int64_t count);

/* Removes those of some distinct keys that it has. `slots` is scratch, with room for the keys. */
void rki_erase_keys(rki_key_set *set, const int64_t *keys, int64_t count, int64_t *slots);

/* Gives the slots a stamp, on all threads. They may be free. */
void rki_stamp_slots(rki_key_set *set, const int64_t *slots, int64_t count, int64_t stamp);

/* Removes every key, and keeps the room. */
void rki_clear_keys(rki_key_set *set);

int64_t rki_key_set_bytes(const rki_key_set *set);
void rki_free_key_set(rki_key_set *set);
