/* While a graph is recorded, a large result may be left unfilled: it has its memory, but nothing has been written
 * there; see graph/postpone.h. Whatever reads or writes a tensor's elements, on any thread, fills it first. */
#pragma once

#include "dispatch/op.h"

static inline bool rki_is_unfilled(const rk_tensor *tensor) {
    return tensor && tensor->storage && tensor->storage->fill;
}

/* Marks a new tensor as unfilled. Its storage retains `lazy` until it is filled or freed. */
void rki_leave_unfilled(rk_tensor *tensor, rk_tensor *lazy, rki_filler *fill);

/* Fills a tensor's storage if it is unfilled, or waits for the thread that is doing so. NULL is allowed. */
rk_status rki_fill(const rk_tensor *tensor);

/* Fills the operands whose elements a call needs. */
rk_status rki_fill_operands(const rki_call *call);
