/* The gradient of a lookup's table, as a row tensor with one row for each id that was not skipped. */
#ifndef ROWKIT_OPS_INDEX_LOOKUP_BACKWARD_H
#define ROWKIT_OPS_INDEX_LOOKUP_BACKWARD_H

#include "dispatch/indexing.h"
#include "dispatch/scope.h"

/* It needs only the table's shape and dtype. The result may have a live count. */
rk_tensor *rki_lookup_backward(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, rk_tensor *dout,
                               rk_tensor *table);

/* The inputs of its op, whose results are the indices and the values. */
enum { RKI_LOOKUP_IDS, RKI_LOOKUP_DOUT, RKI_LOOKUP_TABLE };

#endif
