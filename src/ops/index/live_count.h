/* Row tensors with a live count (see RKI_LIVE_COUNT), which spare a replay on a GPU from waiting to learn their size.
 *
 * Gradient rules may give one. Before it reaches the program, it is trimmed to its live rows, which does wait. An op
 * that can work with the count goes back to the untrimmed tensor, and a graph then removes the unused trimming. */
#pragma once

#include "dispatch/scope.h"

/* Whether a new row tensor should get a live count: true if `like` is on a GPU and a graph is recording. No key could
 * stand for an unused row, so it is false if `like` is keyed. */
bool rki_wants_live_count(const rk_tensor *like);

/* A row tensor of the rows whose int64 indices are not RKI_SKIPPED. It may have a live count. */
rk_tensor *rki_drop_skipped(rki_scope *scope, rk_tensor *indices, rk_tensor *values, rk_tensor *meta);

/* A view of the live rows, without a count. Any other tensor, and NULL, is returned as it is. */
rk_tensor *rki_trim(rki_scope *scope, rk_tensor *rows);

/* While this is on, the calling thread's row tensors on a GPU get live counts, and rki_trim leaves them. */
void rki_keep_live_counts(bool is_on);

/* Replaces row tensors of one device, and NULLs, by what rki_trim would give, with one wait. It is not observed. */
void rki_trim_all(rki_scope *scope, rk_tensor **rows, int count);

/* Undoes rki_trim while a graph is recording, unless the indices were written. Otherwise it returns `rows`. */
rk_tensor *rki_untrimmed(rk_tensor *rows);
