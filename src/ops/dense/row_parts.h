/* Puts row tensors together. It is in dense/ because the dense ops that map or move the parts need it. */
#ifndef ROWKIT_OPS_DENSE_ROW_PARTS_H
#define ROWKIT_OPS_DENSE_ROW_PARTS_H

#include "dispatch/scope.h"

/* A row tensor from parts that are known to agree. `live_count` may be NULL. */
rk_tensor *rki_assemble_rows(rki_scope *scope, rk_tensor *indices, rk_tensor *values, rk_tensor *meta,
                             rk_tensor *live_count);

/* A row tensor like `rows`, with other values. */
rk_tensor *rki_with_values(rki_scope *scope, rk_tensor *rows, rk_tensor *values);

#endif
