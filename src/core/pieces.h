/* Small allocations: handles, and the blocks below the size that the system maps. What a step releases is kept for the
 * next one, on whichever thread that asks, so that a steady step does not call malloc. */
#ifndef ROWKIT_CORE_PIECES_H
#define ROWKIT_CORE_PIECES_H

#include <stddef.h>

/* Like malloc. */
void *rki_take_piece(size_t bytes);

/* Like free. */
void rki_return_piece(void *piece);

void rki_drop_kept_pieces(void);

#endif
