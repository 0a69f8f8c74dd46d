/* Taking all that a keyed table holds out of it, and putting it in. rowkit/keyed.h declares the public functions. */
#pragma once

#include "ops/keyed/keyed.h"

/* A new vector on the host with the set's keys, ascending. */
rk_tensor *rki_sorted_keys(rki_scope *scope, const rki_key_set *set);

/* Refuses rows that are not floats with the shape of the keys and then that of the handle's rows. */
rk_status rki_check_rows_for_keys(const char *name, const rk_tensor *handle, const rk_tensor *keys,
                                  const rk_tensor *rows);

/* Such rows as a contiguous matrix of the column's dtype, on its device. */
rk_tensor *rki_rows_for_column(rki_scope *scope, const rki_column *column, rk_tensor *rows);

/* The slots of keys on the host, which must all be stored. */
rk_tensor *rki_stored_slots(rki_scope *scope, const char *name, const rki_keyed *table, rk_tensor *keys);
