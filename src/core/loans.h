/* Memory on loan from another library's allocator, which reuses a block in the order of one stream. */
#pragma once

#include "core/backend.h"

/* Takes a block from the calling thread's allocator for this device, if it has one, and otherwise from the back end. */
rk_status rki_allocate(const rki_backend *backend, size_t bytes, rki_block *block);

/* Releases such a block, or a borrowed storage's. */
void rki_release(const rki_backend *backend, const rki_block *block);

bool rki_has_allocator(rk_device device);

/* Makes a loan on the calling thread's stream, which ends by calling `release`. */
rk_status rki_begin_loan(const rki_backend *backend, void (*release)(void *owner), void *owner, rki_loan **result);

/* Asks the calling thread's allocator for this device to empty its cache. Gives false if it has none. */
bool rki_reclaim(rk_device device);
