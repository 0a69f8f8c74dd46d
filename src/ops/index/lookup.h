/* The gathers whose gradient is a row tensor: embedding_lookup, and gather on axis 0 with `sparse_grad`. */
#pragma once

#include "ops/index/gather_scatter.h"

/* A lookup of plain rows, whose messages use indexing->name. */
rk_tensor *rki_look_up(rki_scope *scope, const rki_indexing *indexing, rk_tensor *table, rk_tensor *ids);

/* The inputs of their backward op, whose results are the indices and the values of the table's gradient. */
enum { RKI_LOOKUP_IDS, RKI_LOOKUP_DOUT, RKI_LOOKUP_TABLE };

/* That op's indices. */
rk_tensor *rki_lookup_indices(rki_scope *scope, const rki_call *backward);

/* A lookup with any attributes. With RK_MISSING_SKIP, a key that is not stored gives zeros, but still has a gradient.
 */
rk_tensor *rki_look_up_as(rki_scope *scope, const rki_gather_attrs *attrs, rk_tensor *table, rk_tensor *ids);

/* The inputs of a lookup with RK_MISSING_SKIP, as in rki_stored_keys. */
enum { RKI_SKIPPING_TABLE, RKI_SKIPPING_PLACES, RKI_SKIPPING_KEYS, RKI_SKIPPING_POSITIONS };
