/* What a replay needs to clip a row tensor whose values are scaled rows that it does not store. They have no heads.
 * Nothing here is observed. */
#pragma once

#include "ops/index/picked_rows.h"

/* The inputs of the op that finds a gradient's squared norm. A dense gradient has only values. */
enum { RKI_NORM_VALUES, RKI_NORM_INDICES, RKI_NORM_META, RKI_NORM_LIVE_COUNT };

/* A row tensor whose values are terms. */
typedef struct rki_term_rows {
    rki_scaled_rows terms;
    rk_tensor *indices, *meta;
    rk_tensor *live_count; /* or NULL */
} rki_term_rows;

/* Checks and groups their indices, for an op of that name. */
rk_tensor *rki_group_indices(rki_scope *scope, const char *name, rk_bounds bounds, const rki_term_rows *rows);

/* Their squared norm, as the op gives it. */
rk_tensor *rki_squared_norm_of_rows(rki_scope *scope, const rki_term_rows *rows);

/* Multiplies each value by `factor`, which is 0-d. False if that would scale or round a term twice, as no kernel does.
 */
bool rki_clip_rows(rki_scope *scope, rki_term_rows *rows, rk_tensor *factor);
