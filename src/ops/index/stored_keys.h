/* RK_MISSING_SKIP: a lookup or a bag first drops the keys that its table does not store. So its gradient has the keys
 * that the forward pass found, whatever has happened to the table since. A key that another thread removes before its
 * row is read is skipped by that read too. */
#pragma once

#include "dispatch/op.h"

typedef struct rki_stored_keys {
    rk_tensor *keys;      /* a vector of those that are stored */
    rk_tensor *positions; /* of each of those among all the keys */
    rk_tensor *places;    /* in the shape of all the keys: each one's place among the stored, or RKI_SKIPPED */
    rk_tensor *offsets;   /* of the bags, among the stored */
} rki_stored_keys;

/* The keys are bags if they have `offsets`, which must have been checked, or two axes. */
rki_stored_keys rki_keep_stored_keys(rki_scope *scope, const rki_indexing *indexing, rk_tensor *table, rk_tensor *keys,
                                     rk_tensor *offsets);
