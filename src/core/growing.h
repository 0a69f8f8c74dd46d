/* Host memory that grows at its end without being copied, and so is never held twice. It may lie in a scratch file. */
#pragma once

#include "core/scratch_file.h"

/* The zero value is empty, and in memory. Growing may move `data`. */
typedef struct rki_growing {
    char *data;
    int64_t bytes;
    rki_block block;        /* holds the data while that is small */
    rki_scratch_file *file; /* may be set while it is empty, and is then its own; or NULL */
} rki_growing;

/* Makes room for at least that many bytes, and for some more. New bytes are zero, and a file has their space on disk.
 */
rk_status rki_make_room(rki_growing *memory, int64_t bytes);

void rki_free_growing(rki_growing *memory);
