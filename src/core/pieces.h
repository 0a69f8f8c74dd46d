/* Small allocations: handles, and blocks below 64 KiB. A released piece is kept for the next request from any
 * thread, so that a steady training step does not call malloc. */
#pragma once

#include <stddef.h>

/* Like malloc. */
void *rki_take_piece(size_t bytes);

/* Like free. */
void rki_return_piece(void *piece);

void rki_drop_kept_pieces(void);
