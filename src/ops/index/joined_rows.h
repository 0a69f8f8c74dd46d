/* Joins scaled rows, end to end or term by term, without computing them. Nothing here is observed. */
#pragma once

#include "ops/index/picked_rows.h"

/* The terms of all the parts, one after another. The parts have one dtype, one shape of row and no heads, or else all
 * have the same heads. */
rki_scaled_rows rki_join_scaled_rows(rki_scope *scope, const rki_scaled_rows *parts, int count);

/* Terms that are the sums of those of `a` and `b`, which have one dtype, one shape and no heads. `b` has no addends. */
rki_scaled_rows rki_add_scaled_rows(rki_scope *scope, rki_scaled_rows a, rki_scaled_rows b);

/* Computes terms that have labels, no heads and no decoded view, as a tensor with a row for each. */
rk_tensor *rki_add_up(rki_scope *scope, rki_scaled_rows terms);
