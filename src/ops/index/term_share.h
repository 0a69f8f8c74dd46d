/* A term's share of its segment's gradient, from a summary of the segment. It has the bits of rki_segment_gradient. */
#pragma once

#include "dispatch/op.h"

/* An element-wise op that gives a term's share. Its attribute is the rk_segment_mode, and its inputs are these:
 *
 *                 term           centre                   factor
 *     min, max    its position   the winner's position    dout
 *     std         its value      the mean                 rki_std_factors
 *     logsumexp   its value      the result               dout
 *
 * A fourth is NULL, or rki_kept_terms. The factor has the result's shape and dtype. */
extern const rki_op rki_term_share_op;

/* The derivative of a logsumexp by each term. `results` has that of each term's segment. */
rk_tensor *rki_logsumexp_slopes(rki_scope *scope, rk_tensor *y, rk_tensor *results);
