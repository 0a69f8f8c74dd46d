/* Finding the rows that keys name, for a kernel to read. Nothing here writes to the table. */
#pragma once

#include "dispatch/op.h"
#include "ops/keyed/keyed.h"

/* Both are int64 vectors on the host. */
typedef struct rki_found_keys {
    rk_tensor *keys;
    rk_tensor *slots; /* RKI_NOT_FOUND for a key that is not stored */
    int64_t num_missing;
} rki_found_keys;

/* Holds the table for reading, and finds the slot of each key. */
rki_found_keys rki_find_keys(rki_scope *scope, const rk_tensor *handle, rk_tensor *keys);

/* Gives the row of each key that was found, and for each other what `indexing` asks. It may change the slots. For a
 * read-only table, `copies` is a matrix with a row for each key, which holds those of the keys that were found. */
rki_located_rows rki_locate_keys(rki_scope *scope, const rk_tensor *handle, const rki_indexing *indexing,
                                 const rki_found_keys *found, const rk_tensor *copies);

/* Fails for the key at a position among contiguous int64 keys on the host. */
rk_status rki_refuse_missing_key(const char *name, const rk_tensor *keys, int64_t position);
