/* segment_argmax and segment_argmin. */
#pragma once

#include "ops/index/segment.h"

/* The op of segment_argmax or of segment_argmin. */
const rki_op *rki_winners_op(rk_segment_mode mode);

static inline bool rki_finds_winners(const rki_op *op) {
    return op == rki_winners_op(RK_SEGMENT_MAX) || op == rki_winners_op(RK_SEGMENT_MIN);
}
