/* Reductions of a lazy tensor that no kernel reads in place. They compute and reduce a block at a time, and cut in ways
 * that change no result.
 *
 * A block is all the rows of some of the results, if those can be picked. A GPU would have to wait to learn where its
 * groups begin. So there, and for one result with very many rows, a block is some of the columns. */
#pragma once

#include "graph/lazy.h"
#include "ops/optim/clip.h"

/* False if it fits in one block. */
bool rki_needs_blocks(const rk_tensor *lazy);

/* Gives the result of a checked op on segments, or scatter that adds rows, whose `y` is lazy. `spec` describes the
 * result. A segment without terms gets zeros, even from an op that finds winners. */
rk_tensor *rki_reduce_in_blocks(rki_scope *scope, const rki_call *call, const rki_spec *spec);

/* For such a scatter in place. False if it would need a copy of `out` that is larger than the terms. */
bool rki_is_worth_adding_in_blocks(const rk_tensor *lazy, const rk_tensor *out);

/* As rki_reduce_in_blocks, for a sum or a mean over the axes in `mask`. It gives NULL, without failing, if there is no
 * way to cut it. */
rk_tensor *rki_sum_in_blocks(rki_scope *scope, const rki_call *call, unsigned mask, const rki_spec *spec);

/* Sums a gradient's lazy values by their groups, into a row for each distinct index. Each value is multiplied
 * by `factor`, which is 0-d or NULL. `meta` has at least two axes. */
rki_term_rows rki_coalesce_in_blocks(rki_scope *scope, rk_tensor *values, rk_tensor *factor, const rk_tensor *packed,
                                     rk_tensor *meta);
