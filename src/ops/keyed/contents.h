/* Taking all that a keyed table holds out of it, and putting it in. rowkit/keyed.h declares the public functions. */
#pragma once

#include "ops/keyed/keyed.h"

/* No run reaches this age, and sums of a few such ages do not overflow. */
#define RKI_OLDEST (INT64_MAX / 16)

/* Sorts distinct keys in place, and gives them and where each was. They are all but the last of a vector on the host.
 */
rk_tensor *rki_sort_keys(rki_scope *scope, rk_tensor *keys, rk_tensor **positions);

/* As rk_keyed_export, for only these slots of the stored and the waiting set. The caller holds the table. */
void rki_export_slots(rki_scope *scope, const rki_keyed *table, rk_tensor *slots, rk_tensor *waiting_slots,
                      rk_keyed_contents *contents);

/* Gives a copy on the host of an int64 vector that must ascend. NULL is an empty one. */
rk_tensor *rki_check_key_vector(rki_scope *scope, const char *name, rk_tensor *keys);

/* Gives checked copies on the host of the vectors among an op's inputs, which are a table and then the tensors of an
 * rk_keyed_contents. */
rk_keyed_contents rki_check_vectors(rki_scope *scope, rk_tensor *const *inputs);

/* A new vector on the host with the set's keys, ascending. */
rk_tensor *rki_sorted_keys(rki_scope *scope, const rki_key_set *set);

/* Refuses rows that are not floats with the shape of the keys and then that of the handle's rows. */
rk_status rki_check_rows_for_keys(const char *name, const rk_tensor *handle, const rk_tensor *keys,
                                  const rk_tensor *rows);

/* Such rows as a contiguous matrix of the column's dtype, on its device. */
rk_tensor *rki_rows_for_column(rki_scope *scope, const rki_column *column, rk_tensor *rows);

/* The slots of keys on the host, which must all be stored. */
rk_tensor *rki_stored_slots(rki_scope *scope, const char *name, const rki_keyed *table, rk_tensor *keys);
