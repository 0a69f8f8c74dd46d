/* The gathers whose gradient is a row tensor: embedding_lookup, and gather on axis 0 with `sparse_grad`. */
#ifndef ROWKIT_OPS_INDEX_LOOKUP_H
#define ROWKIT_OPS_INDEX_LOOKUP_H

#include "dispatch/indexing.h"
#include "dispatch/scope.h"

/* A lookup of plain rows, whose messages use indexing->name. */
rk_tensor *rki_look_up(rki_scope *scope, const rki_indexing *indexing, rk_tensor *table, rk_tensor *ids);

#endif
