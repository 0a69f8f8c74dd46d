/* What a keyed table is made of, its lifetime, and the lock under which it is read and written. The index is on the
 * host, wherever the rows are. */
#pragma once

#include "ops/keyed/column.h"
#include "ops/keyed/eviction.h"
#include "ops/keyed/locks.h"

/* What one handle stands for: a table's rows, or one of its optimizer states. */
typedef struct rki_keyed_part {
    struct rki_keyed *table;
    rki_column column;
    double start;                /* of a state's elements */
    _Atomic bool is_dropped;     /* a state's handles are gone, and it waits for the lock to be freed */
    struct rki_keyed_part *next; /* the rows come first, and then the states */
} rki_keyed_part;

/* A set of keys, and the order in which they are to be evicted. */
typedef struct rki_aging_keys {
    rki_key_set set;
    rki_eviction_queue queue;
} rki_aging_keys;

struct rk_keyed_mark {
    rk_tensor *handle; /* a reference, until the mark is released */
    int64_t steps;     /* the table's, when the mark was made */
    rki_journal stored, waiting;
    _Atomic bool is_dropped; /* it has been released, and waits for the lock to be freed */
    rk_keyed_mark *next;
};

typedef struct rki_keyed {
    _Atomic int64_t references; /* one for each part that has handles */
    rki_table_locks locks;
    rk_keyed_options options;
    int64_t process; /* the one that made it */
    int64_t steps;
    rki_aging_keys stored, waiting;
    rki_growing counts; /* an int64 for each slot of `waiting` */
    rki_keyed_part rows;
    rk_keyed_mark *marks; /* each set lists their journals in this order */
    /* A read-only table has these in place of a column. Slot i is row i. */
    rk_tensor *fixed_rows;
    rk_quantization quantization;
} rki_keyed;

/* NULL if the tensor has a keyed table's shape, but is only a meta tensor. */
static inline rki_keyed_part *rki_part_of(const rk_tensor *handle) {
    return handle->storage->context;
}

static inline bool rki_is_state(const rki_keyed_part *part) {
    return part != &part->table->rows;
}

/* Refuses NULL, and anything but a keyed table or the state of one. */
rk_status rki_require_keyed(const char *name, const rk_tensor *tensor);

/* The same, and refuses one whose scratch files belong to another process. */
rk_status rki_require_readable_keyed(const char *name, const rk_tensor *tensor);

/* The same, and refuses one that is read-only. */
rk_status rki_require_writable_keyed(const char *name, const rk_tensor *tensor);

/* Frees the states and marks that were dropped while the table was in use. The caller holds it for writing. */
void rki_free_dropped(rki_keyed *table);

/* Locks a table until the scope is closed. The scope must not hold it already. */
void rki_hold_table(rki_scope *scope, rki_keyed *table, bool writes);

/* Makes room for that many keys in all, and for slots below `num_slots`, in the stored set and in every column. */
rk_status rki_reserve_stored(rki_keyed *table, int64_t num_keys, int64_t num_slots);

/* Makes room for that many keys in all in the waiting set. */
rk_status rki_reserve_waiting(rki_keyed *table, int64_t num_keys);

/* A new int64 vector on the host, with unspecified contents. */
rk_tensor *rki_host_vector(rki_scope *scope, int64_t count);

/* A view of the first `count` elements of a vector. */
rk_tensor *rki_first_elements(rki_scope *scope, const rk_tensor *vector, int64_t count);

/* Integers as contiguous int64 on the host, in their own shape. It may be the tensor itself. */
rk_tensor *rki_keys_on_host(rki_scope *scope, rk_tensor *keys);

/* A new matrix with the initial row of each key in a vector on the host. */
rk_tensor *rki_initial_rows(rki_scope *scope, const rki_keyed_part *part, rk_tensor *keys);
