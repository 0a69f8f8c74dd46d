/* Sums by id whose terms no kernel reads in place, because each is converted or scaled once more before it is added.
 * The terms are computed a block of columns at a time, which changes no sum. Nothing here is observed. */
#pragma once

#include "ops/index/picked_rows.h"

/* Completes and runs a sum that has its groups, its sink, and a target of one matrix in the terms' accumulator type.
 * Each term is converted to that type, and multiplied by `factor`, which is 0-d or NULL. The terms have no heads. */
rk_status rki_sum_in_column_blocks(rki_scope *scope, rki_scaled_rows terms, rk_tensor *factor,
                                   const rki_reduce_rows_job *job);
