/* Sums by id into distinct rows: a row tensor's coalesce, and the gradient of a bag's table. */
#pragma once

#include "dispatch/op.h"

/* A row tensor of the rows of `table` that `ids` name, ascending and distinct, each with the sum of its terms. The term
 * at position p is row p of `values`, or row labels[p] if `labels` is given, times weights[p] if `weights` is. Those
 * are as in rki_scaled_rows, and make the sums float32 for 16-bit values. The result may have a live count. */
rk_tensor *rki_sum_by_id(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, rk_tensor *table,
                         rk_tensor *values, rk_tensor *labels, rk_tensor *weights);

/* rki_sum_by_id applies rki_group_op, and then an op with these inputs, which gives the indices and the sums. */
enum { RKI_SUMMED_GROUPS, RKI_SUMMED_VALUES, RKI_SUMMED_LABELS, RKI_SUMMED_WEIGHTS };
